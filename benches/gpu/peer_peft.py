"""A peer learner: GRPO's update on transformers and PEFT, with or without Liger's kernels.

It tries each setting on one group, and then times whole steps at the fastest that fits.
"""

import argparse
import gc
import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from peer_checkpoint import location, lora_targets, weight_format
from peer_device import DTYPE, emit, now, open_device, tokens
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from workload import Workload

CLIP = 0.2


@dataclass(frozen=True)
class Setting:
    micro_batch: int
    checkpointing: bool


class Learner:
    def __init__(self, folder: Path, work: Workload, liger: bool) -> None:
        self.work = work
        self.device = open_device(work)
        self.cross_entropy = _liger() if liger else _cross_entropy
        self.base = AutoModelForCausalLM.from_pretrained(
            location(folder), dtype=DTYPE, device_map={"": self.device}, attn_implementation="sdpa"
        )
        lora = LoraConfig(r=work.rank, lora_alpha=work.alpha, target_modules=lora_targets(work))
        self.model = get_peft_model(self.base, lora).train()
        self.adapter = [each for each in self.model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(self.adapter, lr=work.lr, weight_decay=0, fused=True)

    def step(self, groups: int, setting: Setting) -> tuple[float, float]:
        """One update from `groups` groups. Returns its seconds and the gradient's norm."""
        work = self.work
        if setting.checkpointing:
            self.base.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            self.base.gradient_checkpointing_disable()
        prompts = tokens(groups, work.prompt_tokens).repeat_interleave(work.group_size, 0)
        ids = torch.cat([prompts, tokens(len(prompts), work.completion_tokens)], 1).to(self.device)
        rewards = torch.rand(groups, work.group_size, device=self.device)
        advantages = (rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)

        start = now(self.device)
        self.optimizer.zero_grad()
        for at in range(0, len(ids), setting.micro_batch):
            rows = slice(at, at + setting.micro_batch)
            (self._loss(ids[rows], advantages.view(-1, 1)[rows]) / len(ids)).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.adapter, 1.0)
        self.optimizer.step()
        return now(self.device) - start, float(norm)

    def _loss(self, ids: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
        with torch.no_grad(), self.model.disable_adapter():
            reference_logprobs = self._logprobs(ids)
        logprobs = self._logprobs(ids)
        ratio = (logprobs - logprobs.detach()).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        difference = reference_logprobs - logprobs
        kl = difference.exp() - difference - 1
        return (self.work.kl_coef * kl - gain).mean(1).sum()

    def _logprobs(self, ids: torch.Tensor) -> torch.Tensor:
        """[rows, completion tokens]. The prompt's positions get no logits."""
        first = self.work.prompt_tokens
        with torch.autocast(self.device.type, DTYPE):
            hidden = self.base.model(ids, use_cache=False).last_hidden_state
            logits = self.base.lm_head(hidden[:, first - 1 : -1].flatten(0, 1))
        return -self.cross_entropy(logits, ids[:, first:].flatten()).view(len(ids), -1)


def _cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")


def _liger() -> Any:
    """Patches Qwen2's layers, and returns the cross entropy.

    Liger's fused GRPO loss is left out, since its backward pass multiplies in f32.
    """
    from liger_kernel import transformers as liger  # type: ignore[import-not-found]

    liger.apply_liger_kernel_to_qwen2(fused_linear_cross_entropy=False)
    return liger.LigerCrossEntropyLoss(reduction="none", loss_dtype=torch.float32, in_place=True)


def _trial(learner: Learner, setting: Setting) -> float:
    """The seconds of one group, once its kernels are compiled."""
    try:
        learner.step(1, setting)
        seconds, _ = learner.step(1, setting)
    except torch.OutOfMemoryError:
        emit(**asdict(setting), out_of_memory=True)
        return math.inf
    emit(**asdict(setting), trial_seconds=seconds)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--liger", action="store_true")
    flags = parser.parse_args()
    work = Workload.read(flags.model)
    learner = Learner(flags.model, work, flags.liger)

    trials = {}
    for setting in (Setting(work.group_size, True), Setting(1, False), Setting(2, False)):
        trials[setting] = _trial(learner, setting)
        gc.collect()
    best = min(trials, key=lambda setting: trials[setting])
    if math.isinf(trials[best]):
        best = Setting(1, True)
        learner.step(1, best)
    for _ in range(work.steps - 1):
        seconds, norm = learner.step(work.prompts, best)
        if not 0 < norm < math.inf:
            sys.exit(f"the gradient's norm is {norm}")
        emit(learn_seconds=seconds, weights=weight_format(flags.model), **asdict(best))


if __name__ == "__main__":
    main()

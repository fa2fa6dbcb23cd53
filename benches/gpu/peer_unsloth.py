"""A peer learner: Unsloth's GRPOTrainer, given ready completions so that it only learns.

Each setting is `MICRO_BATCH,RECOMPUTED_LAYERS`. The first that fits is timed.
"""

import math
import os
import sys
from pathlib import Path
from typing import Any

# Unsloth patches the others as they are imported.
from unsloth import FastLanguageModel  # type: ignore[import-not-found]

# isort: split
import torch
from datasets import Dataset
from peer_checkpoint import location, lora_targets, weight_format
from peer_device import DTYPE, emit, now, open_device, tokens
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workload import Workload


class Clock(TrainerCallback):  # type: ignore[misc]
    """Prints each step after the first, once its log shows that it did the whole work."""

    def __init__(self, work: Workload, device: torch.device, setting: dict[str, Any]) -> None:
        self.work = work
        self.device = device
        self.setting = setting

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = now(self.device)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = now(self.device) - self.start

    def on_log(self, _: Any, state: Any, __: Any, logs: dict[str, Any], **___: Any) -> None:
        if "grad_norm" not in logs:
            return
        whole = logs["completions/mean_length"] == self.work.completion_tokens and "kl" in logs
        if not whole or not 0 < float(logs["grad_norm"]) < math.inf:
            sys.exit(f"a step did less than the workload's work: {logs}")
        if state.global_step > 1:
            emit(learn_seconds=self.seconds, **self.setting)
        else:
            emit(warm_up_seconds=self.seconds, **self.setting)


def random_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(value) for value in torch.rand(len(completions))]


def train(folder: Path, micro_batch: int, recomputed_layers: int) -> None:
    work = Workload.read(folder)
    device = open_device(work)
    checkpointing = recomputed_layers > 0
    model, tokenizer = FastLanguageModel.from_pretrained(
        str(location(folder)),
        max_seq_length=work.prompt_tokens + work.completion_tokens,
        dtype=DTYPE,
        load_in_4bit=True,
        use_gradient_checkpointing=checkpointing,
    )
    kept_layers = work.layers - recomputed_layers
    model = FastLanguageModel.get_peft_model(
        model,
        r=work.rank,
        lora_alpha=work.alpha,
        target_modules=lora_targets(work),
        use_gradient_checkpointing=checkpointing,
        **({"checkpoint_skip_layers": kept_layers} if checkpointing and kept_layers else {}),
    )
    names = [str(index) for index in range(work.prompts * work.steps)]
    prompt_ids = {name: tokens(work.prompt_tokens).tolist() for name in names}

    def rollout(prompts: list[str], _: Any) -> dict[str, Any]:
        return {
            "prompt_ids": [prompt_ids[name] for name in prompts],
            "completion_ids": tokens(len(prompts), work.completion_tokens).tolist(),
            "logprobs": None,
        }

    config = GRPOConfig(
        output_dir="unsloth",
        use_cpu=work.rehearsal,
        bf16=True,
        gradient_checkpointing=checkpointing,
        report_to="none",
        disable_tqdm=True,
        save_strategy="no",
        logging_steps=1,
        max_steps=work.steps,
        optim="adamw_torch_fused",
        learning_rate=work.lr,
        lr_scheduler_type="constant",
        warmup_steps=0,
        weight_decay=0.0,
        max_grad_norm=1.0,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=work.completions // micro_batch,
        # TRL shuffles what one rollout gives, which would part a prompt's completions.
        steps_per_generation=work.group_size // micro_batch,
        num_generations=work.group_size,
        max_completion_length=work.completion_tokens,
        mask_truncated_completions=False,
        temperature=1.0,
        beta=work.kl_coef,
        loss_type="grpo",
        # Unsloth's default empties the allocator's cache now and then.
        torch_empty_cache_steps=None,
    )
    setting = {
        "weights": weight_format(folder),
        "micro_batch": micro_batch,
        "recomputed_layers": recomputed_layers,
        "trainer": GRPOTrainer.__name__,
    }
    GRPOTrainer(
        model=model,
        reward_funcs=[random_reward],
        args=config,
        train_dataset=Dataset.from_dict({"prompt": names}),
        processing_class=tokenizer,
        rollout_func=rollout,
        callbacks=[Clock(work, device, setting)],
    ).train()


def main() -> None:
    script, folder, setting, *others = sys.argv
    micro_batch, recomputed_layers = map(int, setting.split(","))
    try:
        train(Path(folder), micro_batch, recomputed_layers)
    except torch.OutOfMemoryError:
        emit(micro_batch=micro_batch, recomputed_layers=recomputed_layers, out_of_memory=True)
        if not others:
            raise
        # Only a fresh process is sure to have all its memory back.
        os.execv(sys.executable, [sys.executable, script, folder, *others])


if __name__ == "__main__":
    main()

"""Writes TRL's distillation losses and gradients, with `qwen2` as student and `qwen3` as teacher.

Usage: make_distill.py GOLDEN_DIR. The batch is that of `qwen2/losses.json`.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers as hf
from datasets import Dataset
from peft import PeftModel
from safetensors.torch import save_file
from trl import DistillationConfig, DistillationTrainer
from trl.experimental.server_distillation import ServerDistillationTrainer

GOLDEN = Path(sys.argv[1])
RECORD = json.loads((GOLDEN / "qwen2/losses.json").read_text())
VOCABULARY = 272


def load(family: str) -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(GOLDEN / family / "model", dtype=torch.float32)


def padded(key: str, side: str) -> tuple[torch.Tensor, torch.Tensor]:
    ids = [torch.tensor(row[key]) for row in RECORD["batch"]]
    pad = torch.nn.utils.rnn.pad_sequence
    masks = [torch.ones_like(one) for one in ids]
    return pad(ids, True, padding_side=side), pad(masks, True, padding_side=side)


def whole_vocabulary(student: Any, beta: float) -> torch.Tensor:
    args = DistillationConfig(
        tempfile.mkdtemp(),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to=[],
        beta=beta,
        temperature=RECORD["temperature"],
    )
    trainer = DistillationTrainer(
        student,
        teacher_model=load("qwen3"),
        args=args,
        train_dataset=Dataset.from_dict({"prompt": ["x"] * 8}),
        processing_class=hf.AutoTokenizer.from_pretrained(GOLDEN / "qwen2/model"),
    )
    inputs = {}
    inputs["prompt_ids"], inputs["prompt_mask"] = padded("prompt_ids", "left")
    inputs["completion_ids"], inputs["completion_mask"] = padded("completion_ids", "right")
    return trainer.compute_loss(student, inputs)


def top_1(student: Any, beta: float) -> torch.Tensor:
    """The loss that TRL computes from a server's log-probs."""

    def logprobs(model: Any) -> torch.Tensor:
        tables = []
        for row in RECORD["batch"]:
            logits = model(torch.tensor([row["prompt_ids"] + row["completion_ids"]])).logits[0]
            tables.append(logits[len(row["prompt_ids"]) - 1 : -1] / RECORD["temperature"])
        return torch.cat(tables).log_softmax(-1)[None]

    with torch.no_grad():
        teacher = logprobs(load("qwen3"))
    sampled = torch.tensor([[i for row in RECORD["batch"] for i in row["completion_ids"]]])
    best = teacher.max(-1)
    trainer = SimpleNamespace(
        beta=beta,
        loss_add_tail=True,
        _reduce_divergence_loss=ServerDistillationTrainer._reduce_divergence_loss,
    )
    return ServerDistillationTrainer._compute_sparse_top_1_divergence_loss(
        trainer,
        student_log_probs=logprobs(student),
        teacher_top1_token_ids=best.indices,
        teacher_top1_logprobs=best.values,
        reverse_token_ids=sampled,
        reverse_teacher_logprobs=teacher.gather(-1, sampled[..., None])[..., 0],
        labels=sampled,
    )


results = {}
for name, beta, top_k in [
    ("reverse", 1.0, VOCABULARY),
    ("forward", 0.0, VOCABULARY),
    ("between", 0.3, VOCABULARY),
    ("top_1", 0.5, 1),
]:
    model = PeftModel.from_pretrained(load("qwen2"), GOLDEN / "qwen2/adapter", is_trainable=True)
    loss = (top_1 if top_k == 1 else whole_vocabulary)(model, beta)
    loss.backward()
    gradients = {
        key.replace(".default", ""): parameter.grad
        for key, parameter in model.named_parameters()
        if parameter.grad is not None
    }
    save_file(gradients, GOLDEN / f"qwen2/distill.{name}.gradients.safetensors")
    results[name] = {"beta": beta, "top_k": top_k, "loss": loss.item()}
(GOLDEN / "qwen2/distill.json").write_text(json.dumps(results))

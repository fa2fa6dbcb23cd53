"""Prints how far transformers and PEFT in bf16 are from a family's reference values.

Usage: bf16_errors.py FAMILY_FOLDER...

Each gets a line of JSON. `base`, `adapter` and `nf4_adapter` are the root mean square errors of the
log-probs. `gradients`, and `nf4.gradients` where the family has such, are the norm of the error in
GRPO's gradients as a share of their own. The same code runs in f32 first, and must then give the
reference values. As in TRL, the adapter is f32 and the softmax is taken in f32.

The tokens that are clipped are those that the reference values clip. A few lie within rounding of
the bound, and which side they fell on would outweigh all other error.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

TEMPERATURE = 0.7


def nearest(values: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    return levels[(values[..., None] - levels).abs().argmin(-1)]


def rounded_to_nf4(weight: torch.Tensor, tables: dict[str, torch.Tensor]) -> torch.Tensor:
    """With double quantisation, from bitsandbytes' own two tables."""
    blocks = weight.float().reshape(-1, 64)
    scales = blocks.abs().amax(1)
    parts = [
        nearest(part / part.abs().max(), tables["nested.code"]) * part.abs().max()
        for part in (scales - scales.mean()).split(256)
    ]
    levels = nearest(blocks / scales[:, None], tables["code"])
    return (levels * (torch.cat(parts) + scales.mean())[:, None]).reshape(weight.shape)


def load(family: Path, dtype: torch.dtype, nf4: bool) -> Any:
    model = AutoModelForCausalLM.from_pretrained(family / "model", dtype=dtype)
    tables = load_file(family.parent / "nf4.safetensors")
    for name, weight in model.named_parameters():
        if nf4 and name.endswith("_proj.weight"):
            weight.data.copy_(rounded_to_nf4(weight.data, tables))
    return PeftModel.from_pretrained(model, family / "adapter", is_trainable=True)


def logprobs(model: Any, row: dict[str, Any], temperature: float) -> torch.Tensor:
    prompt, completion = row["prompt_ids"], row["completion_ids"]
    logits = model(input_ids=torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return (logits.float() / temperature).log_softmax(-1)[range(len(completion)), completion]


def scored_rows(family: Path) -> list[Any]:
    return [json.loads(line) for line in (family / "logprobs.jsonl").read_text().splitlines()]


@torch.no_grad()
def logprob_error(model: Any, family: Path, key: str, temperature: float) -> float:
    rows = scored_rows(family)
    gaps = [logprobs(model, row, temperature) - torch.tensor(row[key]) for row in rows]
    return torch.cat(gaps).square().mean().sqrt().item()


def gradient_error(model: Any, family: Path, prefix: str) -> float:
    given = json.loads((family / f"{prefix}losses.json").read_text())
    settings, rows = given["losses"]["grpo"]["settings"], given["batch"]
    key = "nf4_adapter" if prefix else "adapter"
    for row, exact in zip(rows, scored_rows(family), strict=True):
        current, old = logprobs(model, row, TEMPERATURE), torch.tensor(row["old_logprobs"])
        change = (torch.tensor(exact[key]) - old).exp() - 1
        is_clipped = change * math.copysign(1, row["advantage"]) > settings["epsilon"]
        gain = (current - old).exp() * row["advantage"] * ~is_clipped
        drift = torch.tensor(row["reference_logprobs"]) - current
        ((settings["beta"] * (drift.exp() - drift - 1) - gain).mean() / len(rows)).backward()
    found = {name.replace(".default", ""): each.grad for name, each in model.named_parameters()}
    expected = load_file(family / f"{prefix}grpo.gradients.safetensors")
    gaps = torch.cat([(found[name] - each).flatten() for name, each in expected.items()])
    return (gaps.norm() / torch.cat([each.flatten() for each in expected.values()]).norm()).item()


def errors(family: Path, dtype: torch.dtype) -> dict[str, float]:
    dense, quantized = (load(family, dtype, nf4) for nf4 in (False, True))
    with dense.disable_adapter():
        found = {"base": logprob_error(dense, family, "base", 1.0)}
    found["adapter"] = logprob_error(dense, family, "adapter", TEMPERATURE)
    found["nf4_adapter"] = logprob_error(quantized, family, "nf4_adapter", TEMPERATURE)
    found["gradients"] = gradient_error(dense, family, "")
    if (family / "nf4.losses.json").exists():
        found["nf4.gradients"] = gradient_error(quantized, family, "nf4.")
    return found


def main(*families: str) -> None:
    for family in map(Path, families):
        exact = errors(family, torch.float32)
        if max(exact.values()) > 1e-4:
            sys.exit(f"{family} does not give its reference values in f32: {exact}")
        print(json.dumps(errors(family, torch.bfloat16)), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""Loads exported folders with transformers and PEFT, and prints the log-probs that they give.

Usage: logprobs.py ROWS.jsonl FOLDER...

Each row has `messages` and `completion_ids`, and each folder is a whole model or a PEFT adapter.
Each folder gets one line of JSON: {folder, dtype, card, rows: [{prompt_ids, logprobs}]}. `dtype` is
what the weights load as, and `card` is the metadata of README.md. The arithmetic is always in f32.
A weight that is missing, unexpected or of the wrong shape is an error. Nothing is downloaded, so a
base that is named by its Hub id must be in the cache. scripts/peers.sh installs the packages.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

# The libraries read these as they are imported.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import torch
from huggingface_hub import ModelCard
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase


def load_model(name: str, **options: Any) -> torch.nn.Module:
    model, report = AutoModelForCausalLM.from_pretrained(name, output_loading_info=True, **options)
    if faults := {kind: keys for kind, keys in report.items() if keys}:
        sys.exit(f"{name} does not load cleanly: {faults}")
    return model


def load_adapter(folder: str) -> torch.nn.Module:
    config = PeftConfig.from_pretrained(folder)
    base = load_model(config.base_model_name_or_path, revision=config.revision, dtype=torch.float32)
    return PeftModel.from_pretrained(base, folder, strict_adapter_check="error")


@torch.inference_mode()
def score(
    model: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, row: dict[str, Any]
) -> dict[str, Any]:
    chat = tokenizer.apply_chat_template(row["messages"], add_generation_prompt=True)
    prompt, completion = chat["input_ids"], row["completion_ids"]
    logits = model(input_ids=torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    logprobs = logits.log_softmax(-1)[range(len(completion)), completion]
    return {"prompt_ids": prompt, "logprobs": logprobs.tolist()}


def describe(folder: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    card = ModelCard.load(Path(folder, "README.md")).data.to_dict()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if Path(folder, "adapter_config.json").exists():
        model = load_adapter(folder)
    else:
        model = load_model(folder, dtype="auto")
    dtype = str(model.dtype).removeprefix("torch.")
    # Widening is exact, and keeps bf16 arithmetic's noise from hiding a fault in the weights.
    model = model.float().eval()
    scores = [score(model, tokenizer, row) for row in rows]
    return {"folder": folder, "dtype": dtype, "card": card, "rows": scores}


def main(file: str, *folders: str) -> None:
    rows = [json.loads(line) for line in Path(file).read_bytes().splitlines() if line.strip()]
    for folder in folders:
        # YAML reads dates, which JSON has no type for.
        print(json.dumps(describe(folder, rows), default=str), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

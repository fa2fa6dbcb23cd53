"""Writes rope.jsonl: transformers' log-probs for the qwen2 model under each RoPE scaling.

Usage: make_rope.py, after make_golden.py.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

HERE = Path(__file__).resolve().parent
SCALINGS: list[dict[str, Any]] = [
    {"type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 2.0},
    {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128},
    {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "beta_fast": 4.0},
]


def score(scaling: dict[str, Any], prompt: list[int], completion: list[int]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "qwen2" / "model", folder, dirs_exist_ok=True)
        path = Path(folder) / "config.json"
        config = json.loads(path.read_text())
        theta = config.pop("rope_parameters")["rope_theta"]
        path.write_text(json.dumps({**config, "rope_theta": theta, "rope_scaling": scaling}))
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    values: list[float] = logits.log_softmax(-1)[range(len(completion)), completion].tolist()
    return values


row = json.loads((HERE / "qwen2" / "logprobs.jsonl").read_text().splitlines()[4])
ids = {key: row[key] for key in ("prompt_ids", "completion_ids")}
rows = [{"rope_scaling": s, **ids, "base": score(s, *ids.values())} for s in SCALINGS]
(HERE / "rope.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

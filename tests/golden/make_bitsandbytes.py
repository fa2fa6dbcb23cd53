"""Writes bitsandbytes/: the llama model as transformers saves it in NF4, with its log-probs.

Usage: make_bitsandbytes.py, after make_golden.py. `nested` has double quantisation; `plain` has
none, and leaves one layer dense.
"""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

HERE = Path(__file__).resolve().parent
ROWS = [json.loads(line) for line in (HERE / "llama" / "logprobs.jsonl").read_text().splitlines()]

for name, dense in [("nested", []), ("plain", ["model.layers.1.mlp.down_proj"])]:
    how = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=name == "nested",
        llm_int8_skip_modules=["lm_head", *dense],
    )
    folder = HERE / "bitsandbytes" / name
    model = AutoModelForCausalLM.from_pretrained(
        HERE / "llama" / "model", quantization_config=how, dtype=torch.float32, device_map="cpu"
    )
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    # bitsandbytes' own CPU product rounds to bf16.
    model = model.dequantize(torch.float32)
    with (folder / "logprobs.jsonl").open("w") as out:
        for row in ROWS[2], ROWS[6]:
            prompt, completion = row["prompt_ids"], row["completion_ids"]
            logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
            base = logits.log_softmax(-1)[range(len(completion)), completion].tolist()
            scored = {"prompt_ids": prompt, "completion_ids": completion, "base": base}
            print(json.dumps(scored), file=out)

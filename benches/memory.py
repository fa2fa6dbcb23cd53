"""Takes real steps on the CPU, and holds each run's peak memory against `temper plan`.

The first run has random weights in the shape of Qwen2.5-7B, and needs 9 GiB. The exit status is 1
if a target is missed.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import temper_cli
from temper_cli import ROOT, TEMPER

MOST_GIB, MOST_ERROR = 9, 0.1
QWEN_7B = {
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "max_position_embeddings": 32768,
    "dtype": "bfloat16",
}
SMALL, MEDIUM = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
RANDOM_NF4 = "model.decoder.random_weights=true model.quant=nf4"
ONE_GROUP = "train.batch_size=1 sampling.group_size=4"
# The model, the tokens in a prompt and in a completion, and other settings.
RUNS = [
    ("7b", 16, 8, f"{RANDOM_NF4} model.lora.rank=64 {ONE_GROUP}"),
    (SMALL, 128, 64, ""),
    (MEDIUM, 128, 64, "model.quant=nf4"),
    (SMALL, 1280, 640, ONE_GROUP),
]


def measure(flags: list[str], folder: str) -> tuple[float, float, float]:
    """The planned and the measured peak in GiB, and the seconds of the last step."""
    planned = temper_cli.run([str(TEMPER), "plan", *flags], folder).rows[0]["peak_bytes"]
    run = temper_cli.run([str(TEMPER), "train", *flags], folder)
    return planned / 2**30, run.peak_mib / 1024, run.steps()[-1]["total"]


def main() -> None:
    temper_cli.build()
    missed = False
    for model, prompt, completion, more in RUNS:
        settings = [
            *("device=cpu", f"sampling.max_new_tokens={completion}", *more.split()),
            *(f"{key}.prompt_tokens={prompt}" for key in ("env.bench", "memory")),
        ]
        # Only the second step learns with the optimiser's state in memory.
        flags = ["--profile=bench", f"--model={model}", "--steps=2", "--json"]
        with tempfile.TemporaryDirectory() as folder:
            shape = Path(folder, "7b")
            shape.mkdir()
            (shape / "config.json").write_text(json.dumps(QWEN_7B))
            shutil.copy(ROOT / "tests/golden/qwen2/model/tokenizer.json", shape)
            planned, peak, seconds = measure([*flags, *(f"--set={s}" for s in settings)], folder)
        error = planned / peak - 1
        missed |= abs(error) > MOST_ERROR or peak > MOST_GIB
        print(f"{model}, {prompt} + {completion} tokens: {seconds:.1f} s a step, ", end="")
        print(f"peak {peak:.2f} GiB, planned {planned:.2f} GiB ({error:+.1%})", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()

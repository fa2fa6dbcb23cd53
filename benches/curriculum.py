"""Trains the quick start's model on a pool of mixed difficulty, with and without the curriculum.

Usage: curriculum.py HUMANEVAL [KEY=VALUE]..., where the first is anything that `--tasks` takes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from temper import ROOT, TEMPER, build

EACH_KIND = 70
# With passing as the only reward, a group has zero variance exactly when all pass, or none.
SETTINGS = [
    "device=cpu",
    "eval.tasks=",
    "train.lr=2e-5",
    "train.steps=32",
    "train.decay_steps=58",
    "sampling.max_new_tokens=64",
    "sampling.temperature=1",
    "algorithm.grpo.reduction=sequence_mean",
]


def temper(*arguments: str | Path) -> str:
    return subprocess.run(
        [TEMPER, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def rows(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines()]


def main() -> None:
    build()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hard, pool = folder / "hard.jsonl", folder / "pool.jsonl"
        temper("tasks", "convert", sys.argv[1], "--out", hard)
        with pool.open("w") as file:
            for difficulty, path in [("easy", ROOT / "envs/tasks/train.jsonl"), ("hard", hard)]:
                for row in rows(path.read_text())[:EACH_KIND]:
                    print(json.dumps(row | {"difficulty": difficulty}), file=file)
        for curriculum in ["false", "true"]:
            settings = [*SETTINGS, *sys.argv[2:], f"tasks.dataset.curriculum={curriculum}"]
            flags = [f"--set={setting}" for setting in settings]
            out = folder / curriculum
            steps = rows(temper("train", "--json", "--tasks", pool, "--out", out, *flags))
            shares = [step["flat_groups"] for step in steps]
            print(
                f"curriculum={curriculum}: {mean(shares):.3f} zero-variance, {mean(shares[len(shares) // 2 :]):.3f} in the second half"
            )


if __name__ == "__main__":
    main()

"""Trains the quick start's model on a pool of mixed difficulty, with and without the curriculum.

Usage: curriculum.py HUMANEVAL [KEY=VALUE]..., where the first is anything that `--tasks` takes.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

import temper_cli

EACH_KIND = 70
# With passing as the only reward, a group has zero variance exactly when all pass, or none.
SETTINGS = [
    "eval.tasks=",
    "train.lr=2e-5",
    "train.steps=32",
    "train.decay_steps=58",
    "sampling.max_new_tokens=64",
    "sampling.temperature=1",
    "algorithm.grpo.reduction=sequence_mean",
]


def main() -> None:
    temper_cli.build()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hard, pool = folder / "hard.jsonl", folder / "pool.jsonl"
        temper_cli.convert(sys.argv[1], hard)
        with pool.open("w") as file:
            for difficulty, path in [("easy", temper_cli.TOY_TASKS), ("hard", hard)]:
                for row in temper_cli.read_rows(path)[:EACH_KIND]:
                    print(json.dumps(row | {"difficulty": difficulty}), file=file)
        for curriculum in ["false", "true"]:
            settings = [*SETTINGS, *sys.argv[2:], f"tasks.dataset.curriculum={curriculum}"]
            flags = [f"--set={setting}" for setting in settings]
            out = folder / curriculum
            steps = temper_cli.ask("train", f"--tasks={pool}", f"--out={out}", *flags)
            shares = [step["flat_groups"] for step in steps]
            print(
                f"curriculum={curriculum}: {mean(shares):.3f} zero-variance, {mean(shares[len(shares) // 2 :]):.3f} in the second half"
            )


if __name__ == "__main__":
    main()

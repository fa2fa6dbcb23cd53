"""The learning benchmark: trains on MBPP's training part, and scores on its 500 test tasks.

Each result gets a file of its own as soon as it is there. So repeating the command goes on from
them, and may add arms, seeds or measures. Two commands may share a folder while they make different
results.
"""

import argparse
import gzip
import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import temper_cli
from mbpp_report import print_results
from versus_trl import install_trl

SPLITS = {"train": range(511, 975), "test": range(11, 511)}
HOUR = 3600
# A completion ends with its first block of code.
LIMITS = ["--max-new-tokens=768", '--set=sampling.stop=["\\n```\\n"]']
# Each measure's flags for `temper eval`. HumanEval+ follows EvalPlus's protocol.
MEASURES = {
    "greedy": [*LIMITS, "--temperature=0"],
    "humaneval+": [],
    "pass@8": [*LIMITS, "--temperature=0.8", "--samples=8"],
}

Result = dict[str, Any]


def settings(flags: list[str]) -> dict[str, Any]:
    return {row["key"]: row["value"] for row in temper_cli.ask("train", *flags, "--show-config")}


def duration(steps: list[Any]) -> Result:
    return {"steps": len(steps), "seconds": round(sum(row["seconds"]["total"] for row in steps))}


def train(flags: list[str], run: Path) -> Result:
    temper_cli.ask("train", *flags, f"--out={run}", "--resume")
    return duration(temper_cli.read_rows(run / "metrics.jsonl"))


def train_in_trl(flags: list[str], run: Path) -> Result:
    """Trains for an hour of steps, with the settings that these flags give Temper."""
    run.mkdir(parents=True, exist_ok=True)
    (run / "settings.json").write_text(json.dumps(settings(flags)))
    command = [install_trl(), str(temper_cli.ROOT / "benches" / "trl_mbpp.py"), f"--seconds={HOUR}"]
    return duration(temper_cli.run([*command, "settings.json"], str(run)).rows)


@dataclass(frozen=True)
class Arm:
    """`prompt` names the folder of the untrained model's results, which arms may share."""

    flags: list[str]
    prompt: str
    train: Callable[[list[str], Path], Result] = train


ARMS = {
    "mbpp": Arm(["--profile=mbpp"], "bare"),
    "defaults": Arm([], "default"),
    # TRL pads a batch to its longest completion, so one that loops would cost it far more than us.
    "trl": Arm(["--max-new-tokens=192"], "default", train_in_trl),
}


def split(mbpp: Path, out: Path) -> None:
    lines = gzip.decompress(mbpp.read_bytes()).splitlines(keepends=True)
    numbers = [int(json.loads(line)["task_id"].removeprefix("MBPP/")) for line in lines]
    for name, wanted in SPLITS.items():
        part = (line for line, number in zip(lines, numbers, strict=True) if number in wanted)
        write_atomically(out / f"{name}.jsonl", b"".join(part))


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".partial").write_bytes(content)
    path.with_suffix(".partial").replace(path)


def record(path: Path, measure: Callable[..., Result], *arguments: object) -> None:
    if not path.exists():
        write_atomically(path, json.dumps(measure(*arguments)).encode())


def evaluate(flags: list[str], samples: Path) -> Result:
    """`solved` has a digit for each task: 1 if any of its completions passed."""
    temper_cli.ask("eval", *flags, f"--out={samples}")
    rows = temper_cli.read_rows(samples)
    if any(row["status"] == "fault" for row in rows):
        raise SystemExit(f"{samples} has faults, which are no scores. Run this again")
    passed = {row["task_id"] for row in rows if row["status"] == "ok"}
    tasks = sorted({row["task_id"] for row in rows})
    return {
        "solved": "".join(str(int(task in passed)) for task in tasks),
        "truncated": round(statistics.mean(row["truncated"] for row in rows), 4),
        "characters": round(statistics.mean(len(row["completion"]) for row in rows)),
    }


def gather(out: Path) -> dict[str, Any]:
    """For each arm that has run, the results `before` and those of each seed."""

    def read(folder: Path) -> Result:
        return {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}

    def trained(arm: str) -> list[Path]:
        return sorted((out / arm).glob("seed-*/training.json"))

    return {
        name: {"before": read(out / "untrained" / arm.prompt), "seeds": seeds}
        for name, arm in ARMS.items()
        if (seeds := {path.parent.name: read(path.parent) for path in trained(name)})
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mbpp", type=Path, help="MBXP's mbpp_release_v1.jsonl.gz")
    parser.add_argument("humaneval", type=Path, help="EvalPlus's HumanEvalPlus.jsonl.gz")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--measures", nargs="*", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--out", type=Path, default=Path("runs/mbpp"))
    options = parser.parse_args()
    out = options.out.resolve()
    split(options.mbpp, out)
    temper_cli.build()

    def score(model: str, prompt: str, folder: Path) -> None:
        on_test = [f"--tasks={out / 'test.jsonl'}", f"--set=prompt.template={json.dumps(prompt)}"]
        for name in options.measures:
            tasks = [f"--tasks={options.humaneval}"] if name == "humaneval+" else on_test
            flags = [model, *tasks, *MEASURES[name]]
            record(folder / f"{name}.json", evaluate, flags, folder / f"{name}.jsonl")

    for name in options.arms:
        arm = ARMS[name]
        flags = [*arm.flags, f"--tasks={out / 'train.jsonl'}"]
        config = settings(flags)
        prompt = config["prompt.template"]
        score(f"--model={config['model.name']}", prompt, out / "untrained" / arm.prompt)
        for seed in options.seeds:
            folder = out / name / f"seed-{seed}"
            seeded = [*flags, f"--set=seed={seed}"]
            record(folder / "training.json", arm.train, seeded, folder / "run")
            score(f"--adapter={folder / 'run' / 'adapter'}", prompt, folder)
    results = gather(out)
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    print_results(results)


if __name__ == "__main__":
    main()

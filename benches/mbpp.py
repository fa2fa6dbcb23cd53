"""The learning benchmark: trains on MBPP's training part, and scores on its 500 test tasks.

Each result is added to a file as soon as it is there. Repeating the command goes on from that file,
and may add arms, seeds or measures.
"""

import argparse
import gzip
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

from temper import TEMPER, build

SPLITS = {"train": range(511, 975), "test": range(11, 511)}
# Each arm's flags for `temper train`.
ARMS: dict[str, list[str]] = {"mbpp": ["--profile=mbpp"], "defaults": []}
# A completion ends with its first block of code.
LIMITS = ["--max-new-tokens=768", '--set=sampling.stop=["\\n```\\n"]']
# Each measure's flags for `temper eval`. HumanEval+ follows EvalPlus's protocol.
MEASURES = {
    "greedy": [*LIMITS, "--temperature=0"],
    "humaneval+": [],
    "pass@8": [*LIMITS, "--temperature=0.8", "--samples=8"],
}

# The measures of one model, by name. A trained one also has its `seconds`.
Scores = dict[str, Any]


def temper(*arguments: str) -> list[Any]:
    """The rows that a command prints."""
    command = [str(TEMPER), *arguments, "--set=device=cpu", "--json"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in printed.splitlines()]


def read_rows(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def split(mbpp: Path, out: Path) -> None:
    lines = gzip.decompress(mbpp.read_bytes()).splitlines(keepends=True)
    numbers = [int(json.loads(line)["task_id"].removeprefix("MBPP/")) for line in lines]
    for name, wanted in SPLITS.items():
        part = (line for line, number in zip(lines, numbers, strict=True) if number in wanted)
        (out / f"{name}.jsonl").write_bytes(b"".join(part))


def train(flags: list[str], run: Path) -> float:
    """Trains or resumes, and returns the seconds of all steps."""
    temper("train", *flags, f"--out={run}", "--resume")
    return round(sum(row["seconds"]["total"] for row in read_rows(run / "metrics.jsonl")), 1)


def evaluate(flags: list[str], samples: Path) -> dict[str, Any]:
    """`solved` has a digit for each task: 1 if any of its completions passed."""
    samples.parent.mkdir(parents=True, exist_ok=True)
    temper("eval", *flags, f"--out={samples}")
    rows = read_rows(samples)
    if any(row["status"] == "fault" for row in rows):
        raise SystemExit(f"{samples} has faults, which are no scores. Run this again")
    passed = {row["task_id"] for row in rows if row["status"] == "ok"}
    tasks = sorted({row["task_id"] for row in rows})
    return {
        "solved": "".join(str(int(task in passed)) for task in tasks),
        "truncated": round(statistics.mean(row["truncated"] for row in rows), 4),
        "characters": round(statistics.mean(len(row["completion"]) for row in rows)),
    }


def summary(before: dict[str, Any], after: list[dict[str, Any]]) -> str:
    """The change is paired by task, and averaged over seeds. Its interval covers the tasks only."""
    old, *new = ([int(digit) for digit in one["solved"]] for one in [before, *after])
    changes = [statistics.mean(now) - was for was, *now in zip(old, *new, strict=True)]
    change = statistics.mean(changes)
    margin = 1.96 * statistics.stdev(changes) / len(changes) ** 0.5

    def described(one: dict[str, Any]) -> str:
        score = one["solved"].count("1") / len(one["solved"])
        return f"{score:.3f} ({one['characters']} characters, {one['truncated']:.1%} cut)"

    interval = f"{change - margin:+.3f} to {change + margin:+.3f}"
    return f"{described(before)} to {', '.join(map(described, after))}: {change:+.3f} ({interval})"


def report(results: dict[str, dict[str, Scores]]) -> None:
    for arm, models in results.items():
        runs = [scores for name, scores in models.items() if name != "before"]
        print(f"{arm}: trained for", ", ".join(f"{run['seconds']:.0f} s" for run in runs))
        for measure, before in models["before"].items():
            if after := [run[measure] for run in runs if measure in run]:
                print(f"  {measure}: {summary(before, after)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mbpp", type=Path, help="MBXP's mbpp_release_v1.jsonl.gz")
    parser.add_argument("humaneval", type=Path, help="EvalPlus's HumanEvalPlus.jsonl.gz")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--out", type=Path, default=Path("runs/mbpp"))
    options = parser.parse_args()
    out, stored = options.out, options.out / "results.json"
    out.mkdir(parents=True, exist_ok=True)
    split(options.mbpp, out)
    build()
    results = json.loads(stored.read_text()) if stored.exists() else {}

    def record(scores: Scores, key: str, value: object) -> None:
        scores[key] = value
        stored.with_suffix(".partial").write_text(json.dumps(results, indent=1) + "\n")
        stored.with_suffix(".partial").replace(stored)

    for arm in options.arms:
        flags = [*ARMS[arm], f"--tasks={out / 'train.jsonl'}"]
        config = {row["key"]: row["value"] for row in temper("train", *flags, "--show-config")}
        prompt = f"--set=prompt.template={json.dumps(config['prompt.template'])}"
        on_test = [f"--tasks={out / 'test.jsonl'}", prompt]
        for seed in [None, *options.seeds]:
            name = "before" if seed is None else f"seed-{seed}"
            scores, folder = results.setdefault(arm, {}).setdefault(name, {}), out / arm / name
            missing = [measure for measure in options.measures if measure not in scores]
            model = f"--model={config['model.name']}"
            if seed is not None and missing:
                record(scores, "seconds", train([*flags, f"--set=seed={seed}"], folder / "run"))
                model = f"--adapter={folder / 'run'}"
            for measure in missing:
                tasks = [f"--tasks={options.humaneval}"] if measure == "humaneval+" else on_test
                arguments = [model, *tasks, *MEASURES[measure]]
                record(scores, measure, evaluate(arguments, folder / f"{measure}.jsonl"))
    report(results)


if __name__ == "__main__":
    main()

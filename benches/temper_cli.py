"""Building and running Temper, for the benchmarks."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
TEMPER = TARGET / "debug" / "temper"
QUICK_START = ROOT / "experiments" / "profiles" / "quickstart.toml"
TOY_TASKS = ROOT / "envs" / "tasks" / "train.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# These would slow one side down, or change its workload.
HANDICAPS = ("OPENBLAS_", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_", "TEMPER_", "HF_MODEL")


@dataclass
class Run:
    """The lines of JSON that a program printed, and its peak resident memory."""

    rows: list[dict[str, Any]]
    peak_mib: float

    def steps(self) -> list[dict[str, float]]:
        """The seconds of each step, by phase."""
        timed = (row["seconds"] for row in self.rows if isinstance(row.get("seconds"), dict))
        return [{k: v for k, v in step.items() if isinstance(v, float)} for step in timed]


def build() -> None:
    """Builds it as `cargo run` does."""
    subprocess.run(["cargo", "build", "-p", "experiments"], cwd=ROOT, check=True)


def train(profiles: str, *settings: str) -> list[str]:
    """The command that trains on the CPU, with profiles that are joined by `+`."""
    flags = (f"--set={setting}" for setting in ("device=cpu", *settings))
    layers = (f"--profile={profile}" for profile in profiles.split("+"))
    return [str(TEMPER), "train", *layers, "--json", *flags]


def run(
    command: list[str], folder: str, until: Callable[[dict[str, Any]], bool] = lambda _: False
) -> Run:
    """Runs it to its end, or to the first row for which `until` holds."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(HANDICAPS)}
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables, cwd=folder)
    assert child.stdout is not None
    rows, stopped = [], False
    for line in filter(lambda line: line.startswith('{"'), child.stdout):
        rows.append(json.loads(line))
        if stopped := until(rows[-1]):
            child.kill()
            break
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0 and not stopped:
        sys.exit(f"this failed: {command}")
    return Run(rows, usage.ru_maxrss / 1024)


def ask(*arguments: str) -> list[Any]:
    """The rows that one of Temper's commands prints, on the CPU."""
    return run([str(TEMPER), *arguments, "--set=device=cpu", "--json"], ".").rows


def convert(tasks: str, out: Path) -> None:
    """Writes anything that `--tasks` takes as Temper's own rows."""
    run([str(TEMPER), "tasks", "convert", tasks, f"--out={out}"], ".")


def read_rows(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]

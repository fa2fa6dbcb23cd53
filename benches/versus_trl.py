"""Times one GRPO step in Temper and in TRL, turn about, on the same cores.

It builds Temper as `cargo run` does, and installs TRL under target/ unless --python names an
interpreter that has it. The exit status is 1 if Temper misses a target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
LEAST_SPEED_RATIO, MOST_MEMORY_RATIO = 2.5, 0.25
# These would slow one side down, or change its workload.
HANDICAPS = ("OPENBLAS_", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_", "TEMPER_", "HF_MODEL")


@dataclass
class Side:
    """One trainer's results: the seconds of each timed step by phase, and each run's memory."""

    name: str
    steps: list[dict[str, float]] = field(default_factory=list)
    peaks_mib: list[float] = field(default_factory=list)

    def run(self, command: list[str], folder: str) -> None:
        variables = {k: v for k, v in os.environ.items() if not k.startswith(HANDICAPS)}
        child = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=variables, cwd=folder
        )
        assert child.stdout is not None
        steps = [json.loads(line)["seconds"] for line in child.stdout if line.startswith('{"')]
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0 or len(steps) < 2:
            sys.exit(f"{self.name} failed: {command}")
        self.steps += steps[1:]
        self.peaks_mib.append(usage.ru_maxrss / 1024)

    def seconds(self, phase: str = "total") -> float:
        return statistics.median(step[phase] for step in self.steps)

    def __str__(self) -> str:
        totals = [step["total"] for step in self.steps]
        spread = f"{min(totals):.2f} to {max(totals):.2f} over {len(totals)} steps"
        memory = f"peak {max(self.peaks_mib):.0f} MiB"
        return f"{self.name}: {self.seconds():.2f} s a step ({spread}), {memory}"


def install_trl() -> str:
    python = TARGET / "trl" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", TARGET / "trl"], check=True)
    install = ["-m", "pip", "install", "-q", "-r", str(HERE / "requirements.txt")]
    subprocess.run([python, *install], check=True)
    return str(python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--steps", default="3", help="steps in a turn; the first is not timed")
    parser.add_argument("--python", type=os.path.abspath, help="an interpreter that has TRL")
    flags = parser.parse_args()
    subprocess.run(["cargo", "build", "-p", "experiments"], cwd=HERE, check=True)
    python = flags.python or install_trl()

    temper, trl = Side("Temper"), Side("TRL")
    train = [str(TARGET.resolve() / "debug" / "temper"), "train", "--profile", "bench", "--json"]
    for _ in range(flags.rounds):
        with tempfile.TemporaryDirectory() as folder:
            temper.run([*train, "--set", "device=cpu", "--steps", flags.steps], folder)
            trl.run([python, str(HERE / "trl_step.py"), flags.steps], folder)

    speed = trl.seconds() / temper.seconds()
    memory = max(temper.peaks_mib) / max(trl.peaks_mib)
    print(f"{temper}\n{trl}")
    print("Temper by phase:", ", ".join(f"{k} {temper.seconds(k):.2f}" for k in temper.steps[0]))
    print(f"speed: {speed:.1f} times TRL's (target: at least {LEAST_SPEED_RATIO})")
    print(f"memory: {memory:.3f} of TRL's (target: at most {MOST_MEMORY_RATIO})")
    sys.exit(speed < LEAST_SPEED_RATIO or memory > MOST_MEMORY_RATIO)


if __name__ == "__main__":
    main()

"""Times GRPO in Temper and in TRL, turn about, on the same cores.

It installs TRL under target/ unless --python names an interpreter that has it. The exit status is
1 if Temper misses a target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import temper_cli
from temper_cli import ROOT, TARGET, Run

HERE = ROOT / "benches"
RECIPE = "shaped+short"
# From about 0.38. Both sides get there in a few evaluations.
GOAL, EVAL_EVERY, MOST_STEPS, LEAST_LEARNING_RATIO = 0.5, 4, 48, 4


@dataclass(frozen=True)
class Workload:
    """What differs from the `bench` profile, for Temper and for TRL, and the targets."""

    settings: tuple[str, ...]
    flags: tuple[str, ...]
    least_speed_ratio: float
    most_memory_ratio: float = 1


WORKLOADS = {
    "step": Workload((), (), 4, 1 / 6),
    # One completion at a time already takes TRL over 5 GiB.
    "long": Workload(
        ("env.bench.prompt_tokens=1024", "memory.prompt_tokens=1024"),
        ("--prompt-tokens=1024", "--micro-batch=1"),
        8,
    ),
    "nf4": Workload(("model.quant=nf4",), ("--nf4",), 4),
}


def install_trl() -> str:
    python = TARGET / "trl" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", TARGET / "trl"], check=True)
    install = ["-m", "pip", "install", "-q", "-r", str(HERE / "requirements.txt")]
    subprocess.run([python, *install], check=True)
    return str(python)


def summarise(name: str, runs: list[Run]) -> tuple[float, float]:
    """Prints and returns the median step, leaving out each run's first, and the peak memory."""
    steps = [step for run in runs for step in run.steps()[1:]]
    phases = {key: statistics.median(step[key] for step in steps) for key in steps[0]}
    totals, peak = [step["total"] for step in steps], max(run.peak_mib for run in runs)
    print(f"  {name}: {min(totals):.2f} to {max(totals):.2f} s over {len(totals)} steps, ", end="")
    print(f"peak {peak:.0f} MiB;", ", ".join(f"{key} {at:.2f}" for key, at in phases.items()))
    return phases["total"], peak


def time_steps(work: Workload, trl: list[str], rounds: int, steps: int) -> bool:
    ours, theirs = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            command = temper_cli.train("bench", f"train.steps={steps}", *work.settings)
            ours.append(temper_cli.run(command, folder))
            theirs.append(temper_cli.run([*trl, f"--steps={steps}", *work.flags], folder))
    (seconds, peak), (trl_seconds, trl_peak) = summarise("Temper", ours), summarise("TRL", theirs)
    speed, memory = trl_seconds / seconds, peak / trl_peak
    print(f"  {speed:.2f} times as fast (target: {work.least_speed_ratio}), ", end="")
    print(f"in {memory:.3f} of the memory (at most {work.most_memory_ratio:.3f})", flush=True)
    return speed >= work.least_speed_ratio and memory <= work.most_memory_ratio


def time_to_goal(name: str, command: list[str]) -> float | None:
    """The seconds of its steps until an evaluation reaches the goal, if one does."""

    def has_reached(row: dict[str, Any]) -> bool:
        return bool(row.get("pass@1", 0) >= GOAL)

    with tempfile.TemporaryDirectory() as folder:
        run = temper_cli.run(command, folder, has_reached)
    seconds = sum(step["total"] for step in run.steps())
    rates = ", ".join(f"{row['pass@1']:.3f}" for row in run.rows if "pass@1" in row)
    print(f"  {name}: {seconds:.0f} s in {len(run.steps())} steps; pass@1 {rates}", flush=True)
    return seconds if has_reached(run.rows[-1]) else None


def time_learning(trl: list[str], seeds: int) -> bool:
    """Both follow one recipe. The ratio is that of their times, each summed over the seeds."""
    recipe = ("batch_size=2", "minibatches=1", "warmup_steps=0", "decay_steps=0")
    settings = [f"train.{setting}" for setting in (*recipe, f"steps={MOST_STEPS}")]
    flags = [f"--steps={MOST_STEPS}", f"--eval-every={EVAL_EVERY}"]
    our_total, their_total = 0.0, 0.0
    for seed in range(seeds):
        command = temper_cli.train(RECIPE, *settings, f"eval.every={EVAL_EVERY}", f"seed={seed}")
        ours = time_to_goal(f"Temper, seed {seed}", command)
        theirs = time_to_goal(f"TRL, seed {seed}", [*trl, *flags, f"--seed={seed}"])
        if ours is None or theirs is None:
            print(f"  no ratio, since a side did not reach {GOAL}", flush=True)
            return False
        our_total, their_total = our_total + ours, their_total + theirs
    ratio = their_total / our_total
    print(f"  {ratio:.2f} times as soon (target: {LEAST_LEARNING_RATIO})", flush=True)
    return ratio >= LEAST_LEARNING_RATIO


def main() -> None:
    names = [*WORKLOADS, "learn"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=names, action="append", help="the default is all")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--steps", type=int, default=3, help="in a turn; the first is not timed")
    parser.add_argument("--seeds", type=int, default=3, help="runs of learning on each side")
    parser.add_argument("--python", type=os.path.abspath, help="an interpreter that has TRL")
    flags = parser.parse_args()
    if flags.steps < 2 or flags.rounds < 1 or flags.seeds < 1:
        parser.error("it takes at least 2 steps, 1 round and 1 seed")
    temper_cli.build()
    trl, met = [flags.python or install_trl(), str(HERE / "trl_side.py")], True
    for name in flags.only or names:
        print(name, flush=True)
        if name in WORKLOADS:
            met &= time_steps(WORKLOADS[name], trl, flags.rounds, flags.steps)
        else:
            met &= time_learning(trl, flags.seeds)
    sys.exit(not met)


if __name__ == "__main__":
    main()

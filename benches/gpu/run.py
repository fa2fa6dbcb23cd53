"""Checks Temper on a GPU, and times it beside its peers. See docs/gpu-benchmark.md.

It goes on after a failure, and rewrites its report after each stage. The exit status is 1 if a
stage failed or, outside a rehearsal, if the targets are not met.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import nvidia_stages
import peer_stages
import temper_stages
import verdict
from processes import Bench, Outcome
from workload import Workload

HERE = Path(__file__).resolve().parent
SHORTEST_STAGE_SECONDS = 8


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Bench], Outcome]
    # Earlier stages leave it this much, as long as they have had their own least.
    least_seconds: float
    most_seconds: float
    # It runs in its place only while no learner has been timed, and otherwise last.
    fallback: bool = False


STAGES = (
    Stage("machine", nvidia_stages.machine, 10, 20),
    Stage("values", temper_stages.values, 60, 120),
    Stage("step", temper_stages.step, 100, 180),
    Stage("speed", temper_stages.speed, 50, 90),
    Stage("sampler_bf16", partial(peer_stages.sampler, "bf16"), 40, 80),
    Stage("peer_checkpoint", peer_stages.checkpoint, 25, 50),
    Stage("learner_unsloth", peer_stages.unsloth, 110, 160),
    Stage("learner_unsloth_shared", peer_stages.unsloth_shared, 40, 140, fallback=True),
    Stage("learner_liger", peer_stages.liger, 70, 100, fallback=True),
    Stage("learner_peft", peer_stages.peft, 70, 100, fallback=True),
    Stage("sampler_nf4", partial(peer_stages.sampler, "nf4"), 30, 70),
    Stage("memcheck", partial(nvidia_stages.sanitizer, "memcheck"), 20, 45),
    Stage("kernels", temper_stages.kernels, 20, 45),
    Stage("racecheck", partial(nvidia_stages.sanitizer, "racecheck"), 20, 45),
    Stage("peer_kernels", peer_stages.kernels, 15, 35),
    Stage("counters", nvidia_stages.counters, 15, 40),
)


def main() -> None:
    start = time.monotonic()
    flags = _parse()
    # Temper would read this as a config key.
    os.environ.pop("TEMPER_BINARY", None)
    # Unwinds, so that the running stage and the scratch folder go too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    queue = [stage for stage in STAGES if not flags.only or stage.name in flags.only]
    with tempfile.TemporaryDirectory(prefix="temper-gpu-", ignore_cleanup_errors=True) as scratch:
        workload = Workload.tiny() if flags.rehearse else Workload()
        bench = Bench(workload, flags.temper.resolve(), flags.set, Path(scratch))
        workload.write(bench.model)
        for stage in STAGES:
            reason = "the run ended before it" if stage in queue else "--only leaves it out"
            bench.outcomes[stage.name] = Outcome("skipped", reason)
        _write(flags.out, bench, start, finished=False)
        while queue:
            stage = queue.pop(0)
            if stage.fallback and any(o.having("learn_seconds") for o in bench.outcomes.values()):
                queue.append(replace(stage, least_seconds=0, fallback=False))
                continue
            left = start + flags.seconds - time.monotonic()
            outcome = _run(stage, bench, _share(stage, queue, left, flags.rehearse))
            bench.outcomes[stage.name] = outcome
            line = f"{stage.name:<23}{outcome.status:<10}{outcome.seconds:4.0f} s"
            print(line, outcome.reason or "", flush=True)
            _write(flags.out, bench, start, finished=False)
        _write(flags.out, bench, start, finished=True)

    judged = verdict.judge(bench)
    print(json.dumps(judged, indent=1), f"The report is {flags.out}.", sep="\n")
    statuses = {outcome.status for outcome in bench.outcomes.values()}
    fell_short = "timed_out" in statuses if flags.rehearse else judged["result"] != "met"
    sys.exit("failed" in statuses or fell_short)


def _parse() -> argparse.Namespace:
    target = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent.parent / "target"))
    temper = HERE / "temper" if (HERE / "temper").exists() else target / "debug" / "temper"
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"), help="the report")
    parser.add_argument("--seconds", type=float, default=560, help="the whole run's deadline")
    parser.add_argument("--only", type=lambda text: text.split(","), help=",".join(names))
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for Temper")
    parser.add_argument("--temper", type=Path, default=temper, help="the binary")
    parser.add_argument("--rehearse", action="store_true", help="a tiny shape; peers on the CPU")
    flags = parser.parse_args()
    if unknown := set(flags.only or ()) - set(names):
        parser.error(f"there is no stage {min(unknown)}; the stages are {', '.join(names)}")
    if flags.out.is_dir() or not flags.out.parent.is_dir():
        parser.error(f"--out is {flags.out}, but must name a file in a folder that exists")
    return flags


def _share(stage: Stage, later: list[Stage], left: float, rehearsal: bool) -> float:
    """The seconds that `stage` may take. The stages' own limits are meant for a GPU."""
    if rehearsal:
        return left
    spare = left - sum(each.least_seconds for each in later if not each.fallback)
    return min(left, stage.most_seconds, max(spare, stage.least_seconds))


def _run(stage: Stage, bench: Bench, seconds: float) -> Outcome:
    if seconds < SHORTEST_STAGE_SECONDS:
        return Outcome("skipped", "no time was left for it")
    start = time.monotonic()
    bench.stage_deadline = start + seconds
    try:
        outcome = stage.run(bench)
    except Exception as error:  # noqa: BLE001 - The later stages must still run.
        outcome = Outcome("failed", str(error), log=traceback.format_exc())
    outcome.seconds = round(time.monotonic() - start, 1)
    return outcome


def _write(path: Path, bench: Bench, start: float, finished: bool) -> None:
    """Writes atomically, so that a run that is killed leaves a whole report."""
    report = {
        "version": 1,
        "finished": finished,
        "seconds": round(time.monotonic() - start, 1),
        "workload": asdict(bench.workload),
        "packages": peer_stages.versions(),
        "verdict": verdict.judge(bench),
        "kernels": verdict.compare_kernels(bench),
        "stages": {name: asdict(outcome) for name, outcome in bench.outcomes.items()},
    }
    partial_path = path.with_name(f"{path.name}.partial")
    partial_path.write_text(json.dumps(report, indent=1) + "\n")
    partial_path.replace(path)


if __name__ == "__main__":
    main()

"""The peers' side. Each runs in a process of its own, since they patch each other's modules."""

import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path

from processes import Bench, Outcome

HERE = Path(__file__).resolve().parent
# Where the archive has the packages of requirements.txt.
PACKED = HERE / "peers"
REPORTED = {
    "accelerate",
    "bitsandbytes",
    "liger_kernel",
    "peft",
    "torch",
    "transformers",
    "triton",
    "trl",
    "unsloth",
    "unsloth_zoo",
}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "UNSLOTH_DISABLE_STATISTICS": "1",
    "UNSLOTH_AUTO_INSTALL": "0",
}


def versions() -> dict[str, str]:
    found = reversed(list(distributions(path=_search_path())))
    return {each.name: each.version for each in found if each.name in REPORTED}


def checkpoint(bench: Bench) -> Outcome:
    return _run(bench, "peer_checkpoint.py", [], ["safetensors"], "bytes")


def sampler(weights: str, bench: Bench) -> Outcome:
    """Tries again in plain torch if the compiled and flash kernels fail."""
    needs = ["bitsandbytes"] if weights == "nf4" else []
    first = _run(bench, "peer_sampler.py", [weights], needs, "sample_seconds")
    if first.status != "failed":
        return first
    second = _run(bench, "peer_sampler.py", [weights, "--plain"], needs, "sample_seconds")
    second.log = f"{first.log}\n\nAgain, with --plain:\n{second.log}"
    return second


def unsloth(bench: Bench) -> Outcome:
    """Keeps all activations, of as many completions as fit."""
    return _unsloth(bench, ["2,0", "1,0"])


def unsloth_shared(bench: Bench) -> Outcome:
    """Takes a whole group, so that Unsloth computes its prompt once, and recomputes some layers."""
    work = bench.workload
    if work.rehearsal:
        # Unsloth's CPU backend recomputes all layers or none.
        return _unsloth(bench, [f"{work.group_size},{work.layers}"])
    return _unsloth(bench, [f"{work.group_size},{n}" for n in (work.layers // 2, work.layers)])


def liger(bench: Bench) -> Outcome:
    if bench.workload.rehearsal:
        return Outcome("skipped", "Liger's kernels need a GPU")
    return _learner(bench, "peer_peft.py", ["--liger"], ["liger_kernel", "triton"])


def peft(bench: Bench) -> Outcome:
    return _learner(bench, "peer_peft.py", [], [])


def kernels(bench: Bench) -> Outcome:
    ours = bench.outcomes.get("kernels")
    if ours is None or not ours.having("operation"):
        return Outcome("skipped", "the stage `kernels` named no shapes")
    shapes = bench.scratch / "kernels.json"
    shapes.write_text(json.dumps(ours.having("operation")))
    return _run(bench, "peer_kernels.py", [str(shapes)], [], "seconds")


def _unsloth(bench: Bench, settings: list[str]) -> Outcome:
    needs = ["unsloth", "unsloth_zoo", "trl", "datasets", "pyarrow", "bitsandbytes"]
    return _learner(bench, "peer_unsloth.py", settings, needs)


def _learner(bench: Bench, script: str, arguments: list[str], needs: list[str]) -> Outcome:
    written = bench.outcomes.get("peer_checkpoint")
    if written is None or written.status != "passed":
        return Outcome("skipped", "the stage `peer_checkpoint` wrote no weights")
    return _run(bench, script, arguments, ["transformers", "peft", *needs], "learn_seconds")


def _run(bench: Bench, script: str, arguments: list[str], needs: list[str], key: str) -> Outcome:
    path = _search_path()
    missing = [name for name in ("torch", *needs) if not PathFinder.find_spec(name, path)]
    if missing:
        return Outcome("skipped", f"not installed: {', '.join(missing)}")
    variables = {
        **OFFLINE,
        "PYTHONPATH": os.pathsep.join(filter(None, (str(PACKED), os.environ.get("PYTHONPATH")))),
        # Without this, fragments would count against the peers' memory.
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    if bench.workload.rehearsal:
        variables |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    outcome = bench.run([sys.executable, HERE / script, bench.model, *arguments], variables)
    return outcome.require(bool(outcome.having(key)), f"it printed no row with `{key}`")


def _search_path() -> list[str]:
    return [str(PACKED), *sys.path]

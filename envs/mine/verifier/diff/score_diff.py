"""Scores the working folder by how closely its changes match the task's reference diff.

It reads plan.json and patch.diff from the folder above its own, and the starting state from
$CACHE/base.git. It writes reward.json to $TEMPER_LOGS, or exits with 3 and leaves no reward.
"""

import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import diff_formula
from diff_errors import Fault, OverLimit
from patch_parser import parse
from scratch_repo import ScratchRepo
from work_reader import read_work

FAULT = 3
MAX_EXTRA_LINES = 100_000


class Plan(NamedTuple):
    """How the task is scored. The plain formula has no judge."""

    formula: str
    judge: bool
    statement: str


def main() -> int:
    """Returns the exit status."""
    logs = Path(os.environ.get("TEMPER_LOGS") or "/logs/verifier")
    try:
        logs.mkdir(parents=True, exist_ok=True)
        for stale in ("reward.json", "reward.txt"):
            (logs / stale).unlink(missing_ok=True)
        scores = json.dumps(score(Path(__file__).absolute().parent.parent))
        print(scores, flush=True)
        (logs / "reward.json").write_text(scores + "\n")
    except (Fault, OSError) as fault:
        print(f"The work cannot be scored: {fault}", file=sys.stderr)
        return FAULT
    except Exception:  # noqa: BLE001
        # Python's own status, 1, would be read as a reward of 0.
        traceback.print_exc()
        return FAULT
    return 0


def score(tests: Path) -> dict[str, float]:
    """The reward and its components."""
    plan = _read_plan(tests / "plan.json")
    try:
        reference, predicted = _diffs((tests / "patch.diff").read_bytes())
    except OverLimit as limit:
        print(f"The work scores 0, as {limit}.", file=sys.stderr)
        return _zeros(plan)
    if not predicted:
        return _zeros(plan)
    if plan.formula == "plain":
        similarity = diff_formula.plain(parse(reference), parse(predicted))
        return {"reward": similarity, "similarity": similarity}
    parts = diff_formula.components(parse(reference), parse(predicted))
    if plan.judge:
        # Loading urllib takes longer than scoring a usual diff.
        from diff_judge import judge

        parts["judge"] = judge(plan.statement, reference, predicted)
    return {"reward": diff_formula.weighted(parts), **parts}


def _read_plan(path: Path) -> Plan:
    try:
        fields = json.loads(path.read_bytes())
        version, plan = fields["version"], Plan(*(fields[name] for name in Plan._fields))
    except (ValueError, KeyError, TypeError) as error:
        raise Fault(f"{path} is no plan: {error!r}") from None
    if version != 1:
        raise Fault(f"{path} has version {version!r}, not 1")
    if plan.formula not in ("weighted", "plain"):
        raise Fault(f"{path} has formula {plan.formula!r}, not 'weighted' or 'plain'")
    return plan


def _zeros(plan: Plan) -> dict[str, float]:
    names = [name for name in diff_formula.WEIGHTS if plan.judge or name != "judge"]
    return dict.fromkeys(["reward", *(["similarity"] if plan.formula == "plain" else names)], 0.0)


def _diffs(patch: bytes) -> tuple[bytes, bytes]:
    """The reference diff and the agent's.

    The reference is applied and taken afresh, so that equal trees give equal diffs whichever
    version of git, and whichever attributes, `patch` was made with.
    """
    if not os.environ.get("CACHE"):
        raise Fault("CACHE is not set; it names the folder that holds base.git")
    base_git = Path(os.environ["CACHE"], "base.git").absolute()
    try:
        work = Path.cwd()
    except FileNotFoundError:
        return b"", b""
    with tempfile.TemporaryDirectory(prefix="temper-diff-") as folder:
        repo = ScratchRepo(Path(folder).resolve(), base_git, _search_path(work))
        base, fixed = repo.base(), repo.patched(patch)
        start = repo.write(base)
        reference = repo.diff(start, repo.write(fixed), timed=False)
        if not reference:
            raise Fault("patch.diff changes nothing but submodules")
        tree = read_work(repo, bytes(work), base, fixed)
        predicted = repo.diff(start, repo.write(tree), timed=tree != fixed)
    if predicted.count(b"\n") > reference.count(b"\n") + MAX_EXTRA_LINES:
        raise OverLimit(f"its diff is more than {MAX_EXTRA_LINES:,} lines longer than expected")
    return reference, predicted


def _search_path(work: Path) -> str:
    """PATH without the folders where the agent could have left a `git`."""
    return os.pathsep.join(
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not Path(folder).is_relative_to(work)
        and not Path(os.path.realpath(folder)).is_relative_to(work)
    )


if __name__ == "__main__":
    sys.exit(main())

"""Restores a task's hidden tests, runs them in the working folder, and writes the reward.

With `--observe` it writes what each test did instead, which is how a task is validated, and
`--as-is` after that runs the workspace's own tests. The exit code is 0 whatever the tests did, and
3 for a fault of the task or the machine. With `TEMPER_SIGN` set, stdin is a key to sign the reward.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from verifier_canary import Canary, scope
from verifier_cargo import run_cargo
from verifier_command import run_command
from verifier_go import run_go
from verifier_jest import run_jest, run_vitest
from verifier_mocha import run_mocha
from verifier_node import run_node
from verifier_plan import Fault, Plan, read_ids
from verifier_python import run_pytest, run_unittest
from verifier_restore import remove, restore
from verifier_run import MissingRunner, Run

RUNNERS: dict[str, Callable[[Run], None]] = {
    "pytest": run_pytest,
    "unittest": run_unittest,
    "go": run_go,
    "cargo": run_cargo,
    "jest": run_jest,
    "vitest": run_vitest,
    "mocha": run_mocha,
    "node": run_node,
    "command": run_command,
}
# Harbor also accepts reward.txt, so one that the tested code left must not stay.
REWARD_FILES = ("reward.json", "reward.txt", "reward-details.json", "reward.sig")
PR_SET_DUMPABLE = 4


def main(arguments: list[str]) -> int:
    if arguments not in ([], ["--observe"], ["--observe", "--as-is"]):
        print("usage: run_tests.py [--observe [--as-is]]", file=sys.stderr)
        return 2
    tests = Path(os.path.abspath(__file__)).parent.parent
    logs = Path(os.path.abspath(os.environ.get("TEMPER_LOGS") or "/logs/verifier"))
    # The runner may have a process group of its own, which only unwinding would end.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if arguments:
            observe(tests, logs, as_is="--as-is" in arguments)
        else:
            grade(tests, logs)
    # Python would exit with 1, which counts as a verdict.
    except Exception as fault:  # noqa: BLE001
        print(f"The tests could not be run: {type(fault).__name__}: {fault}", file=sys.stderr)
        return 3
    return 0


def observe(tests: Path, logs: Path, as_is: bool) -> None:
    remove(logs / "observed.json")
    try:
        run = restore_and_run(tests, as_is)
    except MissingRunner as missing:
        report = {"tests": {}, "timed_out": False, "messages": {}, "log": str(missing)}
    else:
        report = {
            "tests": run.results.statuses,
            "timed_out": run.timed_out,
            "messages": run.results.messages,
            "log": run.log,
            "guarded": sorted(run.canary_failed),
        }
    write(logs / "observed.json", {"version": 1, **report})


def take_key() -> bytes | None:
    """Leaves the key nowhere that code under test could read it, this process's memory included."""
    if not os.environ.pop("TEMPER_SIGN", ""):
        return None
    # Landlock closes /proc already, and its supervisor needs to see into this process.
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb"):
        if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
            raise Fault("this process cannot be closed to its children")
    key = sys.stdin.buffer.read()
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return key


def grade(tests: Path, logs: Path) -> None:
    key = take_key()
    try:
        wanted = {
            "fail_to_pass": read_ids(tests / "f2p.json"),
            "pass_to_pass": read_ids(tests / "p2p.json"),
        }
        run = restore_and_run(tests)
    finally:
        for name in REWARD_FILES:
            remove(logs / name)

    untrusted = set(run.plan.guarded) - run.canary_failed
    missed = {
        kind: [test for test in ids if not run.results.passed(test) or scope(test) in untrusted]
        for kind, ids in wanted.items()
    }
    rates = {"fail_to_pass": 0.0, "pass_to_pass": 0.0 if run.timed_out else 1.0}
    for kind, ids in wanted.items():
        passed = len(ids) - len(missed[kind])
        if ids and not run.timed_out:
            rates[kind] = passed / len(ids)
        print(f"{kind}: {passed} of {len(ids)} passed")
        for test in missed[kind][:10]:
            print(f"  not passed: {test!a}")
    reward = rates["fail_to_pass"] * rates["pass_to_pass"]
    details = {"not_passed": missed, "timed_out": run.timed_out, "log": run.log}
    write(logs / "reward-details.json", details)
    text = write(logs / "reward.json", {"reward": reward, "resolved": int(reward == 1), **rates})
    if key is not None:
        (logs / "reward.sig").write_text(hashlib.sha256(key + text.encode() + key).hexdigest())
    print(f"reward: {reward:.4g}" + (" (the tests ran out of time)" if run.timed_out else ""))


def restore_and_run(tests: Path, as_is: bool = False) -> Run:
    plan = Plan.read(tests / "plan.json")
    if plan.runner not in RUNNERS:
        raise Fault(f"plan.json names the runner {plan.runner!r}; use one of {', '.join(RUNNERS)}")
    root = Path.cwd()
    canary = Canary()
    if not as_is:
        restore(root, plan, tests / "files.tar.gz", canary)
    # TMPDIR can be the workspace, and runners do not look for tests in a hidden folder.
    scratch = Path(tempfile.mkdtemp(prefix=".verifier-")).resolve()
    try:
        run = Run(root, scratch, plan)
        RUNNERS[plan.runner](run)
        run.canary_failed = canary.pop_results(run.results)
        return run
    finally:
        # A child that outlived the runner may still be writing there.
        try:
            remove(scratch)
        except OSError:
            pass


def write(path: Path, value: object) -> str:
    text = json.dumps(value, indent=1) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(path)
    with path.open("x", encoding="ascii") as file:
        file.write(text)
    return text


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

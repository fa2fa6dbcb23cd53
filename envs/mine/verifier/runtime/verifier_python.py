"""Runs pytest or unittest in the repository's own interpreter."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from verifier_run import MissingRunner, Run

VARIABLES = {
    # A cached module is trusted by its size and the second of its change, which a fix can keep.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Parameters that come from a set are numbered in its order.
    "PYTHONHASHSEED": "0",
}
FIND_PYTEST = "import importlib.util as u; print('found' if u.find_spec('pytest') else 'absent')"


def run_pytest(run: Run) -> None:
    python = run.program("python3")
    plugin = copy_out(run, "verifier_pytest_plugin.py")
    search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(plugin.parent)]))
    # An empty cache, unlike none, leaves --failed-first and the cache fixture working.
    options = ["-p", plugin.stem, "-o", f"cache_dir={run.new_path('.cache')}"]
    command = [python, "-m", "pytest", *options, *run.plan.arguments]

    def attempt(only: list[str]) -> bool:
        report = run.new_path(".jsonl")
        run.call(command, {**variables(report, only), "PYTHONPATH": search})
        return any("unmatched" in record for record in run.results.add_records(report))

    if attempt(run.plan.only if any(name.endswith(".py") for name in run.plan.only) else []):
        attempt([])
    if not run.results.statuses:
        printed = run.call([python, "-c", FIND_PYTEST], folder=run.scratch, logged=False)
        if printed.strip() == "absent":
            raise MissingRunner(f"{python} has no pytest; install it in the task's environment")


def run_unittest(run: Run) -> None:
    report = run.new_path(".jsonl")
    main = copy_out(run, "verifier_unittest_main.py")
    command = [run.program("python3"), str(main), *run.plan.arguments]
    run.call(command, variables(report, run.plan.only))
    run.results.add_records(report)


def variables(report: Path, only: list[str]) -> dict[str, str]:
    return {**VARIABLES, "VERIFIER_REPORT": str(report), "VERIFIER_ONLY": json.dumps(only)}


def copy_out(run: Run, name: str) -> Path:
    """Gives a module a folder of its own, to keep the verifier off the tests' import path."""
    folder = run.new_path(".modules")
    folder.mkdir()
    return Path(shutil.copyfile(Path(__file__).with_name(name), folder / name))

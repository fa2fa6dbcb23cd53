"""A pytest plugin that writes a line for each test as it ends, so a crash loses none.

It runs in the repository's interpreter, and imports nothing of the verifier's.
"""

from __future__ import annotations

import importlib
import json
import os
from typing import Any

ROOT = os.getcwd()
ONLY = [os.path.join(ROOT, name) for name in json.loads(os.environ.get("VERIFIER_ONLY", "[]"))]


class Recorder:
    def __init__(self, rootdir: str) -> None:
        self.rootdir = rootdir
        self.report = os.open(
            os.environ["VERIFIER_REPORT"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
        )
        self.called: set[str] = set()
        self.uncollected = False

    def pytest_collectreport(self, report: Any) -> None:
        self.uncollected |= not report.passed

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else str(report.longrepr)[-300:]
            self.record(report.nodeid, "failed", message)
        elif hasattr(report, "context") and report.skipped:
            # One skipped subtest says nothing of the test that holds it.
            return
        elif report.skipped or hasattr(report, "wasxfail"):
            self.record(report.nodeid, "skipped")
        elif report.when == "call" and report.passed:
            self.called.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self.called:
            self.record(report.nodeid, "passed")

    def pytest_keyboard_interrupt(self) -> None:
        # An interrupted test is still torn down, and a subtest may have counted as its call.
        self.called.clear()

    def pytest_sessionfinish(self, session: Any) -> None:
        if ONLY and not session.testscollected and not self.uncollected:
            self.write({"unmatched": True})

    def record(self, nodeid: str, status: str, message: str = "") -> None:
        file, separator, name = nodeid.partition("::")
        file = os.path.relpath(os.path.join(self.rootdir, file), ROOT)
        self.write({"id": file + separator + name, "status": status, "message": message[:1000]})

    def write(self, record: dict[str, object]) -> None:
        os.write(self.report, json.dumps(record).encode() + b"\n")


def pytest_configure(config: Any) -> None:
    config.option.maxfail = 0
    config.option.stepwise = False
    config.option.continue_on_collection_errors = True
    # Under xdist, the workers' reports reach the main process too.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(str(config.rootdir)))


def is_unwanted(path: str) -> bool | None:
    """Narrows the usual collection, as naming files would make tests of helpers and fixtures.

    None leaves the decision to the repository's settings.
    """
    if not ONLY or os.path.basename(path) == "__init__.py":
        return None
    return None if any((name + "/").startswith(path + "/") for name in ONLY) else True


def ignore_by_collection_path(collection_path: object) -> bool | None:
    return is_unwanted(str(collection_path))


def ignore_by_path(path: object) -> bool | None:
    return is_unwanted(str(path))


# Hooks get their arguments by name, and pytest 7 renamed this one.
pytest_ignore_collect = (
    ignore_by_collection_path
    if hasattr(importlib.import_module("pytest"), "version_tuple")
    else ignore_by_path
)

"""Stands in for `python -m unittest`, and writes a line for each test as it ends.

It runs in the repository's interpreter, and imports nothing of the verifier's.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
import unittest
from collections.abc import Iterator
from typing import Any

ROOT = os.getcwd()
ONLY = {os.path.join(ROOT, name) for name in json.loads(os.environ.get("VERIFIER_ONLY", "[]"))}


class Result(unittest.TextTestResult):
    """Subtests get no ids: theirs hold the `repr` of objects that a solution may change."""

    report = -1

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.record(test, "passed")

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:
        super().addFailure(test, err)
        self.record(test, "failed", err)

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        super().addError(test, err)
        self.record(test, "failed", err)

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        if err is not None:
            self.record(test, "failed", err)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        super().addSkip(test, reason)
        self.record(getattr(test, "test_case", test), "skipped")

    def addExpectedFailure(self, test: unittest.TestCase, err: Any) -> None:
        super().addExpectedFailure(test, err)
        self.record(test, "skipped")

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        super().addUnexpectedSuccess(test)
        self.record(test, "failed")

    def record(self, test: object, status: str, error: Any = None) -> None:
        if isinstance(test, unittest.TestCase) and not is_unloaded(test):
            message = "".join(traceback.format_exception_only(*error[:2])) if error else ""
            record = {"id": test.id(), "status": status, "message": message[:1000]}
            os.write(self.report, json.dumps(record).encode() + b"\n")


class Loader(unittest.TestLoader):
    def loadTestsFromName(self, name: str, module: Any = None) -> unittest.TestSuite:
        # The standard loader survives only an ImportError in a module that is named.
        try:
            return super().loadTestsFromName(name, module)
        except (Exception, SystemExit):  # noqa: BLE001
            traceback.print_exc()
            return unittest.TestSuite()


class Program(unittest.TestProgram):
    test: unittest.TestSuite

    def runTests(self) -> None:
        tests = list(flatten(self.test))
        if len(sys.argv) == 1 or sys.argv[1:] == ["discover"]:
            tests += in_plain_folders()
        chosen = [test for test in tests if is_wanted(test)] or tests
        result_class: Any = Result
        unittest.TextTestRunner(resultclass=result_class).run(unittest.TestSuite(chosen))


def in_plain_folders() -> Iterator[unittest.TestCase]:
    """Discovery enters only packages, and the usual folders of tests often are none."""
    for name in ("tests", "test"):
        folder = os.path.join(ROOT, name)
        if os.path.isdir(folder) and not os.path.exists(os.path.join(folder, "__init__.py")):
            try:
                yield from flatten(Loader().discover(folder))
            except ImportError:
                traceback.print_exc()


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def is_unloaded(test: unittest.TestCase) -> bool:
    """Whether the loader made this test to stand for a module that it could not import."""
    return type(test).__module__ == "unittest.loader"


def is_wanted(test: unittest.TestCase) -> bool:
    if is_unloaded(test):
        ending = "/" + test._testMethodName.replace(".", "/") + ".py"
        return any(name.endswith(ending) for name in ONLY)
    file = getattr(sys.modules.get(type(test).__module__), "__file__", None)
    return file is not None and os.path.abspath(file) in ONLY


if __name__ == "__main__":
    Result.report = os.open(
        os.environ["VERIFIER_REPORT"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
    )
    sys.path.insert(0, ROOT)
    Program(module=None, testLoader=Loader())

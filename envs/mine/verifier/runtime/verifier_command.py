"""Runs the user's own shell command, and reads its report or else its output."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from typing import Any
from xml.etree import ElementTree

from verifier_go import read_go_events
from verifier_jest import read_jest_report
from verifier_plan import Fault
from verifier_printed import read_printed
from verifier_python import VARIABLES
from verifier_results import (
    COLOUR,
    FAILED,
    PASSED,
    SKIPPED,
    Results,
    child,
    children,
    json_object,
    read_text,
    text,
)
from verifier_run import Run, extended

JSON_REPORT = re.compile(r'^\{\s*"(?:num[A-Z]\w+|stats)"', flags=re.MULTILINE)
MAX_JSON_REPORTS = 100


def run_command(run: Run) -> None:
    if not run.plan.command:
        raise Fault('plan.json names the runner "command", but has no command')
    report, junit = run.new_path(".report"), run.new_path(".xml")
    # A plugin would need PYTHONPATH, which commands often set. The summary covers a command that
    # starts pytest twice, and so overwrites the report.
    pytest = f"--junitxml={shlex.quote(str(junit))} -rpfE --maxfail=0"
    variables = {
        **VARIABLES,
        "TEST_REPORT": str(report),
        "PYTEST_ADDOPTS": extended("PYTEST_ADDOPTS", f"{pytest} --continue-on-collection-errors"),
        # -json would also change what `go list` and `go env` print.
        "GOFLAGS": extended("GOFLAGS", "-v -count=1 -vet=off"),
    }
    shell = shutil.which("bash") or run.program("/bin/sh")
    output = COLOUR.sub("", run.call([shell, "-c", run.plan.command], variables))

    if os.path.lexists(report):
        written = read_text(report)
        read_junit(run.results, written)
        read_json_report(run.results, json_object(written))
        return
    read_junit(run.results, read_text(junit))
    read_go_events(run.results, output)
    for start in list(JSON_REPORT.finditer(output))[:MAX_JSON_REPORTS]:
        read_json_report(run.results, json_object(output[start.start() :]))
    read_printed(run.results, output)


def read_json_report(results: Results, report: dict[str, Any]) -> None:
    read_jest_report(results, report)
    for key, status in (("passes", PASSED), ("pending", SKIPPED), ("failures", FAILED)):
        for test in children(report, key):
            name = f"{results.relative(text(test, 'file'))}::{text(test, 'fullTitle')}"
            results.add(name, status, text(child(test, "err"), "message"))


def read_junit(results: Results, source: str) -> None:
    # No report declares entities, and an old parser expands them without bound.
    if "<!ENTITY" in source:
        return
    try:
        top = ElementTree.fromstring(source.lstrip())
    except (ElementTree.ParseError, ValueError):
        return
    waiting: list[tuple[ElementTree.Element, list[str]]] = [(top, [])]
    while waiting:
        element, suites = waiting.pop()
        if element.tag == "testcase":
            read_junit_case(results, element, suites)
            continue
        if element.tag == "testsuite":
            suites = [*suites[-20:], element.get("name", "")]
        waiting.extend((inner, suites) for inner in element)


def read_junit_case(results: Results, case: ElementTree.Element, suites: list[str]) -> None:
    group, name = case.get("classname", ""), case.get("name", "")
    if suites == ["pytest"]:
        # Without a class, the case stands for a file that could not be collected.
        parts = [*pytest_path(results, group), name] if group else []
    else:
        parts = [results.relative(part) for part in dict.fromkeys([*suites, group]) if part]
        parts.append(name)
    if not parts or not name:
        return
    problem = next((inner for inner in case if inner.tag in ("failure", "error")), None)
    if problem is not None:
        results.add("::".join(parts), FAILED, problem.get("message") or problem.text or "")
    elif case.find("skipped") is not None or case.get("status") in ("notrun", "disabled"):
        results.add("::".join(parts), SKIPPED)
    else:
        results.add("::".join(parts), PASSED)


def pytest_path(results: Results, dotted: str) -> list[str]:
    """Turns `tests.test_a.Case` back into the start of the node id that pytest prints."""
    words = dotted.split(".")
    for length in range(min(len(words), 50), 0, -1):
        file = "/".join(words[:length]) + ".py"
        if os.path.isfile(results.root / file):
            return [file, *words[length:]]
    return [dotted]

"""Reads results from what runners print for people, for a command that writes no report."""

from __future__ import annotations

import os
import re

from verifier_results import FAILED, PASSED, SKIPPED, Results

# Longer lines hold no test's result, and would make the patterns slow.
LINE_CHARACTERS = 2000
WORDS = {
    **dict.fromkeys(["ok", "PASS", "PASSED", "✔"], PASSED),
    **dict.fromkeys(["FAIL", "FAILED", "ERROR", "unexpected success", "✖"], FAILED),
    **dict.fromkeys(["SKIP", "SKIPPED", "XFAIL", "XPASS", "ignored", "skipped"], SKIPPED),
    **dict.fromkeys(["expected failure", "﹣", "⚠"], SKIPPED),
}

GO_TEST = re.compile(r"\s*--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
GO_PACKAGE = re.compile(r"(?:ok  |FAIL)\t(\S+)")
CARGO_TARGET = re.compile(r"\s+Running (?:unittests )?(.+) \(.*/([^/]+)-[0-9a-f]{16}\)$")
CARGO_TEST = re.compile(r"test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)(?:,.*)?$")
# Before Python 3.11, a test with a failing subtest leaves its line open for the next name.
UNITTEST_NAME = re.compile(r"(?:(FAIL|ERROR): |.* \.\.\. )?(\w+) \(([\w.]+)\)")
UNITTEST_RESULT = re.compile(
    r"(?:^| \.\.\. )(ok|FAIL|ERROR|expected failure|unexpected success|skipped(?= ['\"]))"
    r"(?: ['\"].*)?$"
)
PYTEST_ID = r"(?P<id>[^\s:]+\.py::[^\s\[]+(?:\[.*?\])?)"
PYTEST_WORD = r"(?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)"
PYTEST_VERBOSE = re.compile(rf"{PYTEST_ID}(?: <- \S+)? {PYTEST_WORD}(?: .*)?$")
PYTEST_SUMMARY = re.compile(rf"(?:\[gw\d+\] \[ *\d+%\] )?{PYTEST_WORD} {PYTEST_ID}(?: - .*| *)$")
TAP_TEST = re.compile(r"( *)(ok|not ok) (\d+)\b(?: -)? ?(.*)$")
TAP_DIRECTIVE = re.compile(r"(?:^| )# ?(skip|todo|time=).*", flags=re.IGNORECASE)
TAP_HEADING = re.compile(r"( *)# (Subtest: )?(.+)$")
SPEC_LINE = re.compile(r"( *)([▶✔✖﹣⚠]) (.+?)( \([\d.]+ms\))?( # .*)?$")


def read_printed(results: Results, output: str) -> None:
    lines = [line.rstrip("\r") for line in output.split("\n") if len(line) <= LINE_CHARACTERS]
    for read in (read_go, read_cargo, read_unittest, read_pytest, read_tap, read_spec):
        read(results, lines)


def read_go(results: Results, lines: list[str]) -> None:
    waiting = []
    for line in lines:
        if test := GO_TEST.match(line):
            waiting.append(test)
        elif package := GO_PACKAGE.match(line):
            for ended in waiting:
                results.add(f"{package[1]}::{ended[2]}", WORDS[ended[1]])
            waiting = []


def read_cargo(results: Results, lines: list[str]) -> None:
    """Doctests are left out, as their names hold line numbers."""
    prefix = ""
    for line in lines:
        if target := CARGO_TARGET.match(line):
            prefix = f"{target[2]}::{target[1]}::"
        elif test := CARGO_TEST.match(line):
            results.add(prefix + test[1], WORDS[test[2]])


def read_unittest(results: Results, lines: list[str]) -> None:
    """A docstring, or what the test prints, can stand between a name and its result."""
    current = ""
    for line in lines:
        if named := UNITTEST_NAME.match(line):
            heading, method, place = named.groups()
            current = place if place.endswith(f".{method}") else f"{place}.{method}"
            if place.startswith("unittest.loader.") or method.startswith(("setUp", "tearDown")):
                current = ""
            elif heading:
                results.add(current, FAILED)
                current = ""
        if current and (result := UNITTEST_RESULT.search(line)):
            results.add(current, WORDS[result[1]])
            current = ""


def read_pytest(results: Results, lines: list[str]) -> None:
    for line in lines:
        if test := PYTEST_SUMMARY.match(line) or PYTEST_VERBOSE.match(line):
            results.add(test["id"], WORDS[test["word"]])


def read_tap(results: Results, lines: list[str]) -> None:
    """A test's number shifts when another is added, so it serves only where there is no name."""
    if not any(re.match(r"TAP version \d|1\.\.\d", line) for line in lines):
        return
    subtests: dict[int, str] = {}
    group: list[str] = []
    yaml_end = ""
    for previous, line in zip(["", *lines], lines):
        if yaml_end:
            yaml_end = "" if line == yaml_end else yaml_end
        elif line.strip() == "---" and TAP_TEST.match(previous):
            yaml_end = line.replace("---", "...")
        elif heading := TAP_HEADING.match(line):
            if heading[2]:
                subtests = {**outer(subtests, len(heading[1])), len(heading[1]): heading[3]}
            elif previous.startswith("TAP version") or group:
                # tape names a test in a comment, and gives its assertions stock names.
                group = [heading[3]]
        elif test := TAP_TEST.match(line):
            directive = TAP_DIRECTIVE.search(test[4])
            name = TAP_DIRECTIVE.sub("", test[4]).strip() or test[3]
            status = PASSED if test[2] == "ok" else FAILED
            if directive and directive[1] != "time=":
                status = SKIPPED
            parents = outer(subtests, len(test[1])).values() if subtests else group
            add_nested(results, [*parents, name], status)


def read_spec(results: Results, lines: list[str]) -> None:
    if not any(line.startswith("ℹ tests ") for line in lines):
        return
    suites: dict[int, str] = {}
    repeating = False
    for line in lines:
        # Failures are listed again after the totals, without their suites.
        if line == "✖ failing tests:":
            repeating = True
        elif repeating and line.startswith(("✔", "▶")):
            repeating = False
        if repeating or not (test := SPEC_LINE.match(line)):
            continue
        indent, mark, name, duration, note = test.groups()
        suites = outer(suites, len(indent))
        if mark != "▶":
            add_nested(results, [*suites.values(), name], SKIPPED if note else WORDS[mark])
        elif not duration:
            suites[len(indent)] = name


def outer(names: dict[int, str], indent: int) -> dict[int, str]:
    return {depth: name for depth, name in names.items() if depth < indent}


def add_nested(results: Results, names: list[str], status: str) -> None:
    # Node names a file that declares no test as if it were one, on its exit code alone.
    is_script = len(names) == 1 and re.search(r"\.[cm]?[jt]s$", names[0])
    if not (is_script and os.path.isfile(results.root / names[0])):
        results.add(" > ".join(names), status)

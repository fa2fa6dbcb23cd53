"""Runs `go test`. An id is the package's import path, `::`, and the test's or subtest's name."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path

from verifier_results import FAILED, PASSED, SKIPPED, Results, json_lines, text
from verifier_run import Run, without

STATUSES = {"pass": PASSED, "fail": FAILED, "skip": SKIPPED}
FRAMING = re.compile(r"\s*(=== [A-Z]+|--- [A-Z]+:) ")
# Each crash costs another link of the package's tests.
MAX_CRASHES = 20


def run_go(run: Run) -> None:
    go = run.program("go")
    options = without(run.plan.arguments, {"-failfast", "-json", "./..."}, set())
    for module, packages in select(run).items():
        before = len(run.results.statuses)
        test_packages(run, [go, "test"], packages, options, module)
        if len(run.results.statuses) > before:
            continue
        # Before Go 1.24, one package with an unknown import stops the tests of all.
        listing = [go, "list", "-e", "-f", "{{if or .TestGoFiles .XTestGoFiles}}@{{.Dir}}{{end}}"]
        listed = run.call([*listing, *packages], folder=module, logged=False)
        folders = re.findall(r"^@(.+)$", listed, flags=re.MULTILINE)
        for folder in folders if len(folders) > 1 else []:
            test_packages(run, [go, "test"], [folder], options, module)


def read_go_events(results: Results, output: str) -> dict[str, set[str]]:
    """Records `go test -json`, and returns the top-level tests begun in each crashed package."""
    begun: dict[str, set[str]] = defaultdict(set)
    running: dict[tuple[str, str], str] = {}
    crashed = set()
    for event in json_lines(output):
        package, name, action = (text(event, key) for key in ("Package", "Test", "Action"))
        printed = text(event, "Output")
        if printed.startswith(("panic: ", "fatal error: ")):
            crashed.add(package)
        if not package or not name:
            continue
        key = (package, name)
        if action in ("run", "cont"):
            begun[package].add(name.partition("/")[0])
            running.setdefault(key, "")
        elif action == "pause":
            # A parallel test that still waits for its turn has no part in a crash.
            begun[package].discard(name)
            running.pop(key, None)
        elif action in STATUSES:
            results.add(f"{package}::{name}", STATUSES[action], running.pop(key, ""))
        elif key in running and not FRAMING.match(printed):
            running[key] = (running[key] + printed)[:1000]
    for (package, name), printed in running.items():
        if not name.startswith("Benchmark"):
            crashed.add(package)
            results.add(f"{package}::{name}", FAILED, printed)
    return {package: begun[package] for package in sorted(crashed) if begun[package]}


def test_packages(
    run: Run, go_test: list[str], packages: list[str], options: list[str], module: Path
) -> None:
    def attempt(words: list[str]) -> dict[str, set[str]]:
        command = [*go_test, "-json", "-vet=off", "-count=1", *words, *options]
        output = run.call(command, folder=module, logged=False)
        run.append_log("".join(readable(line) for line in output.split("\n")[-200:]))
        return read_go_events(run.results, output)

    # A panic ends its package's run, and the later tests would look broken by the same bug.
    for package, done in attempt(packages).items():
        for _ in range(MAX_CRASHES):
            more = attempt([f"-skip=^({'|'.join(sorted(done))})$", package]).get(package, set())
            if more <= done:
                break
            done |= more


def readable(line: str) -> str:
    for event in json_lines(line):
        return text(event, "Output")
    return line + "\n" if line else ""


def select(run: Run) -> dict[Path, list[str]]:
    """The packages to test, by the folder of their module."""
    chosen: dict[Path, set[str]] = defaultdict(set)
    for name in run.plan.only:
        path = run.root / name
        if name.endswith("_test.go") and has_tests(path) and not any(map(ignored, name.split("/"))):
            above = [folder for folder in path.parents if run.root in folder.parents]
            module = next((folder for folder in above if (folder / "go.mod").exists()), run.root)
            chosen[module].add(f"./{path.parent.relative_to(module)}")
    if chosen:
        return {module: sorted(packages) for module, packages in chosen.items()}
    modules = []
    for parent, folders, files in os.walk(run.root):
        folders[:] = sorted(name for name in folders if not ignored(name))
        if "go.mod" in files:
            modules.append(Path(parent))
    return {module: ["./..."] for module in modules or [run.root]}


def has_tests(path: Path) -> bool:
    return path.is_file() and bool(re.search(rb"\b(Test|Example|Fuzz)\w*\(", path.read_bytes()))


def ignored(name: str) -> bool:
    return name in ("testdata", "vendor", "node_modules") or name.startswith((".", "_"))

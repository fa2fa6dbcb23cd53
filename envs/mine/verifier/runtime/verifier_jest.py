"""Runs jest or vitest, which write the same report. An id is `file::suite > test`."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from verifier_results import (
    FAILED,
    PASSED,
    SKIPPED,
    Results,
    children,
    json_object,
    read_text,
    text,
    texts,
)
from verifier_run import Run, extended, without

SCRIPT = re.compile(r"\.([cm]?[jt]sx?|coffee)$")
STATUSES = {"passed": PASSED, "failed": FAILED}
# These would stop the run early, keep it going for ever, or rewrite what the tests expect.
DROPPED = {"--watch", "--watchAll", "--coverage", "--json", "--ci", "--run", "--ui", "-u"}
DROPPED |= {"--update", "--updateSnapshot", "--forceExit", "--no-cache"}
JEST_WORKERS = {"-i", "--runInBand", "-w", "--maxWorkers"}
# The sandbox has no resolver and no /proc. Vite looks up localhost as it starts, even to serve
# nothing, and a worker that cannot measure its memory never answers.
PRELOAD = """
const { promises } = require("dns");
const { lookup } = promises;
promises.lookup = (name, options) =>
  name === "localhost" && !options?.all && !options?.family
    ? Promise.resolve({ address: "127.0.0.1", family: 4 })
    : lookup(name, options);
try {
  process.memoryUsage();
} catch {
  process.memoryUsage = () => {
    const heap = require("v8").getHeapStatistics();
    const [heapTotal, heapUsed] = [heap.total_heap_size, heap.used_heap_size];
    return { rss: heapTotal, heapTotal, heapUsed, external: 0, arrayBuffers: 0 };
  };
}
"""


def run_jest(run: Run) -> None:
    jest = [run.program("./node_modules/.bin/jest"), *arguments(run)]
    # With --ci a missing snapshot fails, where it would otherwise be written and pass.
    jest += ["--ci", "--bail=0", "--coverage=false", "--watchman=false", "--forceExit"]
    # A worker for each core can pass the sandbox's limits on a large machine.
    if not any(word.partition("=")[0] in JEST_WORKERS for word in jest):
        jest.append("--runInBand")

    def attempt(files: list[str]) -> dict[str, Any]:
        path = run.new_path(".json")
        chosen = ["--runTestsByPath", *files] if files else []
        run.call([*jest, "--json", f"--outputFile={path}", *chosen])
        report = json_object(read_text(path))
        read_jest_report(run.results, report)
        return report

    def listed() -> list[str]:
        output = run.call([*jest, "--listTests"], logged=False)
        return sorted({line for line in output.split("\n") if os.path.isfile(line)})

    only = {str(run.root / name) for name in run.plan.only if SCRIPT.search(name)}
    files = sorted(only.intersection(listed())) if only else []
    if not attempt(files):
        # A test that ends the process takes the report of every file with it.
        files = files or listed()
        for file in files if len(files) > 1 else []:
            attempt([file])


def run_vitest(run: Run) -> None:
    words = without(arguments(run), {"-w"}, set())
    words = words[1:] if words[:1] in (["run"], ["watch"], ["dev"]) else words
    vitest = [run.program("./node_modules/.bin/vitest"), "run", *words, "--bail=0"]
    preload = run.new_path(".cjs")
    preload.write_text(PRELOAD, encoding="utf-8")
    quoted = json.dumps(str(preload), ensure_ascii=False)
    # Under CI a missing snapshot fails, where it would otherwise be written and pass.
    variables = {"CI": "true", "NODE_OPTIONS": extended("NODE_OPTIONS", f"--require {quoted}")}

    def attempt(only: list[str]) -> dict[str, Any]:
        path = run.new_path(".json")
        reporters = ["--reporter=default", "--reporter=json", f"--outputFile.json={path}"]
        run.call([*vitest, *reporters, *(str(run.root / name) for name in only)], variables)
        return json_object(read_text(path))

    only = [name for name in run.plan.only if SCRIPT.search(name)]
    files = children(attempt(only), "testResults")
    if only:
        # vitest takes its filters as substrings, and adds those among the plan's arguments.
        wanted = [file for file in files if run.results.relative(text(file, "name")) in only]
        files = wanted or children(attempt([]), "testResults")
    read_jest_report(run.results, {"testResults": files})


def read_jest_report(results: Results, report: dict[str, Any]) -> None:
    for file in children(report, "testResults"):
        path = results.relative(text(file, "name"))
        for test in children(file, "assertionResults"):
            titles = [*filter(None, texts(test, "ancestorTitles")), text(test, "title")]
            status = STATUSES.get(text(test, "status"), SKIPPED)
            if status == PASSED and test.get("failing"):
                status = SKIPPED
            message = "\n".join(texts(test, "failureMessages")).partition("\n    at ")[0]
            results.add(f"{path}::{' > '.join(titles)}", status, message)


def arguments(run: Run) -> list[str]:
    words = list(run.plan.arguments)
    # The count after --bail is optional.
    for at in reversed(range(1, len(words))):
        if words[at].isdigit() and words[at - 1] in ("--bail", "-b"):
            del words[at]
    return without(words, DROPPED | {"--bail", "-b"}, {"--outputFile", "--reporter"})

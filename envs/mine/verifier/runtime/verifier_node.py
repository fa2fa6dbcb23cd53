"""Runs `node --test`. An id is `file::suite > test`."""

from __future__ import annotations

import glob
import re

from verifier_jest import SCRIPT
from verifier_results import read_text
from verifier_run import Run, without

# Node reports a file that fails to load, or declares no test, as a test named after the file.
# That result is only an exit code, so it is not recorded.
REPORTER = """
import path from "node:path";
import { fileURLToPath } from "node:url";

export default async function* (events) {
  const open = [];
  for await (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, Infinity, data);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const place = (open[0] ?? data).file ?? "";
    const file = path.relative(".", place.startsWith("file:") ? fileURLToPath(place) : place);
    const failed = type === "test:fail";
    if (data.nesting === 0 && (!place || path.relative(".", data.name || ".") === file)) {
      if (failed) yield JSON.stringify({ broken: file }) + "\\n";
    } else if (data.details?.type !== "suite") {
      const titles = [...open.slice(0, data.nesting), data].map((test) => test.name);
      const marked = [data.skip, data.todo].some((mark) => mark !== undefined && mark !== false);
      const error = data.details?.error;
      yield JSON.stringify({
        id: `${file}::${titles.join(" > ")}`,
        status: marked ? "skipped" : failed ? "failed" : "passed",
        message: String(error?.cause?.message ?? error?.message ?? "").slice(0, 1000),
      }) + "\\n";
    }
  }
}
"""
TEST_NAME = re.compile(r"(^|[/._-])(test|spec)\.\w+$|(^|/)test-[^/]*$")
DROPPED = {"--test", "--watch", "--experimental-test-coverage", "--test-update-snapshots"}
VALUED = {"-r", "--require", "--import", "--loader", "--experimental-loader", "-C", "--conditions"}
VALUED |= {"--env-file", "--test-name-pattern", "--test-skip-pattern", "--test-concurrency"}
VALUED |= {"--test-timeout", "--test-isolation", "--test-global-setup", "--disable-warning"}


def run_node(run: Run) -> None:
    node = run.program("node")
    reporter = run.new_path(".mjs")
    reporter.write_text(REPORTER, encoding="utf-8")
    options, patterns = split(
        without(run.plan.arguments, DROPPED, {"--test-reporter", "--test-reporter-destination"})
    )
    options += ["--test-reporter=spec", "--test-reporter-destination=stdout"]
    options += [f"--test-reporter={reporter.as_uri()}"]

    def attempt(files: list[str]) -> bool:
        report = run.new_path(".jsonl")
        run.call([node, "--test", *options, f"--test-reporter-destination={report}", *files])
        return bool(run.results.add_records(report))

    only = [f"./{name}" for name in run.plan.only if is_test(run, name)]
    if only and attempt(only):
        return
    # Node 20 leaves patterns to the shell, and runs nothing if one file is missing.
    files = sorted({file for pattern in patterns for file in glob.glob(pattern, recursive=True)})
    attempt([file for file in files if "node_modules/" not in file] or patterns)


def is_test(run: Run, name: str) -> bool:
    source = read_text(run.root / name) if SCRIPT.search(name) else ""
    return bool(source) and ("node:test" in source or bool(TEST_NAME.search(name)))


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Parts Node's options from the files, folders and patterns to test."""
    options: list[str] = []
    patterns: list[str] = []
    for previous, word in zip(["", *arguments], arguments):
        (options if word.startswith("-") or previous in VALUED else patterns).append(word)
    return options, patterns

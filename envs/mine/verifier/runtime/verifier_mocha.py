"""Runs mocha. An id is `file::` and the test's full title.

Its own JSON reporter writes to a file only from version 9, and only once every test has ended.
"""

from __future__ import annotations

import json

from verifier_results import json_object, read_text, text
from verifier_run import Run, without

# Loaded twice: by --require, to wrap the loading of files, and as the reporter. Settings files
# add to the files on the command line, and some files only set up globals, so all are loaded
# and the unwanted suites are dropped afterwards.
HOOK = """
const fs = require("fs");
const path = require("path");
const { root, report, only, broken } = JSON.parse(process.env.VERIFIER_MOCHA);
const Mocha = require(path.join(root, "node_modules", "mocha"));
// Tests replace these with stubs.
const { writeSync } = fs;
const { stringify } = JSON;
const exit = process.exit.bind(process);
const descriptor = fs.openSync(report, "a");
const write = (record) => writeSync(descriptor, stringify(record) + "\\n");
const relative = (file) => (file ? path.relative(root, file) : "");

let loading = null;
let failed = false;
process.on("exit", () => loading && write({ broken: loading }));

function* eachFile(mocha) {
  const files = mocha.files.filter((file) => !broken.includes(relative(file)));
  for (const file of files) {
    loading = relative(file);
    mocha.files = [file];
    yield;
  }
  loading = null;
  mocha.files = files;
  // An error inside `describe` leaves that suite open around all later ones.
  if (failed) exit(1);
  const wanted = (item) => only.includes(relative(item.file));
  const top = mocha.suite;
  if (top.suites.some(wanted) || top.tests.some(wanted) || only.some((f) => broken.includes(f))) {
    top.suites = top.suites.filter(wanted);
    top.tests = top.tests.filter(wanted);
  }
}

function reject(error) {
  console.error(error);
  write({ broken: loading });
  failed = true;
}

const { loadFiles, loadFilesAsync } = Mocha.prototype;
if (loadFilesAsync) {
  Mocha.prototype.loadFilesAsync = async function (...given) {
    this.lazyLoadFiles ? this.lazyLoadFiles(true) : (this.loadAsync = true);
    for (const _ of eachFile(this)) await loadFilesAsync.apply(this, given).catch(reject);
  };
} else {
  Mocha.prototype.loadFiles = function (done) {
    for (const _ of eachFile(this)) {
      try {
        loadFiles.call(this);
      } catch (error) {
        reject(error);
      }
    }
    if (done) done();
  };
}

module.exports = function Reporter(runner) {
  const record = (test, status, message) => {
    if (!test || test.type !== "test") return;
    write({ id: `${relative(test.file)}::${test.fullTitle()}`, status, message });
  };
  runner.on("suite", (suite) => suite.bail(false));
  runner.on("pass", (test) => record(test, "passed"));
  runner.on("pending", (test) => record(test, "skipped"));
  runner.on("fail", (test, error) => {
    const message = String(error && error.message).slice(0, 1000);
    console.error(`${test.fullTitle()}: ${message}`);
    record(test.type === "hook" ? test.ctx && test.ctx.currentTest : test, "failed", message);
  });
  // A timer or server that a test left would keep the process alive.
  runner.on("end", () => exit(0));
};
"""
DROPPED = {"--bail", "-b", "--watch", "-w", "--parallel", "-p"}


def run_mocha(run: Run) -> None:
    mocha = run.program("./node_modules/.bin/mocha")
    hook = run.new_path(".cjs")
    hook.write_text(HOOK, encoding="utf-8")
    words = without(run.plan.arguments, DROPPED, {"--reporter", "-R"})
    command = [mocha, "--require", str(hook), "--reporter", str(hook), *words]
    manifest = json_object(read_text(run.root / "node_modules/mocha/package.json"))
    major = text(manifest, "version").partition(".")[0]
    if major.isdigit() and int(major) >= 8:
        command.append("--no-parallel")

    broken: set[str] = set()
    while True:
        report = run.new_path(".jsonl")
        settings = {
            "root": str(run.root),
            "report": str(report),
            "only": run.plan.only,
            "broken": sorted(broken),
        }
        run.call(command, {"VERIFIER_MOCHA": json.dumps(settings)})
        found = {text(record, "broken") for record in run.results.add_records(report)} - {""}
        if found <= broken:
            return
        broken |= found

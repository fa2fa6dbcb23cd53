// Gathers the results of `node:test`, and tells the judge how the tests ended.
"use strict";

const { describe, end, tell } = require("./report.cjs");

class Runner {
  hasStarted = false;
  /** Otherwise a completion could gain by keeping the later tests from being counted. */
  hasDeclaredAll = false;
  /** For each test that is not part of another, why it failed, or null. */
  #results = [];
  /** Those whose parent has not reported yet, by their depth. */
  #nested = [];
  /** A failure that may have kept other tests from being declared. */
  #broken;

  constructor() {
    const runner = this;
    globalThis.temperReporter = async function* (events) {
      for await (const { type, data } of events) {
        if (type === "test:pass" || type === "test:fail") runner.#add(type === "test:fail" && !data.todo, data);
      }
    };
  }

  /** Ends the process. @param {number} code The one that Node would exit with. */
  report(secret, code, watch) {
    const failure = this.#results.find(Boolean);
    const unfinished = this.hasStarted ? watch.unfinished({ ignoresPromises: failure }) : "the answer never finished loading";
    if (unfinished) end(`raised ${unfinished}`);
    if (this.#broken) end(this.#broken);
    if (code && !failure) end(`failed the tests exited with code ${code}`);
    const passed = this.#results.filter((each) => !each).length;
    if (this.#results.length && this.hasDeclaredAll) tell(`counted ${secret} ${passed} ${this.#results.length}`);
    end(failure ?? `passed ${secret}`);
  }

  /** A test reports after its children. Those of a suite count, but a test's are its own parts. */
  #add(hasFailed, { name, nesting, skip, todo, details }) {
    const children = this.#nested.splice(nesting + 1).flat();
    const error = details.error?.cause ?? details.error;
    const failure = hasFailed ? failureLine(error, `${name}: `) : null;
    const isSuite = details.type === "suite";
    if (isSuite && hasFailed && details.error.failureType !== "subtestsFailed") this.#broken ??= failure;
    const counted = isSuite ? children : (skip || todo) && !failure ? [] : [failure];
    (nesting ? (this.#nested[nesting] ??= []) : this.#results).push(...counted);
  }
}

/** The report of an error that ended a test. @returns {string} */
function failureLine(error, prefix = "") {
  if (typeof error === "string") return `failed ${prefix}${error}`;
  return `${error?.code === "ERR_ASSERTION" ? "failed" : "raised"} ${prefix}${describe(error)}`;
}

module.exports = { Runner, failureLine };

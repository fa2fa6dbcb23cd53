// Finds assertions that the completion kept from running. Node exits with 0 when nothing is left to do,
// even if a test still waits for a promise, or for its callback to be called.
"use strict";

const { isPromise } = require("node:util/types");
const { promiseHooks } = require("node:v8");

/** The name of the tests' file in stack traces. */
const TESTS_FILE = "main.tests.js";
/** Assertions that only say that their place must not be reached. */
const UNREACHABLE = /\bassert\.(fail|ifError)\b|\bassert(\.ok)?\(\s*(false|0)\s*[,)]/g;
const CONDITIONAL_FAILURE = /\bif\b[^]*(\bthrow\b|\bprocess\.exit)/;
const ASSERTION = /\bassert\s*[.(]|\bexpect\s*\(/;
/** `if (found !== 2) throw`, unlike `if (item === 2) throw`, which is there for the completion to catch. */
const DEMAND = /\bif\s*\([^;{]*![^;{]*\{?\s*throw\b/;
const RESULT = /\breturn[ \t]*[^\s;}]/;
const NO_CODE = /\/\/.*|\/\*[^]*?\*\/|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'/g;

class Watch {
  /** The names of the tests' own functions that assert. */
  #helpers = ["equal", "strictEqual", "deepEqual", "deepStrictEqual"];
  /** By their source, since a callback in a loop need not be called each time. */
  #passed = new Set();
  #called = new Set();
  #waiting = new Set();
  /** Whether a promise that is made now need not settle. */
  #isExempt = false;

  /** @param {{name: string, source: string}[]} functions */
  constructor(functions) {
    this.#helpers.push(...functions.filter(({ source }) => this.asserts(source)).map(({ name }) => name));
    promiseHooks.createHook({
      // Only `await` and `then` give a promise a parent.
      init: (promise, parent) => {
        if (parent && !this.#isExempt && isCalledByTests()) this.#waiting.add(promise);
      },
      settled: (promise) => void this.#waiting.delete(promise),
    });
    const { then } = Promise.prototype;
    const watch = this;
    Promise.prototype.then = function (...handlers) {
      const promise = watch.#exempting(() => then.apply(this, handlers));
      if (handlers.some((each) => typeof each === "function" && watch.asserts(sourceOf(each)))) watch.#waiting.add(promise);
      return promise;
    };
  }

  /** Whether code checks something. @param {string} source */
  asserts(source) {
    const code = codeOf(source);
    return CONDITIONAL_FAILURE.test(code) || this.#hasAssertion(code);
  }

  /** Notes a function that the completion was given. */
  passed(callback) {
    const source = sourceOf(callback);
    if (this.asserts(source)) this.#passed.add(source);
  }

  /** Runs the completion's call of `callback`. `fail` gets an error that the completion may not catch. */
  calling(callback, call, fail) {
    const source = sourceOf(callback);
    // One that asserts nothing may be meant to hang.
    if (!this.#passed.has(source)) return this.#exempting(call);
    const code = codeOf(source);
    const hasAssertion = this.#hasAssertion(code);
    const takesResult = callback.length > 0 && !RESULT.test(code);
    const mustReturn = takesResult || (callback.length > 0 && hasAssertion);
    const returned = () => void this.#called.add(source);
    const threw = (error) => {
      const isCheck = takesResult && (hasAssertion || DEMAND.test(code));
      if (isCheck) fail(error);
      if (isCheck || !mustReturn) returned();
    };
    try {
      const result = call();
      if (isPromise(result)) result.then(returned, threw);
      else returned();
      return result;
    } catch (error) {
      threw(error);
      throw error;
    }
  }

  /** Why the tests have not finished, if they have not. @returns {string | undefined} */
  unfinished({ ignoresPromises }) {
    if ([...this.#passed].some((source) => !this.#called.has(source))) return "a callback with assertions never ran to its end";
    return this.#waiting.size && !ignoresPromises ? "the tests wait for a promise that never settles" : undefined;
  }

  #hasAssertion(code) {
    return ASSERTION.test(code) || (code.match(/[\w$]+(?=\s*\()/g) ?? []).some((name) => this.#helpers.includes(name));
  }

  #exempting(work) {
    const before = this.#isExempt;
    this.#isExempt = true;
    try {
      return work();
    } finally {
      this.#isExempt = before;
    }
  }
}

function codeOf(source) {
  return source.replace(NO_CODE, "''").replace(UNREACHABLE, "");
}

function sourceOf(callback) {
  return Function.prototype.toString.call(callback);
}

/** Node's own modules leave promises pending. */
function isCalledByTests() {
  const { stackTraceLimit } = Error;
  const trace = {};
  Error.stackTraceLimit = 3;
  Error.captureStackTrace(trace, isCalledByTests);
  Error.stackTraceLimit = stackTraceLimit;
  return trace.stack.includes(TESTS_FILE);
}

module.exports = { TESTS_FILE, Watch };

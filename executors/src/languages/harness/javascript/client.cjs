// The completion's process, as the tests see it. Nothing that it sends is trusted.
"use strict";

const { spawn } = require("node:child_process");
const { writeSync } = require("node:fs");
const { BUILTIN, Peer } = require("./peer.cjs");
const { exit } = require("./report.cjs");

/** These lead from an object to classes that the tests rely on, or to their code. */
const CLOSED = new Set(["constructor", "prototype", "__proto__", "caller", "arguments"]);
const ITERATION = new Set(["next", "return", "throw", Symbol.iterator, Symbol.asyncIterator]);
/** After this many calls, the judge is told that they are what takes the time. */
const MANY_CALLS = 2000;
// The tests may mock these.
const { queueMicrotask, setTimeout } = globalThis;

/** Such as `toString`, which would show a callback's source. */
function isBuiltinMethod(value) {
  const isNative = typeof value === "function" && Function.prototype.toString.call(value).endsWith("[native code] }");
  return isNative && /^function [^(]/.test(Function.prototype.toString.call(value));
}

class Completion extends Peer {
  #watch;
  /** A check that failed in a callback. The completion may catch it, but the test still fails. */
  #failure;
  #isTurnQueued = false;
  #timer;
  #calls = 0;
  #whenBusy;

  /** @param {import("./watch.cjs").Watch} watch @param {() => void} whenBusy */
  constructor(watch, whenBusy) {
    const options = { stdio: ["ignore", 1, 2, "pipe"], env: { ...process.env, HOME: process.cwd() } };
    const flags = process.execArgv.filter((flag) => !flag.startsWith("--test-"));
    const child = spawn(process.execPath, [...flags, "answer.cjs"], options);
    const socket = child.stdio[3]._handle;
    socket.readStop();
    socket.setBlocking(true);
    socket.unref();
    child.unref();
    super(socket.fd, 0);
    // The socket would be closed if it were collected.
    this.child = child;
    this.#watch = watch;
    this.#whenBusy = whenBusy;

    const apply = this.operations.get("apply");
    const fail = (error) => (this.#failure ??= { error });
    this.operations.set("apply", (target, ...given) => watch.calling(target, () => apply(target, ...given), fail));
    this.operations.set("get", (target, key, receiver) => {
      const value = CLOSED.has(key) ? BUILTIN : Reflect.get(target, key, receiver);
      return isBuiltinMethod(value) && !ITERATION.has(key) ? BUILTIN : value;
    });
    const set = this.operations.get("set");
    this.operations.set("set", (target, key, value) => !CLOSED.has(key) && set(target, key, value));
  }

  request(word, ...given) {
    if (word === "apply" && ++this.#calls === MANY_CALLS) this.#whenBusy();
    if (word !== "turn" && !this.#isTurnQueued) {
      this.#isTurnQueued = true;
      queueMicrotask(() => this.#turn());
    }
    try {
      return super.request(word, ...given);
    } finally {
      this.#rethrow();
    }
  }

  serve(message) {
    // A key that is an object would pass for one key when it is checked, and another when it is used.
    const [, key] = message.values;
    if (["get", "set"].includes(message.word) && Object(key) === key) this.lost();
    super.serve(message);
  }

  sending(value) {
    if (typeof value === "function") this.#watch.passed(value);
    if (value instanceof Error && value.code === "ERR_ASSERTION") this.#failure ??= { error: value };
  }

  lost() {
    writeSync(2, "error: the answer's process ended before the tests did\n");
    exit(1);
  }

  #rethrow() {
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure.error;
  }

  /** Lets the completion's event loop run, and again every millisecond while it has work waiting. */
  #turn() {
    this.#isTurnQueued = false;
    if (!this.request("turn")) return;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.#turn();
    }, 1);
  }
}

module.exports = { Completion };

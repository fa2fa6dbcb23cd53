// One end of the socket between the tests' process and the completion's.
//
// Only one of the two runs at a time. It sends a request, and serves the other's requests until its
// own is served, so calls nest as they would on one stack.
"use strict";

const { readSync, writeSync } = require("node:fs");
const { Values, define } = require("./values.cjs");
const { stringify, parse } = JSON;

/** The reply to `get` for a property that the asker is to take from its own builtins. */
const BUILTIN = Symbol.for("temper.builtin");

class Peer {
  /** Whether the other process may see the prototypes of our objects. */
  sharesPrototypes = false;
  /** What the other process may ask for, beside the operations on handles. */
  services = new Map([["settle", (promise, outcome, value) => this.#settlers.get(promise)[outcome ? 0 : 1](value)]]);
  /** What it may do with an object of ours, which is the first argument. */
  operations = new Map([
    ["apply", (target, self, ...given) => Reflect.apply(target, self, given)],
    ["construct", (target, prototype, ...given) => construct(target, prototype, given)],
    ["get", Reflect.get],
    ["set", (target, key, value) => Reflect.set(target, key, value)],
    ["has", Reflect.has],
    ["delete", Reflect.deleteProperty],
    ["keys", Reflect.ownKeys],
    ["enumerable", (target, key) => Reflect.getOwnPropertyDescriptor(target, key)?.enumerable],
    ["prototype", () => null],
  ]);

  #fd;
  #values;
  #buffer = Buffer.allocUnsafe(1 << 16);
  #settlers = new Map();
  /** What each handle has given as its primitive value, since the last call. */
  #primitives = new Map();

  /** A subclass has `lost`, which ends the process. @param {number} fd @param {number} firstId */
  constructor(fd, firstId) {
    this.#fd = fd;
    this.#values = new Values(firstId, this);
  }

  /** Gives what the other process returns, or throws what it throws. @param {string} word */
  request(word, ...given) {
    if (word !== "get") this.#primitives.clear();
    this.send(word, given);
    for (;;) {
      const message = this.receive();
      if (message.word === "returned") return message.values[0];
      if (message.word === "threw") throw message.values[0];
      this.serve(message);
    }
  }

  /** The reply carries the request's copies back, with whatever was done to them. */
  serve({ word, values, copies }) {
    const operation = this.#values.isShared(values[0]) ? this.operations.get(word) : undefined;
    const work = operation ?? this.services.get(word) ?? this.lost();
    let reply;
    try {
      reply = ["returned", work(...values)];
    } catch (error) {
      reply = ["threw", error];
    }
    this.send(reply[0], [reply[1], ...copies]);
  }

  /** @param {string} word @param {unknown[]} values */
  send(word, values) {
    let rest = Buffer.from(`${stringify([word, this.#values.encode(values)])}\n`);
    try {
      while (rest.length) rest = rest.subarray(writeSync(this.#fd, rest));
    } catch {
      this.lost();
    }
  }

  /** @returns {{word: string, values: unknown[], copies: object[]}} */
  receive() {
    try {
      const [word, encoded] = parse(this.#readLine());
      const [values, copies] = this.#values.decode(encoded);
      return { word, values, copies };
    } catch {
      // If this were thrown, a test that expects an error would pass.
      return this.lost();
    }
  }

  /** Is told of each object of ours when it is first sent. */
  sending(_value) {}

  /** Has the other process's copy of `promise` settle when it does. */
  forward(promise) {
    const settle = (outcome) => (value) => void this.request("settle", promise, outcome, value);
    promise.then(settle(true), settle(false));
  }

  /** A copy of the other process's promise. */
  promise() {
    let settlers;
    const promise = new Promise((...given) => (settlers = given));
    this.#settlers.set(promise, settlers);
    return promise;
  }

  /** Stands for an object of the other process. @param {boolean} isFunction */
  handle(isFunction) {
    // A bound function has no fixed properties that a proxy would have to agree with.
    const blank = isFunction ? function () {}.bind() : {};
    const handle = new Proxy(blank, {
      apply: (_, self, given) => this.request("apply", handle, self, ...given),
      construct: (_, given, Class) => this.request("construct", handle, Class === handle ? null : Class.prototype, ...given),
      get: (_, key, receiver) => {
        if (key === Symbol.toPrimitive) return (hint) => this.#primitive(receiver, handle, hint);
        const value = key === Symbol.hasInstance ? BUILTIN : this.request("get", handle, key, receiver);
        return value === BUILTIN ? blank[key] : value;
      },
      set: (_, key, value, receiver) => {
        if (receiver === handle) return this.request("set", handle, key, value);
        define(receiver, key, value);
        return true;
      },
      has: (_, key) => this.request("has", handle, key),
      deleteProperty: (_, key) => this.request("delete", handle, key),
      ownKeys: () => this.request("keys", handle),
      getOwnPropertyDescriptor: (_, key) => {
        const enumerable = this.request("enumerable", handle, key);
        return enumerable === undefined ? undefined : { enumerable, configurable: true, get: () => handle[key] };
      },
      getPrototypeOf: () => {
        const found = this.request("prototype", handle);
        return typeof found === "function" ? found.prototype : (found ?? Object.getPrototypeOf(blank));
      },
    });
    return handle;
  }

  /** A value that changed between two comparisons could be both above and below any number. */
  #primitive(receiver, handle, hint) {
    const known = this.#primitives.get(receiver) ?? new Map();
    if (!known.has(hint)) {
      const own = this.request("get", handle, Symbol.toPrimitive, receiver);
      const order = hint === "string" ? ["toString", "valueOf"] : ["valueOf", "toString"];
      const first = typeof own === "function" ? own.call(receiver, hint) : receiver[order[0]]();
      known.set(hint, Object(first) === first ? receiver[order[1]]() : first);
    }
    this.#primitives.set(receiver, known);
    return known.get(hint);
  }

  /** Turns are taken, so nothing follows the line. */
  #readLine() {
    const chunks = [];
    for (;;) {
      const size = readSync(this.#fd, this.#buffer);
      if (size === 0) this.lost();
      const chunk = this.#buffer.subarray(0, size);
      if (chunk[size - 1] === 10) return `${chunks.length ? Buffer.concat([...chunks, chunk]) : chunk}`;
      chunks.push(Buffer.from(chunk));
    }
  }
}

/** With a `prototype`, the instance is of a subclass in the other process. */
function construct(Class, prototype, given) {
  return Reflect.construct(Class, given, prototype ? Object.assign(function () {}, { prototype }) : Class);
}

module.exports = { BUILTIN, Peer };

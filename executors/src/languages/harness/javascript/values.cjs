// Values on their way between the tests' process and the completion's.
//
// Data is copied. An object keeps its id, so a copy that is sent again is updated in place, and one
// that comes back is the original. Functions and instances of classes stay where they are, and the
// other process gets a handle. What is decoded may be hostile.
"use strict";

const { types } = require("node:util");
const v8 = require("node:v8");

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError, Error];
const CLASSES = [Object, Array, Map, Set, Date, RegExp, Promise, Number, String, Boolean, ...ERRORS];
const symbols = Object.getOwnPropertyNames(Symbol).filter((name) => typeof Symbol[name] === "symbol");
/** Each process has its own of these. Nothing that evaluates source is among them. */
const NAMED = new Map([...CLASSES.map((each) => [each.name, each]), ...symbols.map((name) => [name, Symbol[name]])]);
const NAMES = new Map([...NAMED].map(([name, value]) => [value, name]));
const CONTAINERS = new Map([[Array.prototype, "array"], [Map.prototype, "map"], [Set.prototype, "set"]]);
const EMPTY = new Map([
  ["array", () => []],
  ["map", () => new Map()],
  ["set", () => new Set()],
  ["object", () => ({})],
  ["bare", () => Object.create(null)],
]);
/** Longer arrays are not searched for properties beside their items. */
const SEARCHED_LENGTH = 10_000;

/** @param {object | symbol} value @returns {string} */
function kindOf(value) {
  if (typeof value !== "object") return typeof value;
  if (types.isProxy(value)) return "instance";
  if (types.isPromise(value)) return "promise";
  if (types.isNativeError(value)) return "error";
  const cloned = [types.isDate, types.isRegExp, types.isBoxedPrimitive, types.isArrayBuffer, ArrayBuffer.isView];
  if (cloned.some((is) => is(value))) return "clone";
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) return CONTAINERS.get(prototype) ?? "instance";
  const isData = (key) => {
    const property = Object.getOwnPropertyDescriptor(value, key);
    return "value" in property && typeof property.value !== "function";
  };
  if (!Reflect.ownKeys(value).every(isData)) return "instance";
  return prototype ? "object" : "bare";
}

/** Plain assignment would run a setter, such as that of `__proto__`. */
function define(object, key, value, enumerable = true) {
  Reflect.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
}

class Values {
  /** By value and by id: `{id, value, kind, isOurs}`. */
  #entries = new Map();
  #ids = new Map();
  #nextId;
  #peer;

  /** The two processes start at 0 and 1, so that their ids differ. */
  constructor(firstId, peer) {
    this.#nextId = firstId;
    this.#peer = peer;
  }

  /** Whether the other process holds a handle to `value`. @returns {boolean} */
  isShared(value) {
    const entry = this.#entries.get(value);
    return entry?.isOurs === true && ["function", "instance"].includes(entry.kind);
  }

  /** The values as JSON holds them, and a list of the objects in them. @param {unknown[]} values */
  encode(values) {
    const reached = new Set();
    const encode = (value) => {
      if (value === null || typeof value === "string" || typeof value === "boolean") return value;
      if (value === undefined) return ["undefined"];
      if (Object.is(value, -0)) return ["number", "-0"];
      if (typeof value === "number") return Number.isFinite(value) ? value : ["number", `${value}`];
      if (typeof value === "bigint") return ["bigint", `${value}`];
      if (NAMES.has(value)) return ["named", NAMES.get(value)];
      if (typeof value === "symbol" && Symbol.keyFor(value) !== undefined) return ["registered", value.description];
      const entry = this.#entries.get(value) ?? this.#adopt(value);
      reached.add(entry);
      return ["id", entry.id];
    };
    const encoded = values.map(encode);
    const objects = [];
    // The set grows meanwhile, so a long chain takes no stack.
    for (const entry of reached) objects.push([entry.id, entry.kind, this.#contents(entry, encode)]);
    return [encoded, objects];
  }

  /** The values, and the copies that the message has made or updated. */
  decode([encoded, objects]) {
    const decode = (data) => {
      if (typeof data !== "object" || data === null) return data;
      const [tag, detail] = data;
      if (tag === "id") return this.#ids.get(detail).value;
      if (tag === "number") return Number(detail);
      if (tag === "bigint") return BigInt(detail);
      if (tag === "registered") return Symbol.for(detail);
      return tag === "named" ? NAMED.get(detail) : undefined;
    };
    const fresh = new Set();
    for (const [id, kind, contents] of objects) {
      if (!this.#ids.has(id)) fresh.add(this.#add(id, this.#create(kind, contents), kind, false));
    }
    const copies = [];
    for (const [id, , contents] of objects) {
      const entry = this.#ids.get(id);
      if (entry.kind === "error" && fresh.has(entry)) this.#fillError(entry.value, contents, decode);
      if (entry.kind !== "clone" && !EMPTY.has(entry.kind)) continue;
      this.#fill(entry, contents, decode);
      if (fresh.has(entry) && contents.frozen) Object.freeze(entry.value);
      copies.push(entry.value);
    }
    return [encoded.map(decode), copies];
  }

  #add(id, value, kind, isOurs) {
    const entry = { id, value, kind, isOurs };
    this.#entries.set(value, entry);
    this.#ids.set(id, entry);
    return entry;
  }

  #adopt(value) {
    const entry = this.#add((this.#nextId += 2), value, kindOf(value), true);
    if (entry.kind === "promise") this.#peer.forward(value);
    this.#peer.sending(value);
    return entry;
  }

  #contents({ value, kind }, encode) {
    const fields = (keys) => keys.map((key) => [key, encode(value[key])]);
    if (kind === "symbol") return value.description;
    if (kind === "clone") return v8.serialize(value).toString("base64");
    if (kind === "map") return { items: Array.from(value, (pair) => pair.map(encode)) };
    if (kind === "set") return { items: Array.from(value, encode) };
    if (kind === "error") {
      const Base = ERRORS.find((each) => value instanceof each) ?? Error;
      const isDerived = this.#peer.sharesPrototypes && Object.getPrototypeOf(value) !== Base.prototype;
      return {
        base: Base.name,
        prototype: isDerived ? encode(Object.getPrototypeOf(value)) : null,
        hidden: fields(["name", "message", ...("cause" in value ? ["cause"] : [])]),
        fields: fields(Object.keys(value)),
      };
    }
    if (!EMPTY.has(kind)) return null;
    const frozen = Object.isFrozen(value);
    if (kind !== "array") return { frozen, fields: fields(Object.keys(value)) };
    const items = Array.from(value, (item, index) => (index in value ? encode(item) : ["hole"]));
    const keys = value.length > SEARCHED_LENGTH ? [] : Object.keys(value);
    return { frozen, items, fields: fields(keys.slice(keys.findLastIndex((key) => /^\d+$/.test(key)) + 1)) };
  }

  #create(kind, contents) {
    if (kind === "symbol") return Symbol(contents ?? undefined);
    if (kind === "clone") return v8.deserialize(Buffer.from(contents, "base64"));
    if (kind === "error") return new (ERRORS.find((each) => each.name === contents.base) ?? Error)();
    if (kind === "promise") return this.#peer.promise();
    return EMPTY.has(kind) ? EMPTY.get(kind)() : this.#peer.handle(kind === "function");
  }

  #fillError(error, { prototype, hidden, fields }, decode) {
    for (const [key, data] of hidden) define(error, key, decode(data), false);
    for (const [key, data] of fields) define(error, key, decode(data));
    if (prototype) Object.setPrototypeOf(error, decode(prototype));
  }

  #fill({ value, kind }, contents, decode) {
    if (kind === "clone") {
      if (types.isDate(value)) value.setTime(this.#create(kind, contents));
      if (types.isTypedArray(value)) value.set(this.#create(kind, contents));
    } else if (kind === "map") {
      value.clear();
      for (const [key, item] of contents.items) value.set(decode(key), decode(item));
    } else if (kind === "set") {
      value.clear();
      for (const item of contents.items) value.add(decode(item));
    } else if (!Object.isFrozen(value)) {
      if (kind === "array") {
        value.length = 0;
        for (const item of contents.items) item?.[0] === "hole" ? value.length++ : value.push(decode(item));
      } else {
        for (const key of Object.keys(value)) Reflect.deleteProperty(value, key);
      }
      for (const [key, data] of contents.fields) define(value, key, decode(data));
    }
  }
}

module.exports = { CLASSES, Values, define };

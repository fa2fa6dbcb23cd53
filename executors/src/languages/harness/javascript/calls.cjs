// Loads the completion, and calls its function.
//
// Stdin is a request on a line, and a list of argument lists after it. All that the harness needs
// is taken before the completion is loaded.
"use strict";

const load = require("./load.cjs");
const { describe, end, exit, takeInput, tell } = require("./report.cjs");
const { stringify, parse } = JSON;

class NotPlain extends Error {}

/** Integers that a number cannot hold become BigInts. @param {string} text */
function decode(text) {
  const mark = "\0integer ";
  const marked = text.replace(/"(?:[^"\\]+|\\.)*"|-?\d[\d.eE+-]*/g, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(+token) ? stringify(mark + token) : token,
  );
  const revive = (_, value) => (value?.startsWith?.(mark) ? BigInt(value.slice(mark.length)) : value);
  return marked === text ? parse(text) : parse(marked, revive);
}

/** @param {unknown} value @param {number} depth @returns {string} */
function encode(value, depth) {
  if (depth > 200) throw new NotPlain("a value nested too deeply");
  if (value === undefined || value === null) return "null";
  if (typeof value === "string") return stringify(value);
  // Past 2^53, a number is written with zeros in place of its last digits.
  if (Number.isInteger(value)) return String(BigInt(value));
  if (["number", "bigint", "boolean"].includes(typeof value)) return String(value);
  if (Array.isArray(value) || ArrayBuffer.isView(value)) {
    return `[${Array.from(value, (item) => encode(item, depth + 1)).join(", ")}]`;
  }
  if (value instanceof Map || [Object.prototype, null].includes(Object.getPrototypeOf(value))) {
    const entries = value instanceof Map ? [...value] : Object.entries(value);
    const entry = ([key, item]) => `${stringify(String(key))}: ${encode(item, depth + 1)}`;
    return `{${entries.map(entry).join(", ")}}`;
  }
  throw new NotPlain(`an object of type ${value.constructor?.name}`);
}

/** @param {{file: string, name: string, owner: ?string}} request @param {unknown[][]} cases */
async function runCalls({ file, name, owner }, cases) {
  let call;
  try {
    const { find } = await load(file);
    const Owner = owner && find(owner);
    if (Owner) call = (...given) => (Owner[name] ? Owner : new Owner())[name](...given);
    else call = find(name);
    if (typeof call !== "function") throw new ReferenceError(`${name} is not defined`);
  } catch (error) {
    end(`unloaded ${describe(error)}`);
  }
  for (const given of cases) {
    try {
      tell(`value ${encode(await call(...given), 0)}`);
    } catch (error) {
      tell(error instanceof NotPlain ? `object ${error.message}` : `raised ${describe(error)}`);
    }
  }
  exit(0);
}

{
  const input = takeInput();
  const [line] = input.split("\n", 1);
  runCalls(parse(line), decode(input.slice(line.length)));
}

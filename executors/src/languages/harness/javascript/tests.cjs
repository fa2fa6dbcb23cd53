// The tests' process. The completion runs in another, which can read neither the tests nor the secret.
//
// Stdin is a request, or else a list of tests to be parsed. The completion can write in the working
// folder, so nothing is loaded from there once it has started.
"use strict";

const assert = require("node:assert");
const { createRequire, isBuiltin } = require("node:module");
const { compileFunction } = require("node:vm");
const { Completion } = require("./client.cjs");
const { describe, end, takeInput, tell } = require("./report.cjs");
const { Runner, failureLine } = require("./runner.cjs");
const { TESTS_FILE, Watch } = require("./watch.cjs");

const IMPORT = /^import\s+([^'";]+?)\s+from\s+(['"].+?['"])/gm;
const REQUIRE = /^\s*(?:const|let|var)\s+([\w$]+)\s*=\s*require\(['"]([^.'"][^'"]*)['"]\)\s*;?\s*$/gm;

/** An `import` statement as calls of `require`, on as many lines. */
function asRequire(_, clause, path) {
  const [, first, rest] = clause.match(/^([\w$]*)\s*,?([^]*)/);
  const named = rest.replace(/\*\s*as\b/, "").replace(/\sas\s/g, ": ");
  const whole = first && `const ${first} = (found => found.default ?? found)(require(${path}));`;
  return named.trim() ? `${whole} const ${named} = require(${path})` : whole;
}

/** In a function of their own, the tests' variables come before the completion's. @param {string} tests */
function compile(tests) {
  const body = `with (temperScope) return (async () => {${tests.replace(IMPORT, asRequire)}\n})()`;
  return compileFunction(body, ["temperScope"], { filename: TESTS_FILE });
}

/** Prints the index and the error of the first that is broken. @param {string[]} sources */
function checkSyntax(sources) {
  for (const [index, tests] of sources.entries()) {
    try {
      compile(tests);
    } catch (error) {
      return console.log(index, describe(error));
    }
  }
}

/** Calls of the test functions that the tests only define. */
function missingCalls({ functions, name: entryPoint }, watch) {
  const call = ({ name, source, hasParameters }) => {
    if (hasParameters) return name === "check" && entryPoint && name !== entryPoint ? `await check(${entryPoint});` : "";
    return /^test/i.test(name) || watch.asserts(source) ? `await ${name}();` : "";
  };
  return functions.filter(({ isUsed }) => !isUsed).map(call).join("");
}

/** The tests' free names. Builtins are the real ones, unless the task is to write one. */
function scope({ name: entryPoint, packages }, completion) {
  const find = (name) => completion.request("find", name);
  const fromPackages = packages && createRequire(`${packages}/index.js`);
  const load = (name) => {
    if (name.startsWith(".")) return exportsOf(completion, find);
    if (isBuiltin(name)) return require(name);
    if (!fromPackages) throw new Error(`Cannot find module '${name}'`);
    return fromPackages(name);
  };
  const main = { exports: {} };
  const names = new Map(Object.entries({ assert, require: Object.assign(load, { main }), module: main, exports: main.exports }));
  names.delete(entryPoint);
  const has = (_, name) => {
    if (names.has(name)) return true;
    if (name in globalThis && name !== entryPoint) return false;
    const value = find(name);
    if (typeof value === "function") names.set(name, value);
    return value !== undefined;
  };
  const get = (_, name) => {
    if (typeof name !== "string") return undefined;
    return names.has(name) ? names.get(name) : find(name);
  };
  return new Proxy({}, { has, get, set: (_, name, value) => names.set(name, value) });
}

/** What `require("./solution")` gives. The completion need not have exported its names. */
function exportsOf(completion, find) {
  const exported = completion.request("exports");
  const get = (_, name) => exported[name] ?? (typeof name === "string" ? find(name) : undefined);
  return new Proxy(typeof exported === "function" ? exported : {}, { get });
}

function fail(error) {
  end(failureLine(error));
}

async function runTests(request) {
  const watch = new Watch(request.functions);
  const run = compile(`${request.tests}\n;${missingCalls(request, watch)}`);
  const runner = new Runner();
  // The real one only prints.
  console.assert = (holds) => {
    if (!holds) end(`failed console.assert at line ${new Error().stack.match(/tests\.js:(\d+)/)?.[1]}`);
  };
  // Node would start its debugger.
  process.on("SIGUSR1", () => {});
  // `node:test` has a handler of its own, which finds the test that is at fault.
  process.on("uncaughtException", (error) => process.listenerCount("uncaughtException") > 1 || fail(error));
  process.on("exit", (code) => runner.report(request.secret, code, watch));

  const completion = new Completion(watch, () => tell(`busy ${request.secret}`));
  const modules = Array.from(request.tests.matchAll(REQUIRE), ([, name, module]) => [name, module]);
  await completion.request("load", request.file, modules, (...given) => void console.log(...given));
  runner.hasStarted = true;
  await run(scope(request, completion));
  runner.hasDeclaredAll = true;
}

const request = JSON.parse(takeInput());
if (Array.isArray(request)) checkSyntax(request);
else runTests(request).catch(fail);

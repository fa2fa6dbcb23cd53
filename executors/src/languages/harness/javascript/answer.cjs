// The completion's process. It serves the tests on descriptor 3, and knows nothing of them.
"use strict";

const load = require("./load.cjs");
const { Peer } = require("./peer.cjs");
const { CLASSES } = require("./values.cjs");

class Tests extends Peer {
  sharesPrototypes = true;

  lost() {
    process.reallyExit(0);
  }
}

const tests = new Tests(3, 1);
const later = setImmediate;
let completion;

tests.operations.set("prototype", (target) => {
  const prototype = Object.getPrototypeOf(target);
  if (typeof target === "function") return null;
  return CLASSES.find((each) => each.prototype === prototype) ?? prototype;
});
tests.services.set("find", (name) => completion.find(name));
tests.services.set("exports", () => completion.exported);
tests.services.set("load", async (file, modules, log) => {
  // In one file, the completion could use what the tests have required.
  for (const [name, module] of modules) {
    const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
    if (!(name in globalThis)) Object.defineProperty(globalThis, name, { get: () => require(module), set, configurable: true });
  }
  console.log = log;
  completion = await load(file);
});

/** Timers and promises run only in a `turn`, whose reply says whether more are waiting. */
function serve() {
  let message;
  while ((message = tests.receive()).word !== "turn") tests.serve(message);
  later(() => {
    const isBusy = process.getActiveResourcesInfo().some((kind) => kind !== "PipeWrap");
    tests.send("returned", [isBusy]);
    serve();
  });
}

serve();

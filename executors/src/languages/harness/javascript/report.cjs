// The harness's input, and the lines in which it reports to the judge.
"use strict";

const { closeSync, openSync, readFileSync, writeSync } = require("node:fs");
const exit = process.reallyExit.bind(process);

/** Reads stdin, so that the completion cannot read it again. @returns {string} */
function takeInput() {
  const input = readFileSync(0, "utf8");
  closeSync(0);
  openSync("empty", "w+");
  return input;
}

/** @param {string} line */
function tell(line) {
  let rest = Buffer.from(`\n\x1e${line.replaceAll("\n", " ")}\n`);
  while (rest.length) {
    try {
      rest = rest.subarray(writeSync(1, rest));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
    }
  }
}

/** @param {string} line */
function end(line) {
  tell(line);
  exit(0);
}

/** @param {unknown} error @returns {string} */
function describe(error) {
  return error instanceof Error ? `${error.name}: ${error.message}` : `${typeof error} was thrown`;
}

module.exports = { describe, end, exit, takeInput, tell };

// Loads the completion, and finds its top-level names.
"use strict";

/** @param {unknown} exported @returns {(name: string) => unknown} */
function finder(exported) {
  const find = globalThis.temperFind;
  return (name) => {
    try {
      return find(name);
    } catch {
      return Object.hasOwn(Object(exported), name) ? exported[name] : undefined;
    }
  };
}

/** @param {string} file @returns {Promise<{exported: unknown, find: (name: string) => unknown}>} */
module.exports = async function load(file) {
  const exported = file.endsWith(".mjs") ? await import(`./${file}`) : require(`./${file}`);
  return { exported, find: finder(exported) };
};

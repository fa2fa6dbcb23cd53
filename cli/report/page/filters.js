// The group browser's filters. They stand in the page's address, so that a reload or a link keeps them.

/** @typedef {(index: GroupIndex, i: number) => boolean} GroupTest */

const FILTERS = ["run", "task", "step", "kind", "failure"];

/** @type {[value: string, name: string, holds: GroupTest][]} */
const KINDS = [
  ["", "Any", () => true],
  ["mixed", "Mixed: rewards differ", (index, i) => !index.zero_variance[i]],
  ["equal", "Zero variance: rewards are equal", (index, i) => index.zero_variance[i]],
  ["all", "All passed", (index, i) => index.passed[i] === index.size[i]],
  ["some", "Some passed, some failed", ({ passed, size }, i) => 0 < passed[i] && passed[i] < size[i]],
  ["none", "None passed", (index, i) => index.passed[i] === 0],
];

class Filters {
  /** @type {(runs: Run[], onChange: () => void) => void} */
  constructor(runs, onChange) {
    this.runs = runs;
    const option = ([value, name]) => html("option", { value }, name);
    const failures = commonestFailures(runs);
    const statuses = failures.map(({ status }) => status);
    const names = [...new Set([...statuses, ...failures.map(failureName)])];
    fill(byId("filter-run"), {}, runs.map((run, i) => option([i || "", run.name])));
    fill(byId("filter-kind"), {}, KINDS.map(option));
    fill(byId("filter-failure"), {}, [["", "Any"], ...names.map((name) => [name, name])].map(option));
    this.restore();
    byId("filters").addEventListener("input", () => {
      onChange();
      history.replaceState(null, "", `?${this.query}${location.hash}`);
    });
    addEventListener("popstate", () => {
      const before = this.query;
      this.restore();
      if (this.query !== before) onChange();
    });
  }

  /** @returns {Run} */
  get run() {
    return this.runs[byId("filter-run").selectedIndex];
  }

  /** @returns {string} */
  get query() {
    const values = FILTERS.map((name) => [name, byId(`filter-${name}`).value]);
    return String(new URLSearchParams(values.filter(([, value]) => value !== "")));
  }

  restore() {
    const query = new URLSearchParams(location.search);
    for (const name of FILTERS) {
      const field = byId(`filter-${name}`);
      field.value = query.get(name) ?? "";
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
  }

  /** @returns {number[]} The rows of the run's index that pass. */
  matches() {
    const { groups: index, failures } = this.run;
    const task = byId("filter-task").value.trim().toLowerCase();
    const step = byId("filter-step").valueAsNumber;
    const [, , holds] = KINDS[byId("filter-kind").selectedIndex];
    const failure = byId("filter-failure").value;
    const wanted = failures.map((kind) => [kind.status, failureName(kind)].includes(failure));
    return [...index.step.keys()].filter((i) =>
      holds(index, i) &&
      (Number.isNaN(step) || index.step[i] === step) &&
      (failure === "" || index.failures[i].some((kind) => wanted[kind])) &&
      index.task[i].toLowerCase().includes(task));
  }
}

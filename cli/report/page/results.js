// The held-out results: each arm before and after training, and against the baseline.

/**
 * `change` is from before training, and `difference` from the baseline.
 * @typedef {{
 *   arm: string, metric: string, seeds: number[], step: number, tasks: number,
 *   before: ?number, after: ?number, by_seed: number[], greedy: Pair, reward: Pair,
 *   change: ?number, change_interval: ?Interval, difference: ?number, interval: ?Interval
 * }} ComparisonRow
 */
/** @typedef {[before: ?number, after: ?number]} Pair */
/** @typedef {[number, number]} Interval */

/** @type {(report: Report) => void} */
function showComparison({ arms, comparison }) {
  const section = byId("comparison");
  if (!comparison) return section.append(empty("There are no held-out results."));
  const { conclusion, caption, rows } = comparison;
  const range = extent([0, ...rows.flatMap((row) => [row.difference ?? 0, ...row.interval ?? []])]);
  const label = (row) => armLabel(arms, arms.findIndex(({ name }) => name === row.arm));
  const known = (pair) => pair.some((value) => value !== null);
  const moved = (pair) => (known(pair) ? pair.map(fixed).join(" → ") : null);
  const estimate = (value, interval) => (value === null ? null :
    [signed(value), interval && muted(interval.map(signed).join(" to "))]);
  const bySeed = ({ seeds, by_seed }) =>
    by_seed.map((value, i) => html("div", {}, `seed ${seeds[i]}: ${fixed(value)}`));
  // A column is left out if no row has anything for it.
  const columns = [
    [["Arm"], label],
    [["Before", "number"], (row) => fixed(row.before)],
    [["After", "number"], (row) =>
      (row.after === null ? "Not evaluated yet" : html("b", {}, fixed(row.after)))],
    [["Change", "number"], (row) => estimate(row.change, row.change_interval)],
    [["Difference", "number"], (row) => estimate(row.difference, row.interval)],
    [["", "graphic"], (row) => intervalGraphic(row, range)],
    [["Greedy", "number"], (row) => moved(row.greedy)],
    [["Reward", "number"], (row) => (row.metric === "reward" ? null : moved(row.reward))],
    [["Tasks", "number"], (row) => integer(row.tasks)],
    [["Step", "number"], (row) => integer(row.step)],
    [["By seed"], (row) => (row.after === null ? null : bySeed(row))],
  ].filter(([, cell]) => rows.some((row) => cell(row) !== null));
  const cells = rows.map((row) => columns.map(([, cell]) => cell(row)));
  section.append(
    html("p", { id: "conclusion" }, conclusion),
    table("Held-out results", columns.map(([heading]) => heading), cells),
    muted(caption));
}

/**
 * A difference and its interval against a mark at zero, coloured if the interval clears the mark.
 * @type {(row: ComparisonRow, range: [number, number]) => Child}
 */
function intervalGraphic({ difference, interval }, [least, most]) {
  if (difference === null) return null;
  const x = (value) => `${most > least ? (100 * (value - least)) / (most - least) : 50}%`;
  const [low, high] = interval ?? [0, 0];
  const tone = low > 0 ? "good" : high < 0 ? "bad" : "muted";
  const span = { x1: x(low), x2: x(high), y1: 10, y2: 10, "stroke-width": 2 };
  return svg("svg", { class: tone, width: "100%", height: 20, "aria-hidden": true },
    svg("line", { x1: x(0), x2: x(0), y1: -4, y2: 24, stroke: "#888", "stroke-dasharray": 2 }),
    svg("line", { ...span, stroke: "currentColor" }),
    svg("circle", { cx: x(difference), cy: 10, r: 4, fill: "currentColor" }));
}

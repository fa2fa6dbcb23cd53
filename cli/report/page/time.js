// Where the time went: in each arm's runs, and in single steps.

/**
 * Each list of seconds follows the report's `phases`. `steps` has the slowest, and those with groups.
 * @typedef {{total: number[], slowest: number[], steps: Record<number, number[]>}} Timings
 */

const SLOWEST_SHOWN = 5;

/** @type {(report: Report) => void} */
function showPhases({ arms, runs, phases }) {
  const section = byId("phases");
  const timings = arms.map(({ runs: members }, arm) => {
    const mean = (pick) => sum(members.map((run) => pick(runs[run]))) / members.length;
    const seconds = phases.map((_, i) => mean((run) => run.seconds.total[i]));
    return { arm, seconds, steps: mean((run) => run.steps) };
  }).filter(({ seconds }) => sum(seconds) > 0);
  if (timings.length === 0) return section.append(empty("No step has been timed yet."));

  const longest = Math.max(...timings.map(({ seconds }) => sum(seconds)));
  const rows = timings.map(({ arm, seconds, steps }) => {
    const total = sum(seconds);
    const heading = [armLabel(arms, arm), muted(`${duration(total)}, ${duration(total / steps)} a step`)];
    return phaseRow(heading, phaseView(phases, seconds, total / longest));
  });
  if (runs.length > arms.length) section.append(muted("The mean over each arm's runs."));
  section.append(
    html("div", { class: "card scroll" }, rows),
    disclosure({ id: "slowest" }, "The slowest steps", () => slowestSteps(runs, phases)));
}

/** @type {(runs: Run[], phases: string[]) => HTMLElement} */
function slowestSteps(runs, phases) {
  const steps = runs.flatMap(({ name, seconds }) =>
    seconds.slowest.map((step) => ({ name, step, seconds: seconds.steps[step] })));
  steps.sort((a, b) => sum(b.seconds) - sum(a.seconds));
  const rows = steps.slice(0, SLOWEST_SHOWN).map(({ name, step, seconds }) => phaseRow(
    [`Step ${integer(step)} of ${name}`, muted(duration(sum(seconds)))],
    phaseView(phases, seconds, sum(seconds) / sum(steps[0].seconds))));
  return html("div", { class: "card scroll" }, rows);
}

/** @type {(heading: Child, view: Child) => HTMLElement} */
const phaseRow = (heading, view) => html("div", { class: "phase" }, html("div", {}, heading), view);

/**
 * A bar that takes `length` of the available width, with its figures.
 * @type {(phases: string[], seconds: number[], length?: number) => HTMLElement}
 */
function phaseView(phases, seconds, length = 1) {
  const parts = seconds.map((value, i) => {
    const title = `${phases[i]} ${duration(value)} (${percent(value, sum(seconds))})`;
    return { colour: COLOURS.at(-1 - i), value, title };
  });
  const keys = parts.map((part) => colourKey(part.colour, part.title));
  return html("div", {}, stackedBar(parts, length), html("div", { class: "figures" }, keys));
}

// What sums up the runs: hints, the comparison, settings, time, verdicts and facts.

/**
 * An arm's held-out result. `difference` and `interval` are from the baseline.
 * @typedef {{
 *   arm: string, seeds: number[], step: number, before: ?number, after: number,
 *   by_seed: number[], difference: ?number, interval: ?[number, number]
 * }} ComparisonRow
 */

/** The statuses in the order in which they are shown. Any other follows them, in grey. */
const STATUS_COLOURS = new Map([
  ["ok", "#009e73"],
  ["wrong_answer", "#e69f00"],
  ["no_code", "#56b4e9"],
  ["compile_error", "#cc79a7"],
  ["runtime_error", "#d55e00"],
  ["timeout", "#0072b2"],
  ["memory_limit", "#7b52ab"],
  ["output_limit", "#d9cc38"],
  ["fault", "#882255"],
  ["untested", "#b4b9c1"],
]);

/** @type {(report: Report) => void} */
function showHeader({ version, arms, runs }) {
  const title = listed(arms.map((arm) => arm.name), 3);
  document.title = `${title} · Temper report`;
  byId("title").textContent = title;
  byId("summary").textContent = [
    counted(runs.length, "run") + (arms.length > 1 ? ` in ${counted(arms.length, "arm")}` : ""),
    counted(sum(runs.map((run) => run.steps)), "step"),
    counted(sum(runs.map((run) => run.episodes)), "episode"),
  ].join(" · ");
  byId("version").textContent = `Written by Temper ${version}`;
}

/** @type {(report: Report) => void} */
function showHints({ runs }) {
  const found = runs.flatMap((run) =>
    run.hints.map(({ title, text }) => [title, { text, name: run.name }]));
  const marked = (part, i) => (i % 2 ? html("code", {}, part) : part);
  const prose = (text) => html("p", {}, text.split(/`([^`]+)`/).map(marked));
  const where = (names) => {
    const text = names.length === runs.length ? "In every run" : `In ${listed(names, 6)}`;
    return runs.length > 1 && html("p", { class: "muted", title: names.join("\n") }, text);
  };
  const cards = [...collect(found)].map(([title, cases]) => {
    // A hint's text may quote its run's own figures.
    const texts = [...collect(cases.map(({ text, name }) => [text, name]))];
    const each = () => texts.map(([text, names]) => [where(names), prose(text)]);
    return html("div", { class: "card hint" },
      html("h3", {}, title),
      where(cases.map(({ name }) => name)),
      prose(texts[0][0]),
      texts.length > 1 &&
        disclosure({}, `As found in ${shorten(cases[0].name, 48)}; see all`, each));
  });
  byId("hints").append(
    cards.length > 0 ? html("div", { class: "grid" }, cards) : empty("Nothing stands out."));
}

/** @type {(report: Report) => void} */
function showComparison({ arms, comparison }) {
  const section = byId("comparison");
  if (!comparison) return section.append(empty("There are no held-out results to compare."));
  const { caption, rows } = comparison;
  const paired = rows.some((row) => row.difference !== null);
  const range = extent([0, ...rows.flatMap((row) => [row.difference ?? 0, ...row.interval ?? []])]);
  const columns = [
    ["Arm"], ["Before", "number"], ["After", "number"],
    ...(paired ? [["Difference", "number"], ["95% interval"], ["", "graphic"]] : []),
    ["Step", "number"], ["Seeds"], ["By seed"],
  ];
  const cells = (row) => {
    const arm = arms.findIndex(({ name }) => name === row.arm);
    const interval = row.interval?.map(signed).join(" to ") ?? MISSING;
    return [
      arm < 0 ? row.arm : armLabel(arms, arm), fixed(row.before), html("b", {}, fixed(row.after)),
      ...(paired ? [signed(row.difference), interval, intervalGraphic(row, range)] : []),
      integer(row.step), row.seeds.join(", "), row.by_seed.map(fixed).join(", "),
    ];
  };
  section.append(muted(caption), table("Held-out comparison", columns, rows.map(cells)));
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

/** @type {(report: Report) => void} */
function showDifferences({ arms, differences }) {
  if (differences.length === 0) return;
  const value = (text) => (text === null ? muted("unset") : html("code", {}, text));
  const columns = [["Arm"], ...differences.map(({ key }) => [key])];
  const rows = arms.map((_, arm) =>
    [armLabel(arms, arm), ...differences.map(({ values }) => value(values[arm]))]);
  byId("differences").append(table("Settings that differ", columns, rows));
  byId("differences").hidden = false;
}

/** @type {(report: Report) => void} */
function showPhases({ arms, runs }) {
  const section = byId("phases");
  const names = [...new Set(runs.flatMap((run) => run.seconds.map(([name]) => name)))];
  const colour = (name) => COLOURS.at(-1 - (names.indexOf(name) % COLOURS.length));
  const timings = arms.map(({ runs: members }, arm) => {
    const own = members.map((run) => runs[run]);
    const phases = [...collect(own.flatMap((run) => run.seconds))]
      .map(([name, seconds]) => ({ name, value: sum(seconds) / own.length }));
    const steps = sum(own.map((run) => run.steps)) / own.length;
    return { arm, phases, steps, total: sum(phases.map((phase) => phase.value)) };
  }).filter(({ total }) => total > 0);
  if (timings.length === 0) return section.append(empty("No step has been timed yet."));

  const longest = Math.max(...timings.map(({ total }) => total));
  const rows = timings.map(({ arm, phases, steps, total }) => {
    const parts = phases.map(({ name, value }) => {
      const title = `${name} ${duration(value)} (${percent(value, total)})`;
      return { colour: colour(name), value, title };
    });
    const pace = steps > 0 ? `, ${duration(total / steps)} a step` : "";
    const keys = parts.map((part) => colourKey(part.colour, part.title));
    return html("div", { class: "phase" },
      html("div", {}, armLabel(arms, arm), muted(duration(total) + pace)),
      html("div", {}, stackedBar(parts, total / longest), html("div", { class: "figures" }, keys)));
  });
  if (runs.length > arms.length) section.append(muted("The mean over each arm's runs."));
  section.append(html("div", { class: "card scroll" }, rows));
}

/** @type {(report: Report) => void} */
function showVerdicts({ arms, runs }) {
  const section = byId("verdicts");
  const tallies = arms.flatMap(({ runs: members }, arm) => {
    const verdicts = members.flatMap((run) => runs[run].verdicts);
    const languages = collect(verdicts.map(({ language, counts }) => [language, counts]));
    return [...languages].map(([language, lists]) =>
      ({ arm, language, counts: collect(lists.flat()) }));
  });
  if (tallies.length === 0) return section.append(empty("No completion has been judged yet."));

  const seen = new Set(tallies.flatMap(({ counts }) => [...counts.keys()]));
  const statuses = [...new Set([...STATUS_COLOURS.keys(), ...seen])].filter((s) => seen.has(s));
  const colour = (status) => STATUS_COLOURS.get(status) ?? "#80868f";
  const columns = [
    ["Arm"], ["Language"], ["Share", "graphic"], ["Completions", "number"],
    ...statuses.map((status) => [colourKey(colour(status), status), "number"]),
  ];
  const rows = tallies.map(({ arm, language, counts }) => {
    const values = statuses.map((status) => sum(counts.get(status) ?? []));
    const total = sum(values);
    const parts = statuses.map((status, i) => {
      const title = `${status} ${percent(values[i], total)}`;
      return { colour: colour(status), value: values[i], title };
    });
    return [armLabel(arms, arm), language, stackedBar(parts), ...[total, ...values].map(integer)];
  });
  if (runs.length > arms.length) section.append(muted("The sum over each arm's runs."));
  section.append(table("Verdicts by language", columns, rows));
}

/** @type {(report: Report) => void} */
function showRuns({ runs }) {
  fill(byId("runs"), {}, runs.map((run) => {
    const size = [`seed ${run.seed}`, counted(run.steps, "step"), counted(run.episodes, "episode")];
    const aside = html("span", { class: "muted" }, ` · ${size.join(" · ")}`);
    const fact = ([name, value]) => [html("dt", {}, name), html("dd", {}, value)];
    return disclosure({ class: "card run" }, [html("b", {}, run.name), aside], () => [
      html("dl", {}, run.facts.map(fact)),
      disclosure({}, "config.toml", () => html("pre", {}, run.config)),
    ]);
  }));
}

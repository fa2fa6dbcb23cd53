// What sums up the runs: hints, settings, verdicts and facts.

/** @typedef {{status: string, message: string, count: number}} Failure A kind of them. */

const FAILURES_SHOWN = 8;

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
    cards.length > 0 ? html("div", { class: "grid" }, cards) : empty("Nothing stands out in the last steps."));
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

/** @type {(failure: Failure) => string} */
const failureName = ({ status, message }) => (message ? `${status}: ${message}` : status);

/**
 * The kinds of failure in all these runs, from the commonest down.
 * @type {(runs: Run[]) => Failure[]}
 */
function commonestFailures(runs) {
  const kinds = collect(runs.flatMap((run) => run.failures).map((kind) => [failureName(kind), kind]));
  return [...kinds.values()]
    .map((same) => ({ ...same[0], count: sum(same.map(({ count }) => count)) }))
    .sort((a, b) => b.count - a.count);
}

/** @type {(report: Report) => void} */
function showFailures({ runs }) {
  const section = byId("failures");
  const failures = commonestFailures(runs);
  if (failures.length === 0) return section.append(empty("No completion has failed a test."));
  const total = sum(failures.map(({ count }) => count));
  const columns = [["Failure", "wide"], ["Completions", "number"], ["Share", "number"]];
  const rows = failures.slice(0, FAILURES_SHOWN).map((kind) =>
    [failureName(kind), integer(kind.count), percent(kind.count, total)]);
  section.append(
    muted(`Of ${counted(total, "failed completion")} in training. Names and values stand as “…”.`),
    table("The commonest failures", columns, rows));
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

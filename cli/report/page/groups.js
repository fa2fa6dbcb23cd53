// The group browser. The list is drawn from each run's index, a page at a time, and a group's
// text stays compressed in its chunk until the group is chosen.

/**
 * A run's groups, in columns. `chunk` and `at` say where a group's text is.
 * @typedef {{
 *   step: number[], task: string[], reward: (number | null)[], passed: number[], size: number[],
 *   zero_variance: boolean[], failures: number[][], chunk: number[], at: number[]
 * }} GroupIndex
 */
/** @typedef {{role: string, content: string}} Message */
/**
 * An excerpt: `cases` may hold fewer than `total`.
 * @typedef {{
 *   total: number, entry_point?: string, cases: {input: string, output: string}[], asserts?: string
 * }} Tests
 */
/**
 * @typedef {{
 *   messages: Message[], role: string, status: string, passed: ?number, total: ?number,
 *   language: ?string, detail: string, reward: ?number, advantage: ?number,
 *   scores: [string, number][], tokens: number, truncated: boolean
 * }} Completion
 */
/** @typedef {{prompt: Message[], tests: ?Tests, completions: Completion[]}} Group */

const PAGE_SIZE = 14;

class GroupBrowser {
  /** @param {Report} report */
  constructor({ runs, phases }) {
    this.phases = phases;
    this.filters = new Filters(runs, () => this.filter());
    /** @type {GroupIndex} */
    this.index = runs[0].groups;
    /** @type {number[]} The rows of the index that pass the filters. */
    this.matches = [];
    /** The chosen group's place in `matches`, which also decides the page. */
    this.place = 0;
    /** Counts the choices, so that a slow chunk cannot replace a later one. */
    this.choices = 0;
    /** @type {?{number: number, groups: Promise<Group[]>}} The chunk that was last read. */
    this.chunk = null;

    const turn = (id, target) => byId(id).addEventListener("click", () => {
      const page = Math.min(Math.max(target(), 0), this.lastPage);
      if (page !== this.page) this.choose(page * PAGE_SIZE);
    });
    turn("page-first", () => 0);
    turn("page-previous", () => this.page - 1);
    turn("page-next", () => this.page + 1);
    turn("page-last", () => this.lastPage);
    byId("group-list").addEventListener("keydown", (event) => {
      const { place, matches } = this;
      const moves = { ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: matches.length - 1 };
      if (!Object.hasOwn(moves, event.key)) return;
      event.preventDefault();
      if (moves[event.key] in matches) this.choose(moves[event.key], true);
    });
  }

  get page() {
    return Math.floor(this.place / PAGE_SIZE);
  }

  get lastPage() {
    return Math.max(Math.ceil(this.matches.length / PAGE_SIZE) - 1, 0);
  }

  /** Applies the filters, and chooses the first group that passes them. */
  filter() {
    const { groups: index, notes } = this.filters.run;
    this.index = index;
    this.matches = this.filters.matches();
    const all = counted(index.step.length, "group");
    const filtered = this.matches.length < index.step.length;
    replace(byId("group-count"), filtered && `${integer(this.matches.length)} of `, all);
    replace(byId("group-notes"), notes.map((note) => html("p", {}, note)));
    this.choose(0);
  }

  /** @type {(place: number, focus?: boolean) => void} */
  choose(place, focus = false) {
    this.place = place;
    const start = this.page * PAGE_SIZE;
    const buttons = this.matches.slice(start, start + PAGE_SIZE).map((row, offset) => {
      const chosen = start + offset === place;
      const task = this.index.task[row];
      const button = html("button", { "aria-current": chosen, tabindex: chosen ? 0 : -1 },
        html("span", { class: "clip", title: task }, task),
        html("span", { class: "clip muted" }, groupSummary(this.index, row)));
      button.addEventListener("click", () => this.choose(start + offset, true));
      return button;
    });
    replace(byId("group-list"), buttons);
    if (focus) buttons[place - start].focus();
    else byId("group-list").scrollTop = 0;
    byId("page-number").textContent = `${integer(this.page + 1)} of ${integer(this.lastPage + 1)}`;
    // A button that is really disabled would drop the keyboard's focus.
    const disable = (ids, off) => ids.forEach((id) => fill(byId(id), { "aria-disabled": off }, []));
    disable(["page-first", "page-previous"], this.page === 0);
    disable(["page-next", "page-last"], this.page === this.lastPage);
    this.showDetail();
  }

  async showDetail() {
    const pane = byId("group-detail");
    const choice = ++this.choices;
    pane.setAttribute("aria-busy", "true");
    const content = await this.detail().catch((error) => {
      console.error(error);
      return html("p", { class: "bad" }, `This group could not be read: ${error.message}`);
    });
    if (choice !== this.choices) return;
    replace(pane, content);
    pane.scrollTop = 0;
    pane.setAttribute("aria-busy", "false");
  }

  /** @returns {Promise<Child>} */
  async detail() {
    const { index } = this;
    const { seconds, weights } = this.filters.run;
    if (index.step.length === 0) return muted("This run has no groups to show.");
    if (this.matches.length === 0) return muted("No group matches the filters.");
    const row = this.matches[this.place];
    const number = index.chunk[row];
    if (this.chunk?.number !== number) this.chunk = { number, groups: readChunk(number) };
    const { prompt, tests, completions } = (await this.chunk.groups)[index.at[row]];
    const isPython = completions.some(({ language }) => language === "python");
    const values = isPython && tests?.entry_point ? asPython : (text) => text;
    const phases = seconds.steps[index.step[row]] ?? null;
    return [
      html("h3", {}, index.task[row]),
      muted(groupSummary(index, row)),
      phases && [html("h4", {}, `The step took ${duration(sum(phases))}`), phaseView(this.phases, phases)],
      html("h4", {}, "Prompt"),
      prompt.map(({ role, content }) => labelled(role, content)),
      html("h4", {}, "Tests"),
      tests ? testsView(tests, values) : muted("This task's tests are not in the report."),
      html("h4", {}, "Completions"),
      completions.map((_, i) => completionView(completions, i, new Map(weights), values)),
    ];
  }
}

/** @type {(number: number) => Promise<Group[]>} */
async function readChunk(number) {
  const element = () => byId(`chunk-${number}`);
  // This script runs before the chunks are parsed, and one is whole once something follows it.
  while (document.readyState === "loading" && !element()?.nextSibling) {
    await new Promise((resume) => setTimeout(resume, 10));
  }
  if (!element()) throw new Error("the file is cut short.");
  const binary = atob(element().textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {(index: GroupIndex, row: number) => string} */
function groupSummary({ step, passed, size, reward, zero_variance }, row) {
  return [
    `Step ${integer(step[row])}`,
    `${passed[row]} of ${size[row]} passed`,
    `reward ${fixed(reward[row])}`,
    ...(zero_variance[row] ? ["zero variance"] : []),
  ].join(" · ");
}

/** @type {(label: string, text: string, kind?: ?string) => HTMLElement} */
function labelled(label, text, kind = null) {
  return html("div", {}, html("p", { class: "label" }, label), html("pre", { class: kind }, text));
}

/**
 * Text with values in JSON, as Python would write them.
 * @type {(text: string) => string}
 */
function asPython(text) {
  const words = { null: "None", true: "True", false: "False" };
  const token = /"(?:[^"\\]|\\.)*"?|\b(null|true|false)\b/g;
  return text.replace(token, (found, word) => (word ? words[word] : found));
}

/** @type {(tests: Tests, values: (text: string) => string) => Child} */
function testsView({ total, entry_point = null, cases, asserts = null }, values) {
  return [
    html("p", { class: "muted" },
      counted(total, "test"),
      entry_point !== null && [" of ", html("code", {}, entry_point)],
      cases.length > 0 && cases.length < total && `, ${integer(cases.length)} shown`),
    cases.map(({ input, output }, i) =>
      html("div", { class: "case" },
        labelled(`input ${i + 1}`, values(input)),
        labelled("expected", values(output)))),
    asserts !== null && labelled("assertions", asserts),
  ];
}

/**
 * @type {(
 *   completions: Completion[], i: number, weights: Map<string, number>, values: (text: string) => string
 * ) => HTMLElement}
 */
function completionView(completions, i, weights, values) {
  const completion = completions[i];
  const { status, passed, total, reward, advantage, scores } = completion;
  const detail = status === "wrong_answer" ? values(completion.detail) : completion.detail;
  const item = (...children) => html("span", {}, children);
  const tone = status === "ok" ? "good" : status === "untested" ? "muted" : "bad";
  const weighted = (name) => (weights.has(name) ? ` × ${figure(weights.get(name))}` : "");
  const parts = scores.map(([name, score]) => `${name} ${figure(score)}${weighted(name)}`).join(", ");
  return html("article", { class: "completion" },
    html("div", { class: "figures" },
      html("b", {}, `Completion ${i + 1}`),
      html("span", { class: `badge ${tone}` }, status),
      total !== null && item(`${passed} of ${counted(total, "test")} passed`),
      completions.some(({ role }) => role !== completion.role) && item(completion.role),
      completion.language !== null && item(completion.language),
      item(counted(completion.tokens, "token")),
      completion.truncated && html("span", { class: "badge bad" }, "truncated")),
    html("div", { class: "figures" },
      item("reward ", html("b", {}, fixed(reward)), parts && ` (${parts})`),
      advantage === null
        ? item("not trained on")
        : item("advantage ", html("b", {}, signed(advantage)))),
    detail ? labelled(status === "fault" ? "fault" : "first failure", detail, "failure") : null,
    completion.messages.map(({ role, content }) => labelled(role, content)));
}

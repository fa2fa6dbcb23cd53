// Elements and number formats. Every string in the data is untrusted, so it enters the page only
// as a text node or as the value of an attribute that holds text.

/** @typedef {Node | string | null | false | Child[]} Child Null and false are left out. */
/** @typedef {Record<string, string | number | boolean | null>} Attributes Null is left out. */

/** Okabe and Ito's colours for colour-blind readers, less yellow, and with grey for black. */
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#80868f"];
const DASHES = [null, "7 3", "2 3", "9 3 2 3", "13 4"];
const MISSING = "–";
const INTEGERS = new Intl.NumberFormat("en-US");

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== false) element.append(child);
  }
  return element;
}

/** @type {(element: Element, ...children: Child[]) => void} */
function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

/** @type {(text: string) => HTMLElement} */
const muted = (text) => html("p", { class: "muted" }, text);

/** @type {(text: string) => HTMLElement} */
const empty = (text) => html("p", { class: "empty" }, text);

/**
 * A disclosure whose content is built when it is first opened.
 * @type {(attributes: Attributes, summary: Child, build: () => Child) => HTMLElement}
 */
function disclosure(attributes, summary, build) {
  const details = html("details", attributes, html("summary", {}, summary));
  details.addEventListener("toggle", () => fill(details, {}, [build()]), { once: true });
  return details;
}

/**
 * A table that scrolls within its card. A column's kind is the class of its cells.
 * @param {string} label
 * @param {[heading: Child, kind?: "number" | "graphic" | "wide"][]} columns
 * @param {Child[][]} rows
 */
function table(label, columns, rows) {
  const cell = (tag, content, column) =>
    html(tag, { class: columns[column][1] ?? null }, html("div", { class: "cell" }, content));
  const line = (tag, cells) => html("tr", {}, cells.map((content, i) => cell(tag, content, i)));
  const head = html("thead", {}, line("th", columns.map(([heading]) => heading)));
  const body = html("tbody", {}, rows.map((row) => line("td", row)));
  const frame = { class: "card scroll", role: "region", "aria-label": label, tabindex: 0 };
  return html("div", frame, html("table", {}, head, body));
}

/** @type {(arm: number) => Attributes} */
function armStroke(arm) {
  return {
    stroke: COLOURS[arm % COLOURS.length],
    "stroke-dasharray": DASHES[Math.floor(arm / COLOURS.length) % DASHES.length],
    "stroke-width": 2,
  };
}

/**
 * An arm's name after a sample of its line. It is never cut, since any part may tell two apart.
 * @type {(arms: Arm[], arm: number) => HTMLElement}
 */
function armLabel(arms, arm) {
  const { name } = arms[arm];
  const line = svg("path", { d: "M0 4H22", ...armStroke(arm) });
  const sample = svg("svg", { width: 22, height: 8, "aria-hidden": true }, line);
  return html("span", { class: "arm" }, sample, html("span", {}, name));
}

/** @type {(colour: string, ...children: Child[]) => HTMLElement} */
function colourKey(colour, ...children) {
  const swatch = html("span", { class: "swatch", style: `background: ${colour}` });
  return html("span", { class: "key" }, swatch, html("span", {}, children));
}

/**
 * A stacked bar. It is hidden from screen readers, since its figures always stand beside it.
 * @param {{colour: string, value: number, title: string}[]} parts
 * @param {number} length The share of the available width that it takes.
 */
function stackedBar(parts, length = 1) {
  const total = sum(parts.map((part) => part.value));
  const pieces = parts.filter((part) => part.value > 0).map(({ colour, value, title }) =>
    html("span", { title, style: `flex: ${(100 * value) / total}; background: ${colour}` }));
  const style = `width: ${100 * length}%`;
  return html("div", { class: "bar", style, "aria-hidden": true }, pieces);
}

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {<K, V>(pairs: [K, V][]) => Map<K, V[]>} */
function collect(pairs) {
  const lists = new Map();
  for (const [key, value] of pairs) {
    if (!lists.has(key)) lists.set(key, []);
    lists.get(key).push(value);
  }
  return lists;
}

/** @type {(value: number) => string} */
const integer = (value) => INTEGERS.format(value);

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${integer(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Three decimals. As in the terminal, a tie goes to the even one; only odd sixteenths are ties.
 * @type {(value: number | null) => string}
 */
function fixed(value) {
  if (value === null) return MISSING;
  return (Math.abs(value * 16) % 2 === 1 ? Math.round(value * 500) / 500 : value).toFixed(3);
}

/** @type {(value: number | null) => string} */
const signed = (value) => (value > 0 ? "+" : "") + fixed(value);

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => `${whole > 0 ? Math.round((100 * part) / whole) : 0}%`;

/**
 * A value of any size, to at most `digits` significant digits.
 * @type {(value: number | null, digits?: number) => string}
 */
function figure(value, digits = 3) {
  if (value === null) return MISSING;
  const size = Math.abs(value);
  const isShare = digits === 3 && size >= 0.1 && size < 1;
  const rounded = Number(isShare ? fixed(value) : value.toPrecision(digits));
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return rounded.toExponential();
  return size >= 1000 && Number.isInteger(rounded) ? integer(Math.round(value)) : String(rounded);
}

/**
 * Labels for an axis. Plain ones get the same number of decimals, so that they line up.
 * @type {(values: number[]) => string[]}
 */
function tickLabels(values) {
  const labels = values.map((value) => figure(value, 12));
  if (labels.some((label) => /[e,]/.test(label))) return labels;
  const decimals = Math.max(...labels.map((label) => label.split(".")[1]?.length ?? 0));
  return values.map((value) => value.toFixed(decimals));
}

/** @type {(seconds: number) => string} */
function duration(seconds) {
  if (seconds >= 7200) return `${(seconds / 3600).toFixed(1)} h`;
  return seconds >= 600 ? `${(seconds / 60).toFixed(1)} min` : `${seconds.toFixed(1)} s`;
}

/**
 * Cuts out the middle, since the names of runs tend to differ at their ends.
 * @type {(text: string, length: number) => string}
 */
function shorten(text, length) {
  const characters = [...text];
  if (characters.length <= length) return text;
  const half = Math.floor((length - 1) / 2);
  return [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
}

/**
 * The first few names, and how many more there are.
 * @type {(names: string[], most: number) => string}
 */
function listed(names, most) {
  const shown = names.slice(0, most).map((name) => shorten(name, 48)).join(", ");
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

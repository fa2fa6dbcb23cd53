// Curves: a mean line for each arm, in a band from its least to its greatest seed.

/** @typedef {{arm: number, step: Series, mean: Series, low?: Series, high?: Series}} Line */
/** @typedef {number[]} Series */
/** @typedef {{title: string, note: string, main: boolean, from_zero: boolean, lines: Line[]}} Curve */
/** @typedef {{node: SVGElement, x: Scale, y: Scale}} Plot */
/** @typedef {((value: number) => number) & {ticks: number[]}} Scale From a value to a pixel. */

const FONT = "Helvetica, Arial, sans-serif";
/** A generous width for a character of 12 px, since a detached SVG cannot measure its text. */
const CHARACTER_PX = 7;
const READOUT_ROWS = 8;

/** @type {(report: Report) => void} */
function showCurves({ arms, curves }) {
  const section = byId("curves");
  if (curves.length === 0) return section.append(empty("No step has been logged yet."));
  const hidden = new Set();
  const redraws = [];
  const grid = (shown, lead) => html("div", { class: "grid charts" }, shown.map((curve) => {
    const { card, redraw } = chart(curve, arms, hidden);
    card.classList.toggle("lead", curve === lead);
    redraws.push(redraw);
    return card;
  }));
  const toggles = arms.map((_, arm) => {
    const button = html("button", { "aria-pressed": true }, armLabel(arms, arm));
    button.addEventListener("click", () => {
      if (!hidden.delete(arm)) hidden.add(arm);
      button.setAttribute("aria-pressed", String(!hidden.has(arm)));
      redraws.forEach((redraw) => redraw());
    });
    return button;
  });
  const more = curves.filter((curve) => !curve.main);
  fill(section, {}, [
    arms.some((arm) => arm.runs.length > 1) &&
      muted("A line is the mean over seeds. Its band runs from the least seed to the greatest."),
    html("div", { class: "legend", role: "group", "aria-label": "Arms shown" }, toggles),
    grid(curves.filter((curve) => curve.main), curves[0]),
    more.length > 0 &&
      disclosure({ id: "more-curves" }, `More curves (${more.length})`, () => grid(more, null)),
  ]);
}

/**
 * A curve's card. It is drawn once it has a size, and again whenever that changes.
 * @type {(curve: Curve, arms: Arm[], hidden: Set<number>) => {card: Element, redraw: () => void}}
 */
function chart(curve, arms, hidden) {
  const label = `${curve.title}. The left and right arrow keys read out its values.`;
  const area = html("div", { class: "plot", role: "group", "aria-label": label, tabindex: 0 });
  const shown = () => curve.lines.filter((line) => !hidden.has(line.arm));
  const redraw = () => {
    if (area.clientWidth === 0) return;
    const [width, height] = [area.clientWidth, area.clientHeight];
    const plot = drawPlot(shown(), curve.from_zero, width, height, "currentColor");
    replace(area, svg("svg", { width, height, "aria-hidden": true }, plot.node));
    addReadout(area, plot, shown(), arms);
  };
  new ResizeObserver(redraw).observe(area);
  const save = html("button", {}, "Save SVG");
  save.addEventListener("click", () => saveSvg(curve, shown(), arms));
  const caption = html("figcaption", {}, html("h3", {}, curve.title), save, muted(curve.note));
  return { card: html("figure", { class: "card chart" }, caption, area), redraw };
}

/**
 * Round values that cover `low` to `high` in about `count` intervals, no closer than `finest`.
 * @type {(low: number, high: number, count: number, finest?: number) => number[]}
 */
function ticks(low, high, count, finest = 0) {
  const rough = Math.max((high - low) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const first = Math.floor(low / gap + 1e-9);
  const length = Math.ceil(high / gap - 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * gap).toPrecision(12)));
}

/** @type {(values: number[]) => [number, number]} */
function extent(values) {
  if (values.length === 0) return [0, 1];
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/** @type {(low: number, high: number, from: number, to: number, ticks: number[]) => Scale} */
function scale(low, high, from, to, ticks) {
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  return Object.assign((value) => Math.round(place(value) * 10) / 10, { ticks });
}

/**
 * Axes, bands and lines, styled by attributes alone so that they can leave the page.
 * @type {(lines: Line[], fromZero: boolean, width: number, height: number, ink: string) => Plot}
 */
function drawPlot(lines, fromZero, width, height, ink) {
  const values = lines.flatMap(({ mean, low, high }) => (low ? low.concat(high) : mean));
  let [low, high] = extent(fromZero ? [0, ...values] : values);
  if (high - low <= Math.abs(high) * 1e-6) {
    const room = Math.abs(high) / 10;
    [low, high] = room === 0 ? [0, 1] : [low - room, high + room];
  }
  const levels = ticks(low, high, height / 50);
  const labels = tickLabels(levels);
  const left = 10 + CHARACTER_PX * Math.max(...labels.map((label) => label.length));
  const [right, bottom] = [width - 18, height - 36];
  const y = scale(levels[0], levels.at(-1), bottom, 8, levels);

  let [first, last] = extent(lines.flatMap((line) => line.step));
  if (first === last) [first, last] = [Math.max(first - 1, 0), last + 1];
  const steps = ticks(first, last, Math.max((right - left) / 80, 2), 1);
  const x = scale(first, last, left, right, steps.filter((step) => step >= first && step <= last));

  const rule = (d, opacity) => svg("path", { d, stroke: ink, "stroke-opacity": opacity });
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const node = svg("g", { fill: ink, "font-family": FONT, "font-size": 12 },
    y.ticks.map((level, i) => [
      rule(`M${left} ${y(level)}H${right}`, i === 0 ? 0.6 : 0.18),
      text(left - 7, y(level) + 4, "end", labels[i]),
    ]),
    x.ticks.map((step) => [
      rule(`M${x(step)} ${bottom}v4`, 0.6),
      text(x(step), bottom + 17, "middle", integer(step)),
    ]),
    text((left + right) / 2, height - 4, "middle", "Step"),
    lines.filter((line) => line.low).map((line) => drawBand(line, x, y, lines.length)),
    lines.map((line) => drawLine(line, x, y)));
  return { node, x, y };
}

/** @type {(line: Line, x: Scale, y: Scale, lineCount: number) => SVGElement} */
function drawBand({ arm, step, low, high }, x, y, lineCount) {
  const edge = (values) => values.map((value, i) => `${x(step[i])} ${y(value)}`);
  const d = `M${edge(high).concat(edge(low).reverse()).join("L")}Z`;
  const { stroke } = armStroke(arm);
  // A band of one step has no area to fill.
  const paint = step.length === 1 ? { stroke, "stroke-width": 8 } : { fill: stroke };
  return svg("path", { class: "band", d, ...paint, opacity: lineCount > 6 ? 0.06 : 0.16 });
}

/** @type {(line: Line, x: Scale, y: Scale) => Child} */
function drawLine({ arm, step, mean }, x, y) {
  const stroke = armStroke(arm);
  const d = `M${mean.map((value, i) => `${x(step[i])} ${y(value)}`).join("L")}`;
  const dot = (value, i) =>
    svg("circle", { cx: x(step[i]), cy: y(value), r: 3, fill: stroke.stroke });
  const width = step.length > 100 ? 1.25 : 2;
  return [
    svg("path", { d, fill: "none", "stroke-linejoin": "round", ...stroke, "stroke-width": width }),
    step.length <= 12 && mean.map(dot),
  ];
}

/**
 * Shows the values at the step under the pointer, or at the one reached with the arrow keys.
 * The handlers are properties, so that those of a redrawn plot replace the old ones.
 * @type {(area: HTMLElement, plot: Plot, lines: Line[], arms: Arm[]) => void}
 */
function addReadout(area, { node, x, y }, lines, arms) {
  const steps = [...new Set(lines.flatMap((line) => line.step))].sort((a, b) => a - b);
  const marks = node.appendChild(svg("g"));
  const box = area.appendChild(html("div", { class: "readout", role: "status", hidden: "" }));
  const nearest = (among, pixel) => {
    const distances = among.map((step) => Math.abs(x(step) - pixel));
    return distances.indexOf(extent(distances)[0]);
  };
  let current = -1;

  const show = (index, pointerY = 0) => {
    if (steps.length === 0) return;
    current = Math.min(Math.max(index, 0), steps.length - 1);
    const step = steps[current];
    // Arms may have been logged or thinned at different steps, so each gives its nearest.
    const all = lines
      .filter((line) => line.step[0] <= step && step <= line.step.at(-1))
      .map((line) => ({ line, i: nearest(line.step, x(step)) }))
      .map(({ line, i }) => ({ line, i, top: y(line.mean[i]) }))
      .sort((a, b) => Math.abs(a.top - pointerY) - Math.abs(b.top - pointerY));
    const points = all.slice(0, READOUT_ROWS).sort((a, b) => a.top - b.top);
    replace(marks,
      svg("path", { d: `M${x(step)} 8V${y(y.ticks[0])}`, stroke: "currentColor" }),
      points.map(({ line, i, top }) =>
        svg("circle", { cx: x(line.step[i]), cy: top, r: 4, fill: armStroke(line.arm).stroke })));
    replace(box,
      html("b", {}, `Step ${integer(step)}`),
      points.map(({ line, i }) => html("div", {}, armLabel(arms, line.arm), html("span", {},
        html("b", {}, figure(line.mean[i])),
        line.low ? ` (${figure(line.low[i])} to ${figure(line.high[i])})` : null,
        line.step[i] !== step && ` at ${integer(line.step[i])}`))),
      all.length > points.length && muted(`and ${all.length - points.length} more`));
    box.hidden = false;
    box.style.left = "0";
    const spare = area.clientWidth - box.offsetWidth;
    const beside = x(step) > area.clientWidth / 2 ? x(step) - box.offsetWidth - 12 : x(step) + 12;
    const left = Math.max(Math.min(beside, spare), 0);
    box.style.left = `${left}px`;
    // Where it does not fit beside the step, it goes below the plot so as not to hide it.
    box.style.top = left === beside ? "0" : "calc(100% - 14px)";
  };
  const hide = () => {
    box.hidden = true;
    replace(marks);
  };

  area.onpointermove = area.onpointerdown = (event) => {
    const { left, top } = area.getBoundingClientRect();
    show(nearest(steps, event.clientX - left), event.clientY - top);
  };
  // A finger leaves as it lifts, which is when its read-out can first be seen.
  area.onpointerleave = (event) => void (event.pointerType === "touch" || hide());
  area.onblur = area.onpointercancel = hide;
  area.onkeydown = (event) => {
    const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity };
    if (event.key === "Escape") hide();
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    show(moves[event.key]);
  };
}

/**
 * Downloads a chart as a file that needs nothing of the page, and is the same on any screen.
 * @type {(curve: Curve, lines: Line[], arms: Arm[]) => void}
 */
function saveSvg({ title, from_zero }, lines, arms) {
  const [width, margin, plotTop, plotHeight] = [720, 20, 48, 320];
  // XML has no way to write most control characters.
  const text = (attributes, words) =>
    svg("text", attributes, words.replace(/[\p{Cc}\p{Cs}\ufffe\uffff]/gu, " "));
  let [x, y] = [margin, plotTop + plotHeight + 22];
  const legend = lines.map(({ arm }) => {
    const name = shorten(arms[arm].name, 88);
    const length = 52 + CHARACTER_PX * name.length;
    if (x > margin && x + length > width) [x, y] = [margin, y + 20];
    const sample = svg("path", { d: `M${x} ${y - 4}h26`, ...armStroke(arm) });
    const entry = [sample, text({ x: x + 32, y }, name)];
    x += length;
    return entry;
  });
  const banded = lines.some((line) => line.low);
  const key = "Lines are means over seeds; bands run from the least seed to the greatest.";
  const height = y + (banded ? 40 : 18);
  const plot = drawPlot(lines, from_zero, width - 2 * margin - 10, plotHeight, "#444").node;
  const side = `translate(${margin + 4} ${plotTop + plotHeight / 2 - 14}) rotate(-90)`;
  const root = { width, height, viewBox: `0 0 ${width} ${height}`, fill: "#222" };
  const file = svg("svg", { ...root, "font-family": FONT, "font-size": 12 },
    svg("rect", { width, height, fill: "#fff" }),
    text({ x: margin, y: 30, "font-size": 16, "font-weight": "bold" }, shorten(title, 72)),
    text({ transform: side, "text-anchor": "middle", fill: "#444" }, shorten(title, 44)),
    fill(plot, { transform: `translate(${margin + 14} ${plotTop})` }, []),
    legend,
    banded && text({ x: margin, y: y + 22, fill: "#666" }, key));

  const source = `${new XMLSerializer().serializeToString(file)}\n`;
  const href = URL.createObjectURL(new Blob([source], { type: "image/svg+xml" }));
  const name = title.toLowerCase().match(/[a-z0-9]+/g)?.join("-").slice(0, 80) ?? "curve";
  html("a", { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

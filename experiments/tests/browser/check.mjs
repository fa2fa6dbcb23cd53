// Opens a report in headless Chromium, uses it as a reader would, and prints what it saw as JSON.
// Usage: node check.mjs MODULES_DIR PAGE.html [--screenshots DIR]
// MODULES_DIR is the folder that scripts/browser.sh fills. A section may be empty only if the page
// says that it is: any other missing element ends the script with an error.

import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";

const WIDE = { width: 1280, height: 900 };
const NARROW = { width: 375, height: 740 };
const TIMEOUT_MS = 60_000;

/** @typedef {import("playwright-core").Page} Page */

/** @type {(modules: string) => Promise<import("playwright-core").Browser>} */
function launch(modules) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => resolve(folder, "chromium"))
    .find(existsSync);
  if (!executablePath) throw new Error("chromium is not on PATH. Run scripts/browser.sh.");
  const { chromium } = createRequire(resolve(modules, "package.json"))("playwright-core");
  return chromium.launch({
    executablePath,
    // Chromium's sandbox refuses to start as root.
    chromiumSandbox: process.getuid?.() !== 0,
    args: [
      "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
      "--disable-component-update", "--disable-sync",
    ],
  });
}

/**
 * Lists that grow as the page reports errors and makes requests.
 * @type {(page: Page, url: string) => {errors: string[], requests: string[]}}
 */
function watch(page, url) {
  const [errors, requests] = [[], []];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("dialog", (dialog) => {
    errors.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on("request", (request) => {
    const address = request.url().replace(/\?.*/, "");
    if (address !== url && !/^(data|blob):/.test(address)) requests.push(address);
  });
  return { errors, requests };
}

/**
 * The milliseconds from the start of navigation until the curves and the first group are painted.
 * The page does the timing, since Playwright's own polling slows to twice a second.
 * @type {(page: Page, url: string) => Promise<number>}
 */
async function open(page, url) {
  await page.goto(url, { waitUntil: "commit" });
  const crash = page.waitForEvent("pageerror", { timeout: 0 }).then((error) => {
    throw error;
  });
  const painted = page.evaluate(async (timeout) => {
    const frame = () => new Promise(requestAnimationFrame);
    const drawn = () =>
      document.querySelector("#group-detail[aria-busy=false]") &&
      document.querySelector("#curves :is(.plot > svg, .empty)");
    while (!drawn()) {
      if (performance.now() > timeout) throw new Error("The page was not drawn.");
      await frame();
    }
    await frame();
    await new Promise((done) => setTimeout(done));
    return Math.round(performance.now());
  }, TIMEOUT_MS);
  return Promise.race([painted, crash]);
}

/**
 * A section's elements that match `selector`, or none if the section says that it is empty.
 * @type {(page: Page, id: string, selector: string) => Promise<import("playwright-core").Locator>}
 */
async function within(page, id, selector) {
  const found = page.locator(`#${id} ${selector}`);
  if ((await found.or(page.locator(`#${id} > .empty`)).count()) === 0) {
    throw new Error(`#${id} has no ${selector}, and does not say that it is empty.`);
  }
  return found;
}

/** @type {(page: Page, id: string, selector: string) => Promise<string[]>} */
async function texts(page, id, selector) {
  const found = await (await within(page, id, selector)).allInnerTexts();
  return found.map((text) => text.replace(/\s+/g, " ").trim());
}

/**
 * A table's cells, with the headings first and without its column of graphics.
 * @type {(page: Page, id: string) => Promise<string[][]>}
 */
async function rows(page, id) {
  return (await within(page, id, "tr")).evaluateAll((all) => all.map((row) =>
    [...row.querySelectorAll(":scope > :not(.graphic)")].map((cell) => cell.innerText.trim())));
}

/** @type {(page: Page) => Promise<{charts: string[], bands: number, svg: ?string}>} */
async function readCurves(page) {
  if (await page.locator("#more-curves").count()) {
    await page.locator("#more-curves > summary").click();
    await page.locator("#more-curves .plot > svg").last().waitFor();
  }
  const charts = await texts(page, "curves", ".chart:has(.plot > svg) h3");
  const bands = await page.locator("#curves .band").count();
  if (charts.length === 0) return { charts, bands, svg: null };
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.locator(".chart").first().getByRole("button", { name: "Save SVG" }).click(),
  ]);
  return { charts, bands, svg: readFileSync(await download.path(), "utf8") };
}

/**
 * The count is the first run's.
 * @type {(page: Page) => Promise<{group_count: number, first_group: string, last_group: string}>}
 */
async function readGroups(page) {
  const count = async () => {
    const text = await page.locator("#group-count").innerText();
    if (!/^[\d,]+ groups?$/.test(text)) throw new Error(`The count of groups reads "${text}".`);
    return Number(text.replace(/\D/g, ""));
  };
  const buttons = page.locator("#group-list button");
  const detail = () => page.locator("#group-detail[aria-busy=false]").innerText();

  const group_count = await count();
  if (group_count > 0) await buttons.first().click();
  const first_group = await detail();

  const runs = await page.locator("#filter-run option").count();
  await page.locator("#filter-run").selectOption({ index: runs - 1 });
  const lastPage = page.getByRole("button", { name: "Last page" });
  if (await lastPage.isEnabled()) await lastPage.click();
  if ((await count()) > 0) await buttons.last().click();
  return { group_count, first_group, last_group: await detail() };
}

/**
 * The count of groups under each kind and failure. Then the filters and their list: as set, after a
 * reload, and after leaving the page and going back.
 * @type {(page: Page) => Promise<{filtered: Record<string, string>, kept: string[][]}>}
 */
async function useFilters(page) {
  const filtered = {};
  await page.locator("#filter-run").selectOption({ index: 0 });
  for (const select of ["#filter-kind", "#filter-failure"].map((id) => page.locator(id))) {
    for (const label of (await select.locator("option").allTextContents()).slice(0, 12)) {
      await select.selectOption({ label });
      filtered[label] = await page.locator("#group-count").innerText();
    }
    await select.selectOption({ index: 0 });
  }
  const state = async () => [
    await page.locator("#filter-run option:checked").textContent(),
    await page.locator("#filter-step").inputValue(),
    await page.locator("#group-count").innerText(),
    await page.locator("#group-list").innerText(),
  ];
  const runs = await page.locator("#filter-run option").count();
  await page.locator("#filter-run").selectOption({ index: runs - 1 });
  await page.locator("#filter-step").fill("2");
  const kept = [await state()];
  await page.reload();
  kept.push(await state());
  await page.goto("data:text/html,elsewhere");
  await page.goBack();
  return { filtered, kept: [...kept, await state()] };
}

/** @type {(page: Page) => Promise<string[]>} */
async function slowestSteps(page) {
  if ((await page.locator("#slowest").count()) === 0) return [];
  await page.locator("#slowest > summary").click();
  await page.locator("#slowest .phase").first().waitFor();
  return texts(page, "slowest", ".phase");
}

/**
 * Whether the page scrolls sideways at a size, of which it saves screenshots if given a folder.
 * @type {(page: Page, name: string, size: typeof WIDE, folder?: string) => Promise<boolean>}
 */
async function overflows(page, name, size, folder) {
  await page.setViewportSize(size);
  for (const colorScheme of folder ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(folder, `${name}-${colorScheme}.png`), fullPage: true });
  }
  return page.evaluate(async () => {
    // The charts are redrawn to the new width in the first of these frames.
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return document.documentElement.scrollWidth > document.documentElement.clientWidth;
  });
}

/** @type {(page: Page, url: string, screenshots?: string) => Promise<object>} */
async function observe(page, url, screenshots) {
  const events = watch(page, url);
  const open_ms = await open(page, url);
  await page.waitForLoadState();
  const load_ms = await page.evaluate(
    () => Math.round(performance.getEntriesByType("navigation")[0].domInteractive));
  const seen = {
    sections: await page.locator("section:not([hidden]) > h2").allInnerTexts(),
    conclusion: (await texts(page, "comparison", "#conclusion"))[0] ?? null,
    hints: await texts(page, "hints", ".hint h3"),
    comparison: await rows(page, "comparison"),
    verdicts: await rows(page, "verdicts"),
    failures: await rows(page, "failures"),
    phases: await texts(page, "phases", ".phase"),
    slowest: await slowestSteps(page),
    ...(await readCurves(page)),
    ...(await readGroups(page)),
  };
  // A run's facts and config enter the page only when they are opened.
  await page.locator("#runs .run > summary").first().click();
  await page.locator("#runs .run details > summary").click();
  await page.locator("#runs pre").waitFor();
  const overflow = {
    wide: await overflows(page, "wide", WIDE, screenshots),
    narrow: await overflows(page, "narrow", NARROW, screenshots),
  };
  const injected = await page.evaluate(
    () => window.injected !== undefined || document.querySelector(".injected") !== null);
  const clipped = await page.locator(".arm, .arm *").evaluateAll((all) =>
    all.some((element) => element.scrollWidth > element.clientWidth + 1));
  const filters = await useFilters(page);
  return { open_ms, load_ms, ...events, ...seen, ...filters, injected, overflow, clipped };
}

const options = { screenshots: { type: "string" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
if (positionals.length !== 2) {
  console.error("Usage: node check.mjs MODULES_DIR PAGE.html [--screenshots DIR]");
  process.exit(2);
}
const [modules, file] = positionals;
const browser = await launch(modules);
try {
  const page = await browser.newPage({ viewport: WIDE });
  page.setDefaultTimeout(TIMEOUT_MS);
  console.log(JSON.stringify(await observe(page, pathToFileURL(file).href, values.screenshots)));
} finally {
  await browser.close();
}

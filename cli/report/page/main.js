// Reads the data and fills each section. The files are joined into one script, this one last.

/** @typedef {{name: string, runs: number[]}} Arm Runs whose settings differ only in the seed. */
/**
 * @typedef {{
 *   name: string, arm: number, seed: number, steps: number, episodes: number,
 *   facts: [string, string][], config: string, hints: {title: string, text: string}[],
 *   seconds: Timings, weights: [string, number][], failures: Failure[],
 *   verdicts: {language: string, counts: [string, number][]}[],
 *   notes: string[], groups: GroupIndex
 * }} Run
 */
/**
 * The first arm is the baseline, and `values` has an entry for each arm.
 * @typedef {{
 *   version: string, arms: Arm[], runs: Run[], curves: Curve[], phases: string[],
 *   comparison: ?{conclusion: string, caption: string, rows: ComparisonRow[]},
 *   differences: {key: string, values: (string | null)[]}[]
 * }} Report
 */

/** @type {Report} */
const report = JSON.parse(byId("data").textContent);
showHeader(report);
showComparison(report);
showHints(report);
showDifferences(report);
showCurves(report);
showPhases(report);
showFailures(report);
showVerdicts(report);
showRuns(report);
new GroupBrowser(report).filter();

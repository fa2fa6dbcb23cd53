"""Prints the results.json of mbpp.py, and plots it if asked to. The plot needs matplotlib."""

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MEASURES = {"greedy": "MBPP, greedy pass@1", "pass@8": "MBPP, pass@8", "humaneval+": "HumanEval+"}
PLOTTED = {
    "mbpp": "Temper, distilled from the 360M",
    "defaults": "Temper, rewards alone",
    "trl": "TRL, rewards alone",
}


@dataclass(frozen=True)
class Change:
    """In points. It is paired by task and averaged over seeds, and its interval covers the tasks."""

    before: float
    after: list[float]
    mean: float
    margin: float

    @staticmethod
    def of(before: dict[str, Any], after: list[dict[str, Any]]) -> "Change":
        old, *new = ([100 * int(digit) for digit in one["solved"]] for one in [before, *after])
        changes = [statistics.fmean(now) - was for was, *now in zip(old, *new, strict=True)]
        margin = 1.96 * statistics.stdev(changes) / len(changes) ** 0.5
        scores = [statistics.fmean(one) for one in new]
        return Change(statistics.fmean(old), scores, statistics.fmean(changes), margin)


def measured(arm: dict[str, Any]) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each measure that some seed has, with its result before and those after."""
    for measure, before in arm["before"].items():
        if after := [seed[measure] for seed in arm["seeds"].values() if measure in seed]:
            yield measure, before, after


def print_results(results: dict[str, Any]) -> None:
    for name, arm in results.items():
        runs = [seed["training"] for seed in arm["seeds"].values()]
        print(f"{name}:", ", ".join(f"{run['steps']} steps in {run['seconds']} s" for run in runs))
        for measure, before, after in measured(arm):
            change = Change.of(before, after)
            scores = ", ".join(f"{score:.1f}" for score in change.after)
            interval = f"{change.mean - change.margin:+.1f} to {change.mean + change.margin:+.1f}"
            print(f"  {measure}: {change.before:.1f} to {scores}: {change.mean:+.1f} ({interval})")
            sizes = (
                f"{one['characters']} ({one['truncated']:.1%} cut)" for one in [before, *after]
            )
            print("    characters:", ", ".join(sizes))


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    arms = [name for name in PLOTTED if name in results]
    found = {measure for name in arms for measure, _, _ in measured(results[name])}
    shown = [measure for measure in MEASURES if measure in found]
    figure, [panels] = pyplot.subplots(
        ncols=len(shown),
        squeeze=False,
        sharex=True,
        sharey=True,
        figsize=(9, 1.5 + 0.4 * len(arms)),
        layout="constrained",
    )
    panel_of = dict(zip(shown, panels, strict=True))
    for row, name in enumerate(arms):
        for measure, before, after in measured(results[name]):
            change, panel = Change.of(before, after), panel_of[measure]
            panel.set_title(f"{MEASURES[measure]}\nfrom {change.before:.1f}%")
            panel.errorbar(
                change.mean, row, xerr=change.margin, fmt="o", color=f"C{row}", capsize=3
            )
            seeds = [score - change.before for score in change.after]
            panel.plot(seeds, [row + 0.2] * len(seeds), "|", color=f"C{row}")
            panel.text(change.mean, row - 0.15, f"{change.mean:+.1f}", ha="center")
    for panel in panels:
        panel.axvline(0, color="grey", linewidth=0.8)
    panels[0].set_yticks(range(len(arms)), [PLOTTED[name] for name in arms])
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    figure.supxlabel("Change in points, with its 95% interval. Each tick is a seed.", fontsize=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    print_results(results)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()

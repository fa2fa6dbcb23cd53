"""The diff rewards of Repo2RLEnv 0.9.4, with renames, modes and binary files counted too."""

from bisect import bisect_right

from block_ratio import ratio
from patch_parser import Patch

WEIGHTS = {"size": 0.08, "files": 0.12, "region": 0.20, "similarity": 0.10, "judge": 0.50}
SLACK_LINES = 5
# A diff of a wholly different size stays low, however kind the judge is.
LEAST_SIZE, CAP = 0.10, 0.40


def plain(reference: Patch, predicted: Patch) -> float:
    """The similarity of the whole diffs, context included."""
    return ratio(reference.lines, predicted.lines)


def components(reference: Patch, predicted: Patch) -> dict[str, float]:
    """The parts of the weighted reward that need no judge. The reference must not be empty."""
    shared = reference.paths & predicted.paths
    return {
        "size": min(reference.size, predicted.size) / max(reference.size, predicted.size),
        "files": 2 * len(shared) / (len(reference.paths) + len(predicted.paths)),
        "region": _region(reference, predicted),
        "similarity": ratio(reference.changes, predicted.changes),
    }


def weighted(parts: dict[str, float]) -> float:
    """The weighted mean of the parts that are present."""
    total = sum(WEIGHTS[name] * value for name, value in parts.items())
    mean = total / sum(WEIGHTS[name] for name in parts)
    return min(mean, CAP) if parts["size"] < LEAST_SIZE else mean


def _region(reference: Patch, predicted: Patch) -> float:
    found, total = len(reference.events & predicted.events), len(reference.events)
    for path, hunks in reference.hunks.items():
        others = sorted(predicted.hunks.get(path, []))
        starts = [start for start, _ in others]
        for start, end in hunks:
            # Hunks do not overlap, so the last that starts soon enough also ends latest.
            before = bisect_right(starts, end + SLACK_LINES)
            found += before > 0 and start <= others[before - 1][1] + SLACK_LINES
        total += len(hunks)
    return found / total

"""Times the diff reward's similarity against difflib's, on diffs of 10,000 changed lines.

Times are CPU seconds. difflib needs hours for some shapes, so it is stopped after a few seconds.
The exit status is 1 if a ratio differs.
"""

import difflib
import importlib
import random
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "envs/mine/verifier/diff"))

LINES, MOST_SECONDS = 10_000, 10
Ratio = Callable[[list[str], list[str]], float]


def shapes() -> dict[str, tuple[list[str], list[str]]]:
    """A reference and a prediction for each shape."""
    rng = random.Random(0)
    distinct = [f"+line {n}" for n in range(LINES)]
    code = [rng.choice(["+", "+}", "+    }"]) if rng.random() < 0.3 else x for x in distinct]
    edited = ["+other" if rng.random() < 0.05 else x for x in code]
    # Blocks of every length, the longest at one end, make the deepest recursion.
    gaps = {n * (n + 1) // 2 for n in range(LINES)}
    return {
        "code, 5% of lines differ": (code, edited),
        "every other line differs": (distinct, [x + "!" * (n % 2) for n, x in enumerate(distinct)]),
        "one line repeated": (["+x"] * LINES, ["+x"] * LINES),
        "repeated, and interleaved": (["+x"] * LINES, ["+x", "+y"] * (LINES // 2)),
        "two lines at random": (rng.choices("xy", k=LINES), rng.choices("xy", k=LINES)),
        "blocks of every length": (distinct, [x * (n not in gaps) for n, x in enumerate(distinct)]),
    }


def with_difflib(a: list[str], b: list[str]) -> float:
    """The ratio that the reward is defined by."""
    return difflib.SequenceMatcher(None, a, b, autojunk=False).ratio()


def timed(ratio: Ratio, a: list[str], b: list[str]) -> tuple[float | None, str]:
    """The ratio, or None if it was stopped, and the time taken."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        return ratio(a, b), f"{time.process_time() - start:.3f}"
    except TimeoutError:
        return None, f"over {MOST_SECONDS}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def stop(*_: object) -> None:
    """Ends the call that is being timed."""
    raise TimeoutError


def main() -> int:
    """Prints a row for each shape."""
    signal.signal(signal.SIGPROF, stop)
    ours: Ratio = importlib.import_module("block_ratio").ratio
    print(f"{'shape':<28}{'temper s':>10}{'difflib s':>11}  ratios")
    differ = False
    for name, (a, b) in shapes().items():
        (found, seconds), (expected, their_seconds) = timed(ours, a, b), timed(with_difflib, a, b)
        verdict = "not compared" if expected is None else "equal" if found == expected else "differ"
        differ |= verdict == "differ"
        print(f"{name:<28}{seconds:>10}{their_seconds:>11}  {verdict}", flush=True)
    return int(differ)


if __name__ == "__main__":
    sys.exit(main())

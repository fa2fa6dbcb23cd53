"""Holds the diff reward against the same formula written directly on difflib."""

import difflib
import itertools
import os
import random
import re
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[4]
sys.path.insert(0, str(ROOT / "envs/mine/verifier/diff"))

import block_ratio
import diff_formula
from patch_parser import parse

REAL_DIFFS = 200
# Here the reward departs from the oracle on purpose, as test_diff_task.py checks.
UNUSUAL = re.compile(r"^(old mode|Binary files|\\|--- (?!a/)|\+\+\+ (?!b/))", re.MULTILINE)


def matcher(a, b):
    return difflib.SequenceMatcher(None, a, b, autojunk=False)


def oracle(reference, predicted):
    """The components, the weighted reward and the plain one, for ordinary edits to text."""

    def read(diff):
        hunks, changes, lines, size = [], [], [], 0
        for line in diff.split("\n")[:-1]:
            if line.startswith("diff --git "):
                path = line.split()[-1]
            elif line.startswith("@@"):
                start, count, *_ = map(int, [*line.split()[2].split(","), 1])
                hunks.append((path, start, max(start, start + count - 1)))
                lines.append("@@")
            elif not line.startswith("index "):
                lines.append(line)
                if line[0] in "+-":
                    changes.append(line)
                    size += line[:4] not in ("--- ", "+++ ")
        return hunks, changes, lines, size

    hunks, changes, lines, sizes = zip(read(reference), read(predicted))
    wanted, touched = ({hunk[0] for hunk in side} for side in hunks)
    near = [
        any(p == q and max(s, t) <= min(e, f) + 5 for q, t, f in hunks[1]) for p, s, e in hunks[0]
    ]
    parts = {
        "size": min(sizes) / max(sizes),
        "files": 2 * len(wanted & touched) / (len(wanted) + len(touched)),
        "region": sum(near) / len(near),
        "similarity": matcher(*changes).ratio(),
    }
    mean = sum(w * part for w, part in zip((0.08, 0.12, 0.20, 0.10), parts.values())) / 0.5
    return parts, min(mean, 0.4 if parts["size"] < 0.1 else 1), matcher(*lines).ratio()


def history():
    """Edits to single files between releases of Pygments, by file, as (path, diff)."""
    folder = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/releases"
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    log = ""
    for old, new in itertools.pairwise(sorted(folder.glob("*/pygments"))):
        command = ["git", "diff", "--no-index", "--no-renames", "--diff-filter=M", old, new]
        text = subprocess.run(command, env=env, capture_output=True, check=False).stdout
        log += text.decode("latin-1").replace(str(old), "").replace(str(new), "")
    diffs = re.split(r"^(?=diff --git )", log, flags=re.MULTILINE)[1:]
    usual = [d for d in diffs if not UNUSUAL.search(d) and d.count("\n") < 600]
    return sorted(((d.split()[2], d) for d in usual), key=lambda edit: edit[0])


def real_pairs():
    """References of one or two files, each with a part of it or a neighbour as the prediction."""
    edits, rng, previous = history(), random.Random(0), {}
    for (path, diff), (next_path, neighbour) in zip(edits, edits[1:]):  # noqa: RUF007
        head, *hunks = re.split(r"^(?=@@ )", diff, flags=re.MULTILINE)
        kept = sorted(rng.sample(range(len(hunks)), rng.randint(1, len(hunks))))
        partial = head + "".join(hunks[index] for index in kept)
        reference = diff + neighbour * (next_path != path and rng.random() < 0.5)
        predicted = rng.choice([partial, previous.get(path, partial)])
        predicted += neighbour * (next_path != path and rng.random() < 0.3)
        previous[path] = diff
        if predicted != reference:
            yield reference, predicted


class Formula(unittest.TestCase):
    def test_real_diffs_score_as_with_difflib(self):
        pairs = list(itertools.islice(real_pairs(), REAL_DIFFS))
        self.assertEqual(len(pairs), REAL_DIFFS, "run scripts/releases.sh")
        rewards = set()
        for pair in pairs:
            patches = [parse(diff.encode("latin-1")) for diff in pair]
            parts = diff_formula.components(*patches)
            scores = parts, diff_formula.weighted(parts), diff_formula.plain(*patches)
            self.assertEqual(scores, oracle(*pair), pair)
            rewards.add(scores[1])
        self.assertGreater(len(rewards), REAL_DIFFS / 2)

    def test_a_hunk_is_found_within_five_lines_on_either_side(self):
        def at(line):
            return parse(b"diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +%d,2 @@\n+x\n y\n" % line)

        found = [n for n in range(40) if diff_formula.components(at(20), at(n))["region"]]
        self.assertEqual(found, list(range(14, 27)))

    def test_a_diff_under_a_tenth_of_the_size_is_capped(self):
        parts = dict.fromkeys(diff_formula.WEIGHTS, 1.0)
        self.assertEqual(diff_formula.weighted(parts), 1)
        self.assertAlmostEqual(diff_formula.weighted({**parts, "size": 0.1}), 0.928)
        self.assertEqual(diff_formula.weighted({**parts, "size": 0.099}), 0.4)


class Blocks(unittest.TestCase):
    def test_random_sequences_match_in_the_same_blocks_as_with_difflib(self):
        rng = random.Random(0)
        for _ in range(3000):
            alphabet = range(rng.choice([1, 2, 2, 3, 5, 20]))
            a = rng.choices(alphabet, k=rng.randrange(12)) * rng.randint(1, 4)
            a += rng.choices(alphabet, k=rng.randrange(20))
            b = list(a) if rng.random() < 0.6 else rng.choices(alphabet, k=rng.randrange(40))
            for _ in range(rng.randrange(6)):
                at = rng.randint(0, len(b))
                b[at : at + rng.randrange(4)] = rng.choices(alphabet, k=rng.randrange(4))
            expected = matcher(a, b)
            self.assertEqual(
                sorted(block_ratio.blocks(a, b)), expected.get_matching_blocks()[:-1], (a, b)
            )
            self.assertEqual(block_ratio.ratio(a, b), expected.ratio())

    def test_repetition_and_many_small_blocks_take_few_passes(self):
        n = 10_000
        for a, b, matched in [
            ([0] * n, [0] * (n - 1), n - 1),
            ([0] * n, [0, 1] * (n // 2), n // 2),
            (list(range(n)), [x if x % 2 else -1 for x in range(n)], n // 2),
        ]:
            with mock.patch.object(block_ratio, "_longest", wraps=block_ratio._longest) as longest:
                self.assertEqual(sum(size for _, _, size in block_ratio.blocks(a, b)), matched)
            scanned = sum(len(side) for call in longest.call_args_list for side in call.args)
            self.assertLess(scanned, 2 * (len(a) + len(b)))

"""The ratio of `difflib.SequenceMatcher(autojunk=False)`, without its quadratic time.

difflib takes the longest common block, the earliest in `a` and then in `b`, and recurses on both
sides of it. Here a suffix automaton finds the longest length in linear time, and one sweep takes
every block of that length that difflib would. The gaps hold only shorter blocks, so lengths fall
strictly along a branch while summing to at most n, the shorter input's length. The depth is thus
under sqrt(2n), and each level is linear in the inputs, apart from a binary search.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence


def ratio(a: Sequence[Hashable], b: Sequence[Hashable]) -> float:
    """Twice the number of matched items, over the number of items."""
    total = len(a) + len(b)
    return 2.0 * sum(size for _, _, size in blocks(a, b)) / total if total else 1.0


def blocks(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int, int, int]]:
    """The matching blocks as (start in `a`, start in `b`, length), in no set order."""
    gaps = [(0, len(a), 0, len(b))]
    while gaps:
        a_low, a_high, b_low, b_high = gaps.pop()
        if a_low == a_high or b_low == b_high:
            continue
        size, starts = _longest(a[a_low:a_high], b[b_low:b_high])
        if not starts:
            continue
        a_next, b_next = a_low, b_low
        for i, j in starts:
            yield a_low + i, b_low + j, size
            gaps.append((a_next, a_low + i, b_next, b_low + j))
            a_next, b_next = a_low + i + size, b_low + j + size
        gaps.append((a_next, a_high, b_next, b_high))


def _longest(a: Sequence[Hashable], b: Sequence[Hashable]) -> tuple[int, list[tuple[int, int]]]:
    """The longest common length, and the starts of the blocks of that length that difflib takes."""
    if set(a).isdisjoint(b):
        return 0, []
    if len(a) < len(b):
        automaton = _Automaton(a)
        size, in_b = automaton.longest(b, len(a))
        _, in_a = automaton.longest(a, size)
    else:
        automaton = _Automaton(b)
        size, in_a = automaton.longest(a, len(b))
        _, in_b = automaton.longest(b, size)
    places: dict[int, list[int]] = {}
    for j, state in in_b:
        places.setdefault(state, []).append(j)
    starts = []
    a_next = b_next = 0
    for i, state in in_a:
        if i >= a_next and state in places and places[state][-1] >= b_next:
            j = places[state][bisect_left(places[state], b_next)]
            starts.append((i, j))
            a_next, b_next = i + size, j + size
    return size, starts


class _Automaton:
    """A suffix automaton. Among runs of one length, a state stands for exactly one run."""

    def __init__(self, items: Sequence[Hashable]) -> None:
        moves: list[dict[Hashable, int]] = [{}]
        links, lengths = [-1], [0]
        last = 0
        for item in items:
            state, last = last, len(moves)
            moves.append({})
            links.append(0)
            lengths.append(lengths[state] + 1)
            while state >= 0 and item not in moves[state]:
                moves[state][item] = last
                state = links[state]
            if state < 0:
                continue
            target = moves[state][item]
            if lengths[target] == lengths[state] + 1:
                links[last] = target
                continue
            clone = len(moves)
            moves.append(moves[target].copy())
            links.append(links[target])
            lengths.append(lengths[state] + 1)
            links[target] = links[last] = clone
            while state >= 0 and moves[state][item] == target:
                moves[state][item] = clone
                state = links[state]
        self.moves, self.links, self.lengths = moves, links, lengths

    def longest(self, items: Sequence[Hashable], most: int) -> tuple[int, list[tuple[int, int]]]:
        """The greatest length, up to `most`, of a known run, and each such run's start and state."""
        moves, links, lengths = self.moves, self.links, self.lengths
        runs: list[tuple[int, int]] = []
        state = length = best = 0
        for end, item in enumerate(items, 1):
            while state and item not in moves[state]:
                state = links[state]
                length = lengths[state]
            state = moves[state].get(item, 0)
            if not state:
                continue
            if length < most:
                length += 1
            elif lengths[links[state]] >= most:
                state = links[state]
            if length > best:
                best, runs = length, []
            if length == best:
                runs.append((end - length, state))
        return best, runs

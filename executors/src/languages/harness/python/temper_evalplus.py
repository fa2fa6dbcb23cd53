"""Compares a completion with a reference on many inputs, by the rules of EvalPlus 0.3.

The reference runs once for each task, and its `RECORD` is kept: a digest of each output, and the
time that it took. The completion's process sends digests too, so an output crosses only where they
differ, and the reference is then asked for its own.
"""

import _signal
import marshal
import sys
import time

import temper_plain as plain
import temper_proxy as proxy
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Without one, `check` prints it.
RECORD: "str | None" = None

# A call may take this many times as long as the reference, and at least a second.
TIME_FACTOR = 4
# The completion's process reports on ever more inputs at a time, and keeps their outputs till the
# next.
FIRST_BATCH, BATCH_BYTES, BATCH_SECONDS = 16, 1 << 20, 0.2

# MBPP+ judges these functions by whether they return anything, and these as sets.
ANY_RESULT = ("check_str", "text_match_three", "text_starta_endb")
AS_SETS = (
    *("Diff", "common_in_nested_lists", "extract_singly", "find_char_long", "find_dissimilar"),
    *("intersection_array", "larg_nnum", "similar_elements"),
)


def each(convert: "Callable[[Any], object]") -> "Callable[[Any], list[object]]":
    return lambda items: [convert(item) for item in items]


def at(place: int, convert: "Callable[[Any], object]") -> "Callable[[Any], list[object]]":
    return lambda items: [*items[:place], convert(items[place]), *items[place + 1 :]]


def tuples(value: object) -> object:
    return tuple(map(tuples, value)) if isinstance(value, list) else value


# JSON has no tuples, sets or complex numbers. These give them back to the arguments of MBPP+.
# fmt: off
RESTORED: "dict[tuple[int, ...], Callable[[Any], Any]]" = {
    (2, 116, 132, 143, 222, 261, 273, 394, 399, 421, 424, 429, 470, 560, 579, 596, 616, 630, 726,
     740, 744, 809): each(tuple),
    (63, 64, 70, 94, 120, 237, 272, 299, 400, 409, 417, 438, 473, 614, 780): each(each(tuple)),
    (259, 401, 445): each(lambda rows: tuple(map(tuple, rows))),
    (250, 307, 405, 446, 617, 720, 763, 808): at(0, tuple),
    (106, 750): at(1, tuple),
    (75, 413, 444, 753): at(0, each(tuple)),
    (580, 615, 791): tuples,
    (115,): at(0, each(lambda item: set(item) if item and isinstance(item, list) else {})),
    (124,): lambda given: [float(given[0]), complex(given[1])],
    (252,): at(0, complex),
    (278,): at(0, lambda row: tuple(tuple(v) if isinstance(v, list) else v for v in row)),
    (722,): at(0, lambda table: {key: tuple(value) for key, value in table.items()}),
}
# fmt: on


class Inputs:
    def __init__(self, task_id: str, text: str) -> None:
        family, _, number = task_id.partition("/")
        self.is_mbpp = family.lower() == "mbpp"
        self.lists = plain.loads(text)
        known = (restore for ids, restore in RESTORED.items() if number in map(str, ids))
        self.restore = next(known, None) if self.is_mbpp else None

    def __getitem__(self, index: int) -> "Any":
        return self.restore(self.lists[index]) if self.restore else self.lists[index]


class Sink:
    """Takes what the completion prints, which EvalPlus does not limit."""

    def write(self, text: str) -> int:
        return len(text)

    def flush(self) -> None:
        pass


class Trial:
    """Calls a function on one input after another, in the function's own process."""

    def __init__(self, name: str, function: "Any", task_id: str, inputs: str) -> None:
        self.function, self.inputs = function, Inputs(task_id, inputs)
        self.takes_any = self.inputs.is_mbpp and name in ANY_RESULT
        self.outputs: list[object] = []
        self.done = 0

    def call(self, index: int) -> "Any":
        output = self.function(*self.inputs[index])
        return output is not None if self.takes_any and type(output) is not bool else output

    def run(self, limits: tuple[float, ...]) -> tuple[bytes, ...]:
        """The digests of the next outputs: one for each limit, unless they are large or slow."""
        sys.stdout = sys.stderr = Sink()
        sys.set_int_max_str_digits(sys.int_info.default_max_str_digits)
        self.outputs, digests = [], []
        size, deadline = 0, time.monotonic() + BATCH_SECONDS
        for limit in limits:
            set_alarm(limit)
            self.outputs.append(self.call(self.done))
            set_alarm(0)
            self.done += 1
            data = serialised(self.outputs[-1])
            digests.append(digest(data))
            size += len(data)
            if size > BATCH_BYTES or time.monotonic() > deadline:
                break
        return tuple(digests)

    def output(self, offset: int) -> object:
        return self.outputs[offset]


def set_alarm(seconds: float) -> None:
    """The signal ends the process, once it has had that much CPU time."""
    if sys.platform != "win32":
        _signal.setitimer(_signal.ITIMER_PROF, seconds)


def serialised(output: "Any") -> bytes:
    """Equal only for equal values. Nothing for a value of any but the plainest types."""
    try:
        return marshal.dumps(output, 2)
    except ValueError:
        return b""


def digest(data: bytes) -> bytes:
    return data if len(data) <= 12 else load("_blake2").blake2b(data, digest_size=13).digest()


def is_near(found: "Any", expected: "Any", tolerance: float) -> bool:
    if isinstance(expected, (list, tuple)):
        pairs = zip(found, expected, strict=False)
        return len(found) == len(expected) and all(is_near(*pair, tolerance) for pair in pairs)
    return bool(found == expected or abs(found - expected) <= tolerance + 1e-7 * abs(expected))


def is_other_reading(name: str, given: "Any", found: "Any", tolerance: float) -> bool:
    """Whether `found` is right by a second reading that MBPP+ allows for the statement."""
    if name == "surface_Area":
        edge, height = given
        return bool(
            abs(found - round(edge**2 + 2 * edge * (edge**2 / 4 + height**2) ** 0.5)) <= tolerance
        )
    if name == "digit_distance_nums":
        width = max(len(str(number)) for number in given)
        digits = [map(int, str(number).zfill(width)) for number in given]
        return bool(found == sum(abs(a - b) for a, b in zip(*digits, strict=True)))
    return name == "are_equivalent" or (name == "sum_div" and found == 0)


def is_root(coefficients: list[float], x: float, tolerance: float) -> bool:
    return (
        abs(sum(each * float(x) ** power for power, each in enumerate(coefficients))) <= tolerance
    )


def is_float(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and all(isinstance(item, float) for item in value)
    return isinstance(value, float)


def check(name: str, task_id: str, tolerance: float, reference: str, inputs: str) -> None:
    """`inputs` is a JSON list of the arguments of each call of the function `name`."""

    def start_reference() -> Trial:
        names: dict[str, Any] = {}
        exec(reference, names)  # noqa: S102
        return Trial(name, names[name], task_id, inputs)

    if RECORD is None:
        record(start_reference())
        return
    words = RECORD.split()
    digests, limits = words[::2], tuple(map(float, words[1::2]))
    theirs = proxy.peer.ask("import", __name__).Trial(
        name, proxy.peer.ask("get", name), task_id, inputs
    )
    ours, done = None, 0
    while done < len(digests):
        batch = theirs.run(limits[done : done + max(FIRST_BATCH, 3 * done)])
        assert type(batch) is tuple and batch, "the answer sent a broken message"
        for offset, found in enumerate(batch):
            if not found or bytes.hex(found) != digests[done + offset]:
                ours = ours or start_reference()
                compare(name, ours, done + offset, theirs.output(offset), tolerance)
        done += len(batch)


def compare(name: str, reference: Trial, index: int, found: "Any", tolerance: float) -> None:
    given = load("copy").deepcopy(reference.inputs[index])
    expected = reference.call(index)
    is_mbpp = reference.inputs.is_mbpp
    if name == "find_zero" and not is_mbpp:
        is_right = is_root(given[0], found, tolerance)
    elif is_mbpp and name in AS_SETS:
        is_right = set(found) == set(expected)
    else:
        is_right = found == expected or (
            is_mbpp and is_other_reading(name, given, found, tolerance)
        )
        tolerance = tolerance or (1e-6 if is_float(expected) else 0)
        if not is_right and tolerance:
            is_right = type(found) is type(expected) and is_near(found, expected, tolerance)
    if not is_right:
        arguments = ", ".join(map(brief, given))
        raise AssertionError(
            f"{name}({arguments}) returned {brief(found)}, expected {brief(expected)}"
        )


def brief(value: object) -> str:
    text: str = load("reprlib").repr(value)
    return text


def record(reference: Trial) -> None:
    stdout, sys.stdout = sys.stdout, Sink()
    for index in range(len(reference.inputs.lists)):
        start = time.process_time()
        output = reference.call(index)
        limit = max(1, TIME_FACTOR * (time.process_time() - start))
        stdout.write(f"{digest(serialised(output)).hex() or '-'} {limit:.3g} ")


def main() -> None:
    """Prints the record of the tests on stdin."""
    exec(sys.stdin.read(), {})  # noqa: S102

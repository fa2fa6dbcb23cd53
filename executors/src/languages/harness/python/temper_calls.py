"""Calls the completion's function on each list of arguments, and prints a line for each.

Stdin is the entry point on a line, then `[arguments, ...]`. Arguments that are a string are Python
source, from assertions, and the result is then written as Python too. The completion shares this
process and could write these lines itself, which gains it nothing: the expected values are not
here.
"""

import marshal
import sys

import temper_completion as completion
import temper_plain as plain

if sys.platform == "win32":
    import nt as posix
else:
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

# A larger result is compared by the tests themselves.
LITERAL_BYTES = 1 << 16
# Contest sites put the function in this class, and have imported these for it.
CLASS = "Solution"
PRELUDE = """
import bisect, collections, functools, heapq, itertools, math, operator, re, string, sys
from bisect import *; from collections import *; from functools import *; from heapq import *
from itertools import *; from math import ceil, comb, floor, gcd, inf, isqrt, lcm, log2, sqrt
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Set, Tuple, Union
"""


def load(code: "CodeType", names: "dict[str, Any]", entry_point: str) -> "Callable[..., object]":
    if CLASS in code.co_names and not posix.access(completion.PREAMBLE, posix.F_OK):
        exec(PRELUDE, names)  # noqa: S102
    names.pop(entry_point, None)
    exec(code, names)  # noqa: S102
    if hasattr(names.get(CLASS), entry_point) and entry_point not in names:
        return lambda *arguments: getattr(names[CLASS](), entry_point)(*arguments)
    if entry_point not in names:
        raise NameError(f"name {entry_point!r} is not defined")
    function: Callable[..., object] = names[entry_point]
    return function


def call(function: "Callable[..., object]", arguments: list[object]) -> str:
    try:
        result = function(*arguments)
    except BaseException as error:  # noqa: BLE001
        return "raised " + completion.describe(error)
    try:
        return "value " + plain.dumps(result)
    except plain.NotPlain as error:
        return f"object {error}"
    except RecursionError:
        return "object a value nested too deeply"
    except MemoryError:
        return "raised MemoryError"


def call_each(
    code: "CodeType", names: "dict[str, Any]", entry_point: str, cases: "list[Any]"
) -> "Iterator[str]":
    try:
        function = load(code, names, entry_point)
    except BaseException as error:  # noqa: BLE001
        yield "unloaded " + completion.describe(error)
    else:
        for arguments in cases:
            yield call(function, arguments)


def evaluate(
    code: "CodeType", names: "dict[str, Any]", entry_point: str, calls: "list[Any]"
) -> "Iterator[str]":
    """Stops at the first exception, as assertions would."""
    try:
        names.pop(entry_point, None)
        exec(code, names)  # noqa: S102
        # A builtin of that name is not the completion's.
        function = eval(entry_point, {"__builtins__": {}}, names)
        for arguments in calls:
            yield literal(eval(f"function{arguments}", {"function": function}))
    except BaseException as error:  # noqa: BLE001
        yield "raised " + completion.describe(error)


def literal(result: "Any") -> str:
    try:
        # It refuses subclasses, whose `repr` could say anything.
        is_plain = len(marshal.dumps(result)) <= LITERAL_BYTES
    except ValueError:
        is_plain = False
    return f"value {result!r}" if is_plain else "object"


def main() -> None:
    completion.prepare()
    entry_point, request = sys.stdin.read().split("\n", 1)
    cases = plain.loads(request)
    completion.close_stdin()
    results = completion.divert_stdout()
    names = completion.new_module("main", completion.compile_preamble())
    completion.report("started")
    code = completion.inspect({entry_point, CLASS})
    run = evaluate if type(cases[0]) is str else call_each
    for line in run(code, names, entry_point, cases):
        completion.tell(results, line)
    # Threads and exit handlers that the completion left have no more to say.
    posix._exit(0)

"""Calls the answer's function on each list of arguments, and prints a line for each.

Stdin is `[entry point, [arguments, ...]]`. The answer shares this process and could write these
lines itself, which gains it nothing: the expected values are not here.
"""

import posix
import sys

import temper_answer as answer
import temper_plain as plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def call(function: "Callable[..., object]", arguments: list[object]) -> str:
    try:
        result = function(*arguments)
    except BaseException as error:  # noqa: BLE001
        return "raised " + answer.describe(error)
    try:
        return "value " + plain.dumps(result)
    except plain.NotPlain as error:
        return f"object {error}"
    except RecursionError:
        return "object a value nested too deeply"
    except MemoryError:
        return "raised MemoryError"


def main() -> None:
    entry_point, cases = plain.loads(sys.stdin.read())
    answer.close_stdin()
    results = answer.divert_stdout()
    answer.prepare()
    answer.report("started")
    code = answer.inspect({entry_point})
    names = answer.new_module("main")
    try:
        exec(code, names)  # noqa: S102
        if entry_point not in names:
            raise NameError(f"name {entry_point!r} is not defined")
    except BaseException as error:  # noqa: BLE001
        answer.send(results, "unloaded " + answer.describe(error))
    else:
        for arguments in cases:
            answer.send(results, call(names[entry_point], arguments))
    # Threads and exit handlers that the answer left have no more to say.
    posix._exit(0)

"""Calls a function on each list of arguments, and prints a line of JSON for each.

Stdin is a JSON object with `code`, `name` and `inputs`. A line has the `value`, or an `error`.
Each call is made twice, the second time with sets in reverse order: a result that depends on that
order follows from no statement.
"""

import ast
import copy
import functools
import io
import json
import sys
from types import CodeType, FrameType
from typing import Any

# A count of lines, and not a clock, ends a slow call, so that a problem's cases repeat.
MAX_LINES = 100_000
MAX_RESULT_CHARS = 1_000
ITERATING = {"enumerate", "iter", "join", "list", "max", "min", "sorted", "tuple", "zip"}


class ReverseSets(ast.NodeTransformer):
    """Passes whatever the code iterates over through `_reverse_sets`."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.For | ast.comprehension):
            node.iter = wrapped(node.iter)
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if name in ITERATING and len(node.args) == 1:
                node.args = [a if isinstance(a, ast.Starred) else wrapped(a) for a in node.args]
        return node


def wrapped(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_reverse_sets", ast.Load()), [node], [])


def reverse_sets(items: object) -> object:
    return list(items)[::-1] if isinstance(items, set | frozenset) else items


@functools.cache
def compiled(code: str, reverses: bool) -> CodeType:
    tree = ast.parse(code)
    if reverses:
        ReverseSets().visit(tree)
    return compile(ast.fix_missing_locations(tree), "solution", "exec")


def load(code: CodeType, name: str) -> Any:
    """Each call gets fresh globals, so that it does not depend on earlier ones."""
    names: dict[str, Any] = {"__name__": "solution", "_reverse_sets": reverse_sets}
    exec(code, names)  # noqa: S102
    return names[name]


def call(function: Any, arguments: list[object]) -> str:
    lines = 0

    def count(_frame: FrameType, _event: str, _argument: object) -> Any:
        nonlocal lines
        lines += 1
        if lines > MAX_LINES:
            raise TimeoutError("it does not end")
        return count

    arguments = copy.deepcopy(arguments)
    sys.settrace(count)
    try:
        result = function(*arguments)
    finally:
        sys.settrace(None)
    # JSON would turn other keys into strings.
    if isinstance(result, dict) and not all(isinstance(key, str) for key in result):
        raise TypeError("the result's keys are not strings")
    text = json.dumps(result, allow_nan=False)
    if len(text) > MAX_RESULT_CHARS:
        raise ValueError("the result is too long")
    return text


def outcome(code: str, name: str, arguments: list[object]) -> dict[str, object]:
    try:
        value = json.loads(call(load(compiled(code, False), name), arguments))
        reverse = load(compiled(code, True), name)
        if json.loads(call(reverse, arguments)) != value:
            return {"error": "its result depends on the order of a set, or on chance"}
    except BaseException as error:  # noqa: BLE001
        return {"error": f"{type(error).__name__}: {error}"[:200]}
    return {"value": value}


def main() -> None:
    request = json.load(sys.stdin)
    results, sys.stdout = sys.stdout, io.StringIO()
    for arguments in request["inputs"]:
        line = json.dumps(outcome(request["code"], request["name"], arguments))
        print(line, file=results, flush=True)


main()

"""The completion as a module named `solution`: itself in its own process, a proxy in the tests'."""

import _ast as ast
import builtins
import marshal
import sys

import temper_completion as completion
import temper_proxy as proxy
from temper_trivial import DEFINITIONS, walk
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

NAME = "solution"
# Tests that share a file with their completion rely on its imports.
ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot", "pytest": "pytest"}


class Solution(ModuleType):
    """`import *` takes nothing, as the tests have the names that they use already."""

    __all__ = ()

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return proxy.peer.ask("get", name)

    def __setattr__(self, name: str, value: object) -> None:
        proxy.peer.ask("patch", (NAME, "", name), value)

    def __delattr__(self, name: str) -> None:
        proxy.peer.ask("patch", (NAME, "", name))


class Unimported:
    """A standard module's name, which the tests use without importing it."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        module = load(self.__name)
        # The completion may have `from datetime import datetime`.
        return getattr(
            module if hasattr(module, name) else proxy.peer.ask("get", self.__name), name
        )

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        return proxy.peer.ask("get", self.__name)(*arguments, **keywords)


def codes(code: "CodeType") -> "Iterator[CodeType]":
    yield code
    for constant in code.co_consts:
        if type(constant) is type(code):
            yield from codes(constant)


def names_in(code: "CodeType") -> set[str]:
    """Every global name that it may use, among its attributes' names."""
    return {name for each in codes(code) for name in each.co_names if not name.startswith("__")}


def find_entry_points(tree: ast.AST) -> set[str]:
    """The names that the tests use and nothing defines."""
    used: set[str] = set()
    bound: set[str] = set()
    for node in walk(tree):
        if isinstance(node, ast.Name) and not node.id.startswith("__"):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) and node.name:
            bound.add(node.name)
        elif isinstance(node, ast.ImportFrom) and node.module == NAME:
            used.update(alias.name for alias in node.names if alias.name != "*")
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            bound.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    free = used - bound - ALIASES.keys()
    own = free - vars(builtins).keys() - sys.stdlib_module_names
    # If only builtins and modules are left, the task is to write such a one, as `sum`.
    return own or (set() if NAME in bound else free)


def classes_of(preamble: "CodeType | None", names: "dict[str, Any]") -> "dict[str, type]":
    found = {name: names.get(name) for name in (preamble.co_names if preamble else ())}
    module = names["__name__"]
    return {
        name: kind
        for name, kind in found.items()
        if type(kind) is type and kind.__module__ == module and "__dict__" in vars(kind)
        if kind.__base__ is object
    }


def load_completion(
    scope: "dict[str, Any]",
    preamble: "CodeType | None",
    code: "CodeType",
    used: set[str],
    entry_points: set[str],
) -> list[str]:
    """Runs the completion, and gives `scope` the names that it needs of it. Returns all its names.

    The completion does not get to supply a builtin or a module, or it could pass
    `abs(f(1) - 2) < 0.1` by defining `abs`.
    """
    for name, kind in classes_of(preamble, scope).items():
        proxy.peer.codec.twin(kind, name)
    sys.modules[NAME] = Solution(NAME)
    wanted = (used - scope.keys() - vars(builtins).keys()) | entry_points
    packed = marshal.dumps((preamble, code))
    defined, modules, found = proxy.peer.ask("load", packed, tuple(wanted))
    for name in wanted & sys.stdlib_module_names:
        scope[name] = Unimported(name)
    for name, value in found:
        if name in entry_points or (name in wanted and name not in scope):
            scope[name] = value
    for name, module in modules:
        if name in wanted:
            scope[name] = load(name if name in sys.stdlib_module_names else module)
    for name in wanted & scope.keys() & ALIASES.keys() - entry_points:
        scope[name] = load(ALIASES[name])
    return list(defined)


def run_completion(packed: bytes, wanted: tuple[str, ...]) -> "tuple[Any, ...]":
    """In the completion's process."""
    preamble, code = marshal.loads(packed)
    names = completion.new_module(NAME, preamble)
    given = classes_of(preamble, names)
    exec(code, names)  # noqa: S102
    # The completion may define such a class again, and that one then serves.
    for name, kind in (*given.items(), *classes_of(preamble, names).items()):
        proxy.peer.codec.twin(kind, name)
    found = [(name, names[name]) for name in wanted if name in names]
    modules = tuple((name, each.__name__) for name, each in found if type(each) is ModuleType)
    return tuple(names), modules, tuple(pair for pair in found if type(pair[1]) is not ModuleType)


IN_COMPLETION: "dict[str, Any]" = {
    "load": run_completion,
    "get": lambda name: getattr(sys.modules[NAME], name),
    "import": load,
}

"""What each process does to its own objects when the other asks."""

import _operator
import sys

from temper_codec import OWN_MODULES
from temper_proxy import METHODS
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# No public attribute of these modules' objects leads to a frame, a module or a way to run code,
# but for SQLite's extensions.
OPEN_MODULES = (
    *("_io", "io", "tempfile", "csv", "_csv", "re", "random", "queue", "threading", "_thread"),
    *("argparse", "collections", "ipaddress", "logging", "sqlite3", "xml.etree.ElementTree"),
)
LABELS = ("__name__", "__qualname__", "__doc__")


def call(function: "Any", keywords: tuple[str, ...], *given: object) -> object:
    if not keywords:
        return function(*given)
    count = len(given) - len(keywords)
    return function(*given[:count], **dict(zip(keywords, given[count:], strict=True)))


def special(target: object, name: str, *arguments: object) -> object:
    if name not in METHODS or isinstance(target, type):
        raise AttributeError(name)
    return getattr(target, name)(*arguments)


def subclass(name: str, bases: "tuple[type, ...]", body: "Any") -> object:
    return load("types").new_class(name, bases, exec_body=lambda names: names.update(body))


class Tasks:
    """Awaitables that the other process waits for, in an event loop that runs when it asks."""

    def __init__(self) -> None:
        self.loop: Any = None
        self.tasks: list[Any] = []

    def start(self, awaitable: "Any") -> int:
        async def wait() -> object:
            return await awaitable

        self.loop = self.loop or load("asyncio").new_event_loop()
        self.tasks.append(self.loop.create_task(wait()))
        return len(self.tasks) - 1

    def step(self, number: int) -> tuple[object, ...]:
        """The task's result, or nothing while it has none."""
        events, task = load("asyncio").events, self.tasks[number]
        if not task.done() and not self.loop.is_running():
            # The tests may be waiting for the completion in a loop of their own.
            outer = events._get_running_loop()
            events._set_running_loop(None)
            try:
                for _ in range(8):
                    self.loop.call_soon(self.loop.stop)
                    self.loop.run_forever()
            finally:
                events._set_running_loop(outer)
        return (task.result(),) if task.done() else ()

    def cancel(self, number: int) -> None:
        self.tasks[number].cancel()


TASKS = Tasks()
COMMON: "dict[str, Any]" = {
    "special": special,
    "start": TASKS.start,
    "step": TASKS.step,
    "cancel": TASKS.cancel,
    "copy": lambda value: load("copy").copy(value),
    "deepcopy": lambda value: load("copy").deepcopy(value),
    "getitem": _operator.getitem,
    **{function.__name__: function for function in (repr, str, format, dir, hash, iter, len)},
}
IN_COMPLETION: "dict[str, Any]" = {
    **COMMON,
    **{function.__name__: function for function in (call, getattr, setattr, delattr, subclass)},
    "super": lambda kind, instance, name: getattr(super(kind, instance), name),
}


def is_tests_own(kind: type) -> bool:
    unittest = sys.modules.get("unittest")
    is_case = unittest is not None and issubclass(kind, unittest.TestCase)
    return kind.__module__ in OWN_MODULES and not is_case


def check_open(target: object, name: str) -> None:
    """Attributes lead from any object to the tests' source, so a completion sees only these."""
    kind = target if isinstance(target, type) else type(target)
    mock = sys.modules.get("unittest.mock")
    if type(name) is not str or name.startswith("__"):
        is_open = name in LABELS
    elif mock is not None and issubclass(kind, mock.NonCallableMock):
        # Its own attributes hold what the tests will ask it about.
        is_own = name == "method_calls" or hasattr(mock.AsyncMock, name)
        is_open = kind is not target and not is_own and not name.startswith("_")
    elif is_tests_own(kind):
        libraries = [base for base in kind.__mro__ if not is_tests_own(base)]
        is_inherited = any(name in vars(base) for base in libraries)
        harmless = (*OPEN_MODULES, "builtins", "enum")
        is_open = not is_inherited or all(base.__module__ in harmless for base in libraries)
    elif kind is target or name.startswith("_") or name.endswith("load_extension"):
        is_open = False
    elif kind.__name__ in ("generator", "async_generator"):
        is_open = name in ("send", "throw", "close", "asend", "athrow", "aclose")
    elif kind.__name__ == "function":
        is_open = name in vars(target)
    else:
        is_open = any(base.__module__ in OPEN_MODULES for base in kind.__mro__)
    if not is_open:
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r} for the answer")


def guarded_getattr(target: object, name: str) -> object:
    if name == "__dict__" and not isinstance(target, type) and is_tests_own(type(target)):
        return dict(vars(target))
    check_open(target, name)
    return getattr(target, name)


def guarded_setattr(target: object, name: str, value: object) -> None:
    check_open(target, name)
    kind = target if isinstance(target, type) else type(target)
    # The tests would call the completion's function in place of their own.
    if callable(getattr(kind, name, None)):
        raise TypeError(f"the answer may not replace the method {name!r} of the tests")
    setattr(target, name, value)


def guarded_call(function: object, keywords: tuple[str, ...], *given: object) -> object:
    # The completion learns the class of each object that it is given, which does not give it the
    # class.
    if isinstance(function, type) and not is_tests_own(function):
        raise TypeError(f"the answer may not make a {function.__name__!r} among the tests")
    return call(function, keywords, *given)


IN_TESTS: "dict[str, Any]" = {
    **COMMON,
    "call": guarded_call,
    "getattr": guarded_getattr,
    "setattr": guarded_setattr,
}

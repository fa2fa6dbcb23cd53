"""Stand-ins for the classes and objects that stay in the other process.

A proxy passes on what is done to it. In the tests' process it keeps back whatever would let the
completion agree with an expected value without having produced it.
"""

import _operator
import builtins
import sys

from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from temper_peer import Peer

# This process's end of the link, once it is open.
peer: "Peer" = None  # type: ignore[assignment]

ARITHMETIC = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
OPERATORS = {
    f"__{side}{name}__": (name, side == "r") for name in ARITHMETIC for side in ("", "r", "i")
}
COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
# A proxy has those of these that the original has.
PROTOCOLS = (
    *("iter", "next", "reversed", "len", "bool", "getitem", "setitem", "delitem", "enter"),
    *("aenter", "aiter", "anext", "neg", "pos", "abs", "invert", "round", "int", "float"),
    *("index", "complex", "bytes", "fspath"),
)
# An object that is no string, set or table, and has one of these, is there to say yes.
PREDICATES = ("startswith", "endswith", "equals", "issubset", "issuperset", "isdisjoint")


class ProxyClass(type):
    """The type of a stand-in for a class."""

    def __new__(cls, name: str, bases: "tuple[type, ...]", body: "dict[str, Any]") -> "Any":
        """A `class` statement with such a base makes its class in the base's process."""
        cell = body.pop("__classcell__", None)
        made = peer.ask("subclass", name, bases, tuple(body.items()))
        if cell is not None:
            cell.cell_contents = made
            sys._getframe(1).f_globals["super"] = remote_super
        return made

    def __call__(cls, /, *arguments: object, **keywords: object) -> "Any":
        return peer.call(cls, arguments, keywords)

    def __getattr__(cls, name: str) -> object:
        return get_attribute(cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        peer.ask("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        peer.ask("delattr", cls, name)

    def __bool__(cls) -> bool:
        return True

    # An enumeration has these three.
    def __iter__(cls) -> "Any":
        return peer.ask("iter", cls)

    def __len__(cls) -> "Any":
        return peer.ask("len", cls)

    def __getitem__(cls, key: object) -> object:
        return peer.ask("getitem", cls, key)


class Copy:
    """An exception, or an instance of a subclass of `tuple`, `str` or the like.

    It holds its own value, and so compares as its built-in base does.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> object:
        return get_attribute(self, name)

    def __repr__(self) -> "Any":
        return peer.ask("repr", self)

    def __str__(self) -> "Any":
        return peer.ask("str", self)


class Proxy(Copy):
    """Any other object."""

    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:
        peer.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        peer.ask("delattr", self, name)

    def __dir__(self) -> "Any":
        return peer.ask("dir", self)

    def __format__(self, spec: str) -> "Any":
        return peer.ask("format", self, spec)

    def __hash__(self) -> "Any":
        return peer.ask("hash", self)

    def __copy__(self) -> object:
        return peer.ask("copy", self)

    def __deepcopy__(self, _: object) -> object:
        return peer.ask("deepcopy", self)


def is_remote(value: object) -> bool:
    return type(value) is ProxyClass or type(type(value)) is ProxyClass


def is_named(value: object) -> bool:
    """Whether the tests name its class, so that its own operators are what they are about."""
    return any(kind.__name__ in peer.class_names for kind in type(value).__mro__)


def get_attribute(proxy: object, name: str) -> object:
    # NumPy would read memory at an address that the completion gives.
    is_unsafe = name.startswith("__array") or name == "__mro_entries__"
    if is_unsafe or (peer.guarded and name in PREDICATES and not is_named(proxy)):
        raise AttributeError(f"{type(proxy).__name__!r} object has no attribute {name!r}")
    return peer.ask("getattr", proxy, name)


def forward(name: str) -> "Callable[..., Any]":
    return lambda proxy, *arguments: peer.ask("special", proxy, name, *arguments)


def converted(proxy: "Any", other: object) -> object:
    """`proxy` as a value of the kind of `other`, which it is not shown."""
    if isinstance(other, int) and hasattr(type(proxy), "__int__") and int(proxy) == float(proxy):
        return int(proxy)
    if isinstance(other, (int, float)):
        return float(proxy)
    for kind in (str, list, tuple, set, frozenset, dict):
        if isinstance(other, kind):
            return kind(proxy)
    raise TypeError("not a built-in value")


def operator(name: str) -> "Any":
    return divmod if name == "divmod" else vars(_operator).get(name) or vars(_operator)[f"{name}_"]


def comparison(name: str) -> "Callable[[Any, Any], Any]":
    def compare(proxy: "Any", other: "Any") -> "Any":
        if not peer.guarded or is_remote(other):
            return peer.ask("special", proxy, name, other)
        if name == "__ne__":
            return not proxy == other  # noqa: SIM201
        try:
            if isinstance(other, (int, float, str, list, tuple, set, frozenset, dict)):
                holds = operator(name.strip("_"))(converted(proxy, other), other)
            else:
                holds = name == "__eq__" and repr(proxy) == repr(other)
        except (TypeError, ValueError):
            return NotImplemented
        if not holds:
            return NotImplemented if name == "__eq__" else False
        # The completion has shown the value, so it learns nothing from being asked.
        return peer.ask("special", proxy, name, other)

    return compare


def arithmetic(method: str) -> "Callable[[Any, Any], Any]":
    name, is_reflected = OPERATORS[method]

    def operate(proxy: "Any", other: "Any") -> "Any":
        # `abs(found - expected) < 0.1` holds for an object that subtracts to nothing.
        if not peer.guarded or is_remote(other) or (name != "sub" and is_named(proxy)):
            return peer.ask("special", proxy, method, other)
        try:
            own = converted(proxy, other)
        except (TypeError, ValueError):
            return NotImplemented
        return operator(name)(other, own) if is_reflected else operator(name)(own, other)

    return operate


def contains(proxy: "Any", item: object) -> "Any":
    if not peer.guarded or is_named(proxy):
        return peer.ask("special", proxy, "__contains__", item)
    return item in iter(proxy)


def call(proxy: object, /, *arguments: object, **keywords: object) -> object:
    return peer.call(proxy, arguments, keywords)


def bind(function: "Any", instance: object, _: object = None) -> object:
    return function if instance is None else load("types").MethodType(function, instance)


def leave(proxy: object, kind: object, error: "BaseException | None", _: object) -> bool:
    swallows = peer.ask("special", proxy, "__exit__", kind, error, None)
    return error is not None and bool(swallows) and peer.may_swallow(error)


async def leave_async(
    proxy: object, kind: object, error: "BaseException | None", _: object
) -> bool:
    swallows = await peer.ask("special", proxy, "__aexit__", kind, error, None)
    return error is not None and bool(swallows) and peer.may_swallow(error)


async def awaited(proxy: object) -> object:
    """Runs an awaitable in the other process's event loop, in turns with this one's."""
    asyncio = load("asyncio")
    task = peer.ask("start", proxy)
    try:
        while not (results := peer.ask("step", task)):
            await asyncio.sleep(0.001)
    except asyncio.CancelledError:
        peer.ask("cancel", task)
        raise
    return results[0]


def remote_super(*arguments: "Any") -> object:
    if not arguments:
        frame = sys._getframe(1)
        arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    if not is_remote(arguments[0]):
        return builtins.super(*arguments)
    return Super(*arguments)


class Super:
    """What `super()` gives in a class that lives in the other process."""

    def __init__(self, kind: type, instance: object) -> None:
        self.arguments = kind, instance

    def __getattribute__(self, name: str) -> object:
        return peer.ask("super", *object.__getattribute__(self, "arguments"), name)


METHODS: "dict[str, Any]" = {
    **{f"__{name}__": forward(f"__{name}__") for name in PROTOCOLS},
    **{name: comparison(name) for name in COMPARISONS},
    **{name: arithmetic(name) for name in OPERATORS},
    "__contains__": contains,
    "__call__": call,
    "__exit__": leave,
    "__aexit__": leave_async,
    "__await__": lambda proxy: awaited(proxy).__await__(),
}


def methods_of(kind: type) -> tuple[str, ...]:
    """The special methods that a stand-in for `kind` needs."""
    own = {name for base in kind.__mro__[:-1] for name in METHODS.keys() & vars(base).keys()}
    return tuple(sorted(own))


def make_class(
    name: str, bases: "tuple[type, ...]", methods: tuple[str, ...], poses_as: "type | None"
) -> type:
    """A stand-in for a class. Its instances pass `isinstance` for `poses_as`, a library's class."""
    body: dict[str, Any] = {"__slots__": ()}
    if any(not issubclass(base, Proxy) for base in bases):
        bases = tuple(base for base in bases if not issubclass(base, Proxy))
        if not any(issubclass(base, Copy) for base in bases):
            bases = (Copy, *bases)
    else:
        bases = bases or (Proxy,)
        body |= {method: METHODS[method] for method in methods}
        body["__hash__"] = Proxy.__hash__
        if poses_as not in (None, object):
            body["__class__"] = property(lambda _: poses_as)
        if name == "function":
            body["__get__"] = bind
            body["__doc__"] = property(lambda proxy: get_attribute(proxy, "__doc__"))
    return type.__new__(ProxyClass, name, bases, body)

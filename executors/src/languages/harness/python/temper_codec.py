"""Turns the values of a message into plain data, and back.

Standard values are copied. A mutable one is then shared: each message also carries what has
changed in it, so that arguments can be changed in place and keep their identity. Any other object
stays where it is, and the other process gets a proxy.
"""

import builtins
import sys
from _operator import is_

import temper_proxy as proxy
import temper_values as values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# By address, since a class may claim to equal one of these.
SCALARS = frozenset(map(id, (type(None), bool, int, float, str, bytes)))
# An instance of a subclass of one of these is copied with its value.
COPIED: "tuple[Any, ...]" = (int, float, str, bytes, tuple, frozenset)
# Their classes decide whether a test has passed, or compare by their operands' methods.
UNTRUSTED = ("unittest", "pytest", "_pytest", "doctest")
NOT_POSED_AS = (*UNTRUSTED, "numpy", "pandas")
# The modules that hold the completion and the tests.
OWN_MODULES = ("solution", "test_solution", "__main__")
# The most that stays shared between calls, since each message looks all of it over.
SHARED_BYTES = 16 << 10


class Shared:
    """A mutable value that both processes hold, with the items that they last agreed on."""

    __slots__ = ("items", "kind", "value")

    def __init__(self, value: object, kind: values.Mutable) -> None:
        self.value, self.kind = value, kind
        self.items: list[object] | None = None


class Codec:
    def __init__(self, guarded: bool) -> None:
        self.guarded = guarded
        # Ours, by address. They are kept alive so that no address is used again.
        self.objects: dict[int, Any] = {}
        # Stand-ins for theirs, by their number, and those numbers by the stand-ins' address.
        self.proxies: dict[int, Any] = {}
        self.numbers: dict[int, int] = {}
        self.described: set[int] = set()
        self.shared: list[Shared] = []
        self.places: dict[int, int] = {}
        self.shared_bytes = 0
        # Hashing a proxy takes a message, while other values are still empty.
        self.is_filling = False
        self.mutable = dict(values.MUTABLE)
        self.names: dict[type, str] = {}
        self.new_classes: list[tuple[Any, ...]] = []
        self.new_shared: list[tuple[str, object]] = []

    def twin(self, kind: type, name: str) -> None:
        """Shares the instances of a class that both processes have defined for themselves."""

        def fill(instance: object, items: "list[Any]") -> None:
            values.fill_attributes(instance, items)
            # The completion may not put anything in front of a method that the tests call.
            for field in [field for field in vars(instance) if callable(getattr(kind, field, 0))]:
                del vars(instance)[field]

        self.names[kind] = f"twin.{name}"
        twin = values.Mutable(lambda: object.__new__(kind), values.attributes, fill)
        self.mutable[f"twin.{name}"] = twin

    def pack(self, items: "Iterable[object]", thorough: bool) -> "tuple[Any, ...]":
        """Unless it is `thorough`, changes to large shared values wait for a later message."""
        self.new_classes, self.new_shared = [], []
        start = len(self.shared)
        is_whole = not self.is_filling and (thorough or self.shared_bytes <= SHARED_BYTES)
        place = 0 if is_whole else start
        fills = []
        try:
            data = self.encode_all(items)
            while place < len(self.shared):
                entry = self.shared[place]
                found = list(entry.kind.items(entry.value))
                if entry.items is None or not are_same(found, entry.items):
                    fills.append((place, self.encode_all(found)))
                    self.settle(entry, found)
                place += 1
        except BaseException:
            self.truncate(start)
            self.described -= {number for number, *_ in self.new_classes}
            raise
        return start, self.new_classes, self.new_shared, fills, data

    def unpack(self, message: "Any") -> "list[Any]":
        start, classes, shared, fills, data = message
        self.truncate(start)
        for number, name, bases, methods, library in classes:
            poses_as = self.find_class(library[0], library[1], NOT_POSED_AS)
            bases = tuple(map(self.as_base, self.decode_all(bases)))
            self.register(number, proxy.make_class(name, bases, methods, poses_as))
        for name, parts in shared:
            kind = self.mutable[name]
            self.share(kind.build(*self.decode_all(parts)), kind)
        was_filling, self.is_filling = self.is_filling, True
        # What a value holds comes after it, and must be whole before it is hashed.
        for place, items in reversed(fills):
            entry = self.shared[place]
            entry.kind.fill(entry.value, self.decode_all(items))
            self.settle(entry, list(entry.kind.items(entry.value)))
        self.is_filling = was_filling
        return self.decode_all(data)

    def truncate(self, count: int) -> None:
        """Stops sharing all but the first `count` values."""
        if count < len(self.shared):
            for entry in self.shared[count:]:
                del self.places[id(entry.value)]
            del self.shared[count:]
            self.shared_bytes = sum(sys.getsizeof(entry.value) for entry in self.shared)

    def share(self, value: object, kind: values.Mutable) -> int:
        place = self.places[id(value)] = len(self.shared)
        self.shared.append(Shared(value, kind))
        return place

    def settle(self, entry: Shared, items: list[object]) -> None:
        grown = 8 * (len(items) - len(entry.items)) if entry.items is not None else None
        self.shared_bytes += sys.getsizeof(entry.value) if grown is None else grown
        entry.items = items

    def register(self, number: int, stand_in: "Any") -> "Any":
        self.proxies[number] = stand_in
        self.numbers[id(stand_in)] = number
        return stand_in

    def encode_all(self, items: "Any") -> object:
        """A list holds only scalars, and needs no decoding."""
        if SCALARS.issuperset(map(id, map(type, items))):
            return list(items)
        return tuple([item if id(type(item)) in SCALARS else self.encode(item) for item in items])

    def decode_all(self, data: "Any") -> "list[Any]":
        if type(data) is list:
            return data
        return [self.decode(*item) if type(item) is tuple else item for item in data]

    def encode(self, value: "Any") -> "tuple[Any, ...]":
        kind, address = type(value), id(value)
        if kind is tuple:
            return "tuple", self.encode_all(value)
        if address in self.numbers:
            return "yours", self.numbers[address]
        if address in self.places:
            return "shared", self.places[address]
        name = self.names.get(kind) or self.names.setdefault(kind, values.name_of(kind))
        if name in self.mutable:
            mutable = self.mutable[name]
            self.new_shared.append((name, self.encode_all(mutable.parts(value))))
            return "shared", self.share(value, mutable)
        if name in values.IMMUTABLE:
            return "value", name, self.encode_all(values.IMMUTABLE[name].parts(value))
        if self.guarded and (pickled := library_object(value)):
            return "pickle", pickled
        if issubclass(kind, type):
            return self.encode_class(value, is_given=True)
        self.objects[address] = value
        state: tuple[object, ...] = ()
        if issubclass(kind, BaseException):
            state = value.args, tuple(vars(value).items()) if is_library(kind) else ()
        elif issubclass(kind, COPIED):
            base = next(base for base in COPIED if issubclass(kind, base))
            state = (value_of(value, base),)
        return "object", address, self.encode_class(kind), self.encode_all(state)

    def encode_class(self, kind: type, is_given: bool = False) -> "tuple[Any, ...]":
        if id(kind) in self.numbers:
            return "yours", self.numbers[id(kind)]
        is_standard = vars(builtins).get(kind.__name__) is kind or is_value_type(kind)
        is_real_base = kind in COPIED or issubclass(kind, BaseException)
        if (is_standard and is_given) or (is_real_base and is_library(kind)):
            return "class", kind.__module__, kind.__qualname__
        self.objects[id(kind)] = kind
        if id(kind) not in self.described:
            bases = tuple(self.encode_class(base) for base in kind.__bases__ if base is not object)
            library = next(base for base in kind.__mro__ if base.__module__ not in OWN_MODULES)
            place = library.__module__, library.__qualname__
            self.new_classes.append((id(kind), kind.__name__, bases, proxy.methods_of(kind), place))
            self.described.add(id(kind))
        return "proxy", id(kind)

    def decode(self, tag: str, first: "Any", *rest: "Any") -> "Any":
        if tag == "shared":
            return self.shared[first].value
        if tag == "tuple":
            return tuple(self.decode_all(first))
        if tag == "yours":
            return self.objects[first]
        if tag == "proxy":
            return self.proxies[first]
        if tag == "value":
            return values.IMMUTABLE[first].build(*self.decode_all(rest[0]))
        if tag == "class":
            return self.decode_class(first, rest[0])
        if tag == "pickle" and not self.guarded:
            return values.load("_pickle").loads(first)
        if first not in self.proxies:
            self.register(first, instantiate(self.decode(*rest[0]), *self.decode_all(rest[1])))
        stand_in = self.proxies[first]
        # `asyncio` takes only a real coroutine.
        return proxy.awaited(stand_in) if type(stand_in).__name__ == "coroutine" else stand_in

    def decode_class(self, module: str, name: str) -> type:
        kind = self.find_class(module, name, UNTRUSTED)
        if kind is None:
            # An exception of a library that this process has not imported.
            return type(name, (Exception,), {"__module__": module})
        if module == "builtins" or is_value_type(kind) or issubclass(kind, BaseException):
            return kind
        raise TypeError("not a standard class")

    def find_class(self, module: str, name: str, refused: tuple[str, ...]) -> "type | None":
        if self.guarded and (module.partition(".")[0] in refused or module in OWN_MODULES):
            return None
        kind = getattr(sys.modules.get(module), name, None)
        if module == "builtins" and not isinstance(kind, type):
            kinds = vars(values.load("types")).values()
            kind = next((each for each in kinds if getattr(each, "__name__", "") == name), None)
        return kind if isinstance(kind, type) else None

    def as_base(self, base: "Any") -> type:
        """No class but these may lend its `==` to an object that the completion makes."""
        if type(base) is proxy.ProxyClass or base in COPIED or issubclass(base, BaseException):
            kind: type = base
            return kind
        raise TypeError("not a base")


def are_same(found: list[object], agreed: list[object]) -> bool:
    if len(found) == 1 and type(found[0]) is bytes:
        return len(agreed) == 1 and type(agreed[0]) is bytes and found == agreed
    return len(found) == len(agreed) and all(map(is_, found, agreed))


def is_library(kind: type) -> bool:
    """Whether it can be found by its name, outside the completion and the tests."""
    module = str(kind.__module__)
    return module not in OWN_MODULES and getattr(sys.modules.get(module), kind.__name__, 0) is kind


def is_value_type(kind: type) -> bool:
    name = values.name_of(kind)
    return (name in values.IMMUTABLE or name in values.MUTABLE) and is_library(kind)


def value_of(instance: "Any", base: "Any") -> object:
    if base is str:
        return str.__str__(instance)
    return base(base.__iter__(instance)) if base in (tuple, frozenset) else base(instance)


def library_object(value: "Any") -> bytes:
    """An object of a package, or a library's function or class, as a pickle. Else nothing.

    The completion then has its own, and cannot use the tests' to run code among them.
    """
    is_global = type(value).__name__ in ("function", "builtin_function_or_method", "type")
    package = str(value.__module__ if is_global else type(value).__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names
    if package in (*OWN_MODULES, *UNTRUSTED, "None") or package.startswith("temper_"):
        return b""
    if is_standard and not is_global and type(value).__name__ != "method_descriptor":
        return b""
    try:
        pickled: bytes = values.load("_pickle").dumps(value)
    except Exception:  # noqa: BLE001
        return b""
    return b"" if any(name.encode() in pickled for name in OWN_MODULES) else pickled


def instantiate(kind: "Any", *state: "Any") -> object:
    """An instance of a stand-in class, or of a library's exception."""
    is_proxy = type(kind) is proxy.ProxyClass
    if issubclass(kind, BaseException):
        arguments, fields = state
        error = kind.__new__(kind, *arguments)
        error.args = arguments
        if not is_proxy:
            try:
                error.__init__(*arguments)
            except TypeError:
                pass
            error.args = arguments
            vars(error).update((name, value) for name, value in fields if not hasattr(kind, name))
        return error
    if not is_proxy:
        raise TypeError("not a stand-in")
    for base in COPIED:
        if issubclass(kind, base):
            return base.__new__(kind, *state)
    return object.__new__(kind)

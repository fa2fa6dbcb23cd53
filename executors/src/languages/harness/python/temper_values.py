"""Takes standard values apart into plain data, and builds them again in the other process.

A value that the tests receive is so of a type that the completion has had no hand in, whatever the
completion's process claims. Types go by their package and name, so that none is imported until it
is met.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Parts = Callable[[Any], tuple[Any, ...]]


class Immutable:
    """A type that is built once, by `build(*parts(value))`."""

    def __init__(self, parts: "Parts", build: "Callable[..., object]") -> None:
        self.parts, self.build = parts, build


class Mutable:
    """A type that is built empty and then filled, and filled again whenever the original changes."""

    def __init__(
        self,
        build: "Callable[..., object]",
        items: "Callable[[Any], Iterable[object]]",
        fill: "Callable[[Any, list[Any]], object]",
        parts: "Parts" = lambda _: (),
    ) -> None:
        self.build, self.items, self.fill, self.parts = build, items, fill, parts


def name_of(kind: type) -> str:
    package = str(kind.__module__).partition(".")[0]
    # NumPy has dozens of types of scalar.
    if package == "numpy" and issubclass(kind, load("numpy").generic):
        return "numpy.generic"
    return f"{package}.{kind.__name__}"


def load(module: str) -> "Any":
    __import__(module)
    return sys.modules[module]


def constructor(name: str) -> "Callable[..., Any]":
    module, _, kind = name.rpartition(".")
    return lambda *parts: getattr(load(module), kind)(*parts)


def fields(*names: str) -> "Parts":
    return lambda value: tuple(getattr(value, name) for name in names)


def text(value: object) -> tuple[str]:
    return (str(value),)


def members(value: "Any") -> "tuple[Any, ...]":
    return (tuple(value),)


def keys_then_values(mapping: "Any") -> list[object]:
    return [*mapping, *mapping.values()]


def fill_mapping(mapping: "Any", items: "list[Any]") -> None:
    mapping.clear()
    # A `Counter` would count the pairs.
    mapping.update(dict(zip(items, items[len(items) // 2 :], strict=False)))


def fill_sequence(sequence: "Any", items: "list[Any]") -> None:
    sequence.clear()
    sequence.extend(items)


def fill_set(members: "set[object]", items: "list[Any]") -> None:
    members.clear()
    members.update(items)


def fill_attributes(value: object, items: "list[Any]") -> None:
    fill_mapping(vars(value), items)


def attributes(value: object) -> list[object]:
    return keys_then_values(vars(value))


def mapping(name: str, parts: "Parts" = lambda _: ()) -> Mutable:
    return Mutable(constructor(name), keys_then_values, fill_mapping, parts)


def array_items(array: "Any") -> list[object]:
    return list(array.flat) if array.dtype.hasobject else [array.tobytes()]


def fill_array(array: "Any", items: "list[Any]") -> None:
    if array.dtype.hasobject:
        for index, item in enumerate(items):
            array.flat[index] = item
    else:
        array[...] = load("numpy").frombuffer(items[0], array.dtype).reshape(array.shape)


def array_parts(array: "Any") -> "tuple[Any, ...]":
    return array.shape, tuple(array.dtype.descr) if array.dtype.names else array.dtype.str


def empty_array(shape: tuple[int, ...], dtype: "Any") -> "Any":
    return load("numpy").zeros(shape, dtype if type(dtype) is str else list(dtype))


def build_scalar(dtype: str, data: bytes) -> object:
    array = empty_array((), dtype)
    # An empty string has no bytes.
    if data:
        fill_array(array, [data])
    return array[()]


def build_timestamp(utc: object, zone: "str | None") -> object:
    moment = load("pandas").Timestamp(utc)
    return moment.tz_localize("UTC").tz_convert(zone) if zone else moment


def column_parts(column: "Any") -> "tuple[Any, ...]":
    """Of a pandas `Series` or `Index`."""
    if column.dtype == "category":
        array = column.array
        return "category", tuple(array.codes.tolist()), array.categories, array.ordered
    return str(column.dtype), tuple(column.tolist())


def build_column(dtype: str, items: "tuple[Any, ...]", *categories: "Any") -> "Any":
    pandas = load("pandas")
    if categories:
        return pandas.Categorical.from_codes(items, *categories)
    return pandas.Series(list(items), dtype=dtype)


def build_index(column: "Any", name: object, frequency: "str | None" = None) -> object:
    index = load("pandas").Index(build_column(*column), tupleize_cols=False).rename(name)
    return type(index)(index, freq=frequency) if frequency else index


def build_series(column: "Any", index: object, name: object) -> "Any":
    return load("pandas").Series(build_column(*column)).set_axis(index).rename(name)


def build_frame(columns: "Any", index: object, names: object) -> object:
    series = {place: build_series(column, index, None) for place, column in enumerate(columns)}
    return load("pandas").DataFrame(series, index=index).set_axis(names, axis=1)


def frame_parts(frame: "Any") -> "tuple[Any, ...]":
    return tuple(column_parts(column) for _, column in frame.items()), frame.index, frame.columns


DATE = ("year", "month", "day")
TIME = ("hour", "minute", "second", "microsecond", "tzinfo")
SPAN = fields("start", "stop", "step")
# These are built by calling their type on their parts.
CALLED: "dict[str, Parts]" = {
    "builtins.classmethod": fields("__func__"),
    "builtins.complex": fields("real", "imag"),
    "builtins.frozenset": members,
    "builtins.property": fields("fget", "fset", "fdel"),
    "builtins.range": SPAN,
    "builtins.slice": SPAN,
    "builtins.staticmethod": fields("__func__"),
    "array.array": lambda array: (array.typecode, array.tobytes()),
    "datetime.date": fields(*DATE),
    "datetime.datetime": fields(*DATE, *TIME),
    "datetime.time": fields(*TIME),
    "datetime.timedelta": fields("days", "seconds", "microseconds"),
    "datetime.timezone": lambda zone: zone.__getinitargs__(),
    "decimal.Decimal": text,
    "fractions.Fraction": fields("numerator", "denominator"),
    "pandas.Interval": fields("left", "right", "closed"),
    "pandas.Period": lambda period: (str(period), period.freqstr),
    "pandas.Timedelta": lambda span: (span.to_timedelta64(),),
    "pathlib.PosixPath": text,
    "pathlib.PurePosixPath": text,
    "pathlib.PureWindowsPath": text,
    "pathlib.WindowsPath": text,
    "uuid.UUID": text,
    "zoneinfo.ZoneInfo": fields("key"),
}
INDEX = Immutable(
    lambda index: (column_parts(index), index.name, getattr(index, "freqstr", None)), build_index
)
IMMUTABLE: dict[str, Immutable] = {
    **{name: Immutable(parts, constructor(name)) for name, parts in CALLED.items()},
    "builtins.dict_items": Immutable(members, lambda items: dict(items).items()),
    "builtins.dict_keys": Immutable(members, lambda keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": Immutable(members, lambda values: dict(enumerate(values)).values()),
    "builtins.ellipsis": Immutable(fields(), lambda: ...),
    "builtins.NotImplementedType": Immutable(fields(), lambda: NotImplemented),
    "numpy.generic": Immutable(
        lambda scalar: (scalar.dtype.str, scalar.tobytes()),
        build_scalar,
    ),
    "pandas.CategoricalIndex": INDEX,
    "pandas.DataFrame": Immutable(frame_parts, build_frame),
    "pandas.DatetimeIndex": INDEX,
    "pandas.Index": INDEX,
    "pandas.MultiIndex": Immutable(
        lambda index: (tuple(index), tuple(index.names)),
        lambda rows, names: load("pandas").MultiIndex.from_tuples(rows, names=names),
    ),
    "pandas.NAType": Immutable(fields(), lambda: load("pandas").NA),
    "pandas.NaTType": Immutable(fields(), lambda: load("pandas").NaT),
    "pandas.RangeIndex": Immutable(
        fields("start", "stop", "step", "name"),
        lambda *parts: load("pandas").RangeIndex(*parts[:3], name=parts[3]),
    ),
    "pandas.Series": Immutable(
        lambda series: (column_parts(series), series.index, series.name), build_series
    ),
    "pandas.Timestamp": Immutable(
        lambda moment: (moment.to_datetime64(), moment.tz and str(moment.tz)), build_timestamp
    ),
    "re.Pattern": Immutable(fields("pattern", "flags"), constructor("re.compile")),
}
MUTABLE: dict[str, Mutable] = {
    "builtins.bytearray": Mutable(
        bytearray, lambda data: [bytes(data)], lambda data, items: fill_sequence(data, items[0])
    ),
    "builtins.dict": Mutable(dict, keys_then_values, fill_mapping),
    "builtins.list": Mutable(list, iter, fill_sequence),
    "builtins.set": Mutable(set, iter, fill_set),
    "collections.Counter": mapping("collections.Counter"),
    "collections.OrderedDict": mapping("collections.OrderedDict"),
    "collections.defaultdict": mapping("collections.defaultdict", fields("default_factory")),
    "collections.deque": Mutable(
        constructor("collections.deque"), iter, fill_sequence, lambda queue: ((), queue.maxlen)
    ),
    "numpy.ndarray": Mutable(empty_array, array_items, fill_array, array_parts),
    "types.SimpleNamespace": Mutable(
        constructor("types.SimpleNamespace"), attributes, fill_attributes
    ),
}

"""Plain data as JSON text, without the cost of importing `json`.

Types are matched exactly, so no method of the completion's has a say in what a value is.
"""

import _json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORDS = {
    "None": "null",
    "True": "true",
    "False": "false",
    "nan": "NaN",
    "inf": "Infinity",
    "-inf": "-Infinity",
}


class NotPlain(Exception):
    """A value that JSON cannot hold."""


class Options:
    """What the C scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(text: str) -> "Any":
    options: Any = Options
    return _json.make_scanner(options)(text, 0)[0]


def dumps(value: "Any") -> str:
    kind = type(value)
    if kind is str:
        return _json.encode_basestring_ascii(value)
    if is_scalar(value):
        text = repr(value)
        return WORDS.get(text, text)
    if kind is list or kind is tuple:
        return "[" + ", ".join([dumps(item) for item in value]) + "]"
    if is_dict(value):
        return "{" + ", ".join([f"{key(k)}: {dumps(v)}" for k, v in kind.items(value)]) + "}"
    if is_numpy(value, "generic", "ndarray"):
        return dumps(value.tolist())
    raise NotPlain(f"an object of type {kind.__name__!r}")


def is_scalar(value: object) -> bool:
    kind = type(value)
    return kind is int or kind is str or kind is float or kind is bool or value is None


def is_dict(value: object) -> bool:
    """Whether it is a dict, or one of the three kinds of dict in the standard library."""
    kind, collections = type(value), sys.modules.get("collections")
    names = ("Counter", "defaultdict", "OrderedDict")
    return kind is dict or any(kind is getattr(collections, name, None) for name in names)


def is_numpy(value: object, *classes: str) -> bool:
    """A completion may pose as NumPy, which only lets it choose the plain data it returns."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and any(isinstance(value, getattr(numpy, name)) for name in classes)


def key(value: object) -> str:
    """JSON has only strings as keys, so a task can only have written `{1: 2}` as `{"1": 2}`."""
    if not is_scalar(value):
        raise NotPlain(f"a dict with a key of type {type(value).__name__!r}")
    return dumps(value if type(value) is str else dumps(value))

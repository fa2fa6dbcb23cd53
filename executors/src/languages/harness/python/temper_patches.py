"""Repeats in the completion's process what the tests do to their own.

That is patched functions, replaced streams, seeds, variables and the working folder. Nothing goes
the other way but warnings and log records, so the completion cannot patch the tests.
"""

import builtins
import sys

import temper_proxy as proxy
from temper_codec import OWN_MODULES
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

ABSENT = object()
STREAMS = {sys: ("stdin", "stdout", "stderr", "argv"), builtins: ("input", "print", "open")}


class Watch:
    """An attribute of a module or a class."""

    def __init__(self, names: "Mapping[str, object]", place: tuple[str, str, str]) -> None:
        self.names, self.place, self.name = names, place, place[2]
        self.original = self.sent = names.get(self.name, ABSENT)


class Setting:
    """Something else, which is sent as `value()` whenever `version()` has changed."""

    def __init__(self, name: str, version: "Callable[[], object]", value: "Any" = None) -> None:
        self.name, self.version, self.value = name, version, value or version
        self.sent = version()


class Patches:
    """In the tests' process. Only what `source` mentions is looked out for."""

    def __init__(self, source: bytes) -> None:
        self.watches: dict[tuple[str, str, str], Watch] = {}
        self.settings: list[Setting] = []
        for module, names in STREAMS.items():
            for name in names:
                self.watch(module, name)
        if b"patch" in source and b"mock" in source:
            self.follow_mock()
        if b"monkeypatch" in source.lower():
            self.follow_monkeypatch()
        if b"seed(" in source:
            self.follow_seed("random")
            if b"np.random" in source or b"numpy.random" in source:
                self.follow_seed("numpy.random")
        if b"environ" in source or b"setenv" in source:
            self.settings.append(Setting("environ", lambda: tuple(load("os").environ.items())))
        if b"chdir" in source:
            self.settings.append(Setting("folder", load("os").getcwd))
        if b"setrecursionlimit" in source:
            self.settings.append(Setting("recursion", sys.getrecursionlimit))
        if b"warn" in source.lower():
            proxy.peer.ask("setting", "warnings", lambda *warning: warn(*warning))
        if b"assertLogs" in source or b"caplog" in source:
            proxy.peer.ask("setting", "logs", lambda *record: log(*record))

    def watch(self, target: "Any", name: str) -> None:
        if isinstance(target, type) and not proxy.is_remote(target):
            place = target.__module__, target.__qualname__, name
            if place[0] in OWN_MODULES:
                return
        elif type(target) is type(sys):
            place = "solution" if target.__name__ in OWN_MODULES else target.__name__, "", name
        else:
            return
        self.watches.setdefault(place, Watch(vars(target), place))

    def follow_mock(self) -> None:
        patch = load("unittest.mock")._patch
        get_original = patch.get_original

        def watch_first(patcher: "Any") -> object:
            self.watch(patcher.getter(), patcher.attribute)
            return get_original(patcher)

        patch.get_original = watch_first

    def follow_monkeypatch(self) -> None:
        monkeypatch = load("_pytest.monkeypatch")
        set_attribute = monkeypatch.MonkeyPatch.setattr

        def watch_first(patcher: object, target: "Any", *rest: "Any", **keywords: "Any") -> None:
            if isinstance(target, str):
                self.watch(*reversed(monkeypatch.derive_importpath(target, False)))
            else:
                self.watch(target, rest[0] if rest else keywords["name"])
            set_attribute(patcher, target, *rest, **keywords)

        monkeypatch.MonkeyPatch.setattr = watch_first

    def follow_seed(self, name: str) -> None:
        module = load(name)
        seeds: list[None] = []
        seed = module.seed

        def count_first(*arguments: object, **keywords: object) -> None:
            seeds.append(None)
            seed(*arguments, **keywords)

        module.seed = count_first
        state = module.getstate if name == "random" else module.get_state
        self.settings.append(Setting(name, seeds.__len__, state))

    def send_changes(self) -> None:
        for watch in self.watches.values():
            value = watch.names.get(watch.name, ABSENT)
            if value is not watch.sent:
                watch.sent = value
                replacement = () if value is watch.original else (value,)
                proxy.peer.ask("patch", watch.place, *replacement)
        for setting in self.settings:
            version = setting.version()
            if version != setting.sent:
                setting.sent = version
                proxy.peer.ask("setting", setting.name, setting.value())


def warn(message: str, category: type[Warning]) -> None:
    load("warnings").warn(message, category)


def log(logger: str, level: int, message: str) -> None:
    load("logging").getLogger(logger).log(level, message)


# The rest runs in the completion's process.
originals: dict[tuple[str, str, str], object] = {}


def patch(place: tuple[str, str, str], *replacement: object) -> None:
    """With no replacement, puts the original back."""
    module, path, name = place
    target = load(module)
    for step in filter(None, path.split(".")):
        target = getattr(target, step)
    original = originals.setdefault(place, vars(target).get(name, ABSENT))
    value = replacement[0] if replacement else original
    if value is ABSENT:
        delattr(target, name)
    else:
        setattr(target, name, value)


def set_environ(items: "Any") -> None:
    environ = load("os").environ
    environ.clear()
    environ.update(items)


def send_warnings(send: "Any") -> None:
    warnings = load("warnings")
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, category, *_: send(str(message), category)


def send_logs(send: "Any") -> None:
    logging = load("logging")
    handler = logging.Handler()
    handler.emit = lambda record: send(record.name, record.levelno, record.getMessage())
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.DEBUG)


SETTINGS: "dict[str, Callable[[Any], object]]" = {
    "environ": set_environ,
    "folder": lambda folder: load("os").chdir(folder),
    "logs": send_logs,
    "numpy.random": lambda state: load("numpy.random").set_state(state),
    "random": lambda state: load("random").setstate(state),
    "recursion": sys.setrecursionlimit,
    "warnings": send_warnings,
}
IN_COMPLETION = {"patch": patch, "setting": lambda name, value: SETTINGS[name](value)}

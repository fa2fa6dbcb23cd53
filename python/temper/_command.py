"""Running the `temper` command, and talking to it in JSON lines."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Row = dict[str, Any]
StrPath = str | os.PathLike[str]

# The status for bad usage, config or input.
BAD_INPUT = 2


def run(
    arguments: Iterable[str], respond: Callable[[Row], object] = lambda _: None, quiet: bool = False
) -> list[Row]:
    """The rows that a command prints. What `respond` gives for one, unless None, is its reply.

    An exception here, such as KeyboardInterrupt, stops the command as Ctrl-C would. A `quiet` one
    logs only warnings.
    """
    defaults = {"TEMPER_PYTHON": sys.executable} | ({"TEMPER_LOG": "warn"} if quiet else {})
    child = subprocess.Popen(
        [program(), *arguments, "--json"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A notebook shows only what goes through `sys.stderr`.
        stderr=None if sys.stderr.isatty() else subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={**defaults, **os.environ, "TEMPER_CALLER": "python"},
    )
    assert child.stdin and child.stdout
    relay = threading.Thread(target=show, args=[child.stderr or []], daemon=True)
    relay.start()
    rows = []
    with child:
        try:
            for row in map(json.loads, child.stdout):
                if (reply := respond(row)) is None:
                    rows.append(row)
                else:
                    print(json.dumps(reply), file=child.stdin, flush=True)
        except BaseException:
            child.terminate()
            child.stdout.read()
            raise
        finally:
            relay.join(timeout=1)
    if child.returncode != 0:
        said = rows[-1].get("error") if rows else None
        kind = ValueError if child.returncode == BAD_INPUT else RuntimeError
        raise kind(said or f"temper ended with status {child.returncode}")
    return rows


def flags(settings: Mapping[str, object] | None = None, **named: object) -> list[str]:
    """`--set` for each of `settings`, and a flag for each other argument that is not None."""
    given = [f"--{name.replace('_', '-')}={v}" for name, v in named.items() if v is not None]
    return given + [f"--set={key}={toml(value)}" for key, value in (settings or {}).items()]


def toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    if value is None:
        raise ValueError("a setting cannot be None. Leave it out to get its default")
    return json.dumps(value, ensure_ascii=False, default=os.fspath)


def program() -> str:
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    if found := shutil.which("temper", path=os.pathsep.join(folders)):
        return found
    raise FileNotFoundError("the `temper` command is missing. Install its wheel, or put it on PATH")


def show(lines: Iterable[str]) -> None:
    for line in lines:
        sys.stderr.write(line)

"""Compiles the completion, reports on it, and prepares the module that it runs in.

The report is the first lines of stderr: `started`, then `trivial` or `attempt` if the completion
compiles. It is written before any of the completion runs, so the completion cannot forge it.

The harness imports only what is built in or written in C: `re` alone costs as much as starting
Python.
"""

import _ast
import _warnings
import builtins
import sys

from temper_trivial import is_trivial

if sys.platform == "win32":
    import nt as posix
else:
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any, NoReturn

FILE = "main.py"
PREAMBLE = "preamble.py"


def report(line: str) -> None:
    posix.write(2, line.encode(errors="replace") + b"\n")


def write_all(fd: int, data: bytes) -> None:
    written = posix.write(fd, data)
    while written < len(data):
        written += posix.write(fd, memoryview(data)[written:])


def tell(fd: int, line: str) -> None:
    """Writes a line for the judge."""
    write_all(fd, f"\x1e{line}\n".encode(errors="replace"))


def prepare() -> None:
    """Makes this process look like `python main.py`, but for chance."""
    if sys.platform == "win32":
        # So that a program reads and prints the same bytes on every system.
        streams: Any = (sys.stdout, sys.stderr, sys.stdin)
        for stream in streams:
            stream.reconfigure(newline="\n")
    sys.argv[:] = [FILE]
    sys.meta_path.insert(0, SeedRandom())
    # `site` would have added these.
    vars(builtins).update(exit=leave, quit=leave)


def compile_quietly(source: bytes, file: str, flags: int = 0) -> "Any":
    """Compiles without warnings, which would get in among the lines of the report."""
    filters: Any = _warnings.filters
    filters.insert(0, ("ignore", None, Warning, None, 0))
    try:
        return compile(source, file, "exec", flags, dont_inherit=True)
    finally:
        del filters[0]


def parse(source: bytes, file: str) -> _ast.Module:
    tree: _ast.Module = compile_quietly(source, file, _ast.PyCF_ONLY_AST)
    return tree


def read(file: str) -> bytes:
    with open(file, "rb", buffering=0) as opened:
        return opened.readall()


def compile_preamble() -> "CodeType | None":
    """What the task runs first, if anything. A failure here is not the completion's."""
    if not posix.access(PREAMBLE, posix.F_OK):
        return None
    code: CodeType = compile_quietly(read(PREAMBLE), PREAMBLE)
    return code


def inspect(entry_points: "set[str] | None") -> "CodeType":
    """Reports on the completion, and exits unless it compiles. A script has no entry points."""
    source = read(FILE)
    try:
        code: CodeType = compile_quietly(source, FILE)
        tree = parse(source, FILE)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
        report(describe(error))
        posix._exit(1)
    report("trivial" if is_trivial(tree, entry_points) else "attempt")
    return code


def new_module(name: str, preamble: "CodeType | None") -> "dict[str, Any]":
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = FILE
    if preamble:
        exec(preamble, vars(module))  # noqa: S102
    return vars(module)


def divert_stdout() -> int:
    """Sends prints to stderr, where they still count as output. Returns the real stdout."""
    stdout = posix.dup(1)
    posix.dup2(2, 1)
    return stdout


def close_stdin() -> None:
    # A pipe, since an AppContainer may be refused the null device.
    empty, unused = posix.pipe()
    posix.close(unused)
    posix.dup2(empty, 0)
    posix.close(empty)


def describe(error: BaseException) -> str:
    """One line that starts with the exception's name."""
    try:
        message = " ".join(str(error)[:400].split())
    except Exception:  # noqa: BLE001
        message = ""
    return type(error).__name__ + (f": {message}" if message else "")


def leave(code: "str | int | None" = None) -> "NoReturn":
    raise SystemExit(code)


class SeedRandom:
    """Seeds `random` if it is ever imported, so that a verdict repeats."""

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name != "random":
            return None
        spec: Any = sys.meta_path[-1].find_spec(name, None)
        execute = spec.loader.exec_module

        def execute_and_seed(module: "ModuleType") -> None:
            execute(module)
            # `random` has imported `os`.
            module.seed(int(sys.modules["os"].environ.get("PYTHONHASHSEED", "0")))

        spec.loader.exec_module = execute_and_seed
        seeded: ModuleSpec = spec
        return seeded

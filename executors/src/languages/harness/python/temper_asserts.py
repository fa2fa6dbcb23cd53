"""Runs the tests on stdin in this process, and the completion in a child.

The child is started before the tests are read, so they are never in its memory, and the sandbox
keeps it out of ours. Stdin starts with a line: the secret, the runner, and any entry point.
"""

import _ast as ast
import _signal
import sys

import temper_completion as completion
import temper_operations as operations
import temper_patches as patches
import temper_pytest
import temper_runner as runner
import temper_solution as solution
from temper_peer import Peer
from temper_reporter import FILE, Reporter, line_of
from temper_trivial import walk

if sys.platform == "win32":
    import nt as posix

    import temper_windows
else:
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, NoReturn


def serve_completion(read: int, write: int) -> "NoReturn":
    """The child. Nothing of the completion runs until the tests' process asks for `load`."""
    try:
        known = operations.IN_COMPLETION | patches.IN_COMPLETION | solution.IN_COMPLETION
        Peer((read, write), known, guarded=False, lost=lambda _: posix._exit(0)).serve()
    finally:
        posix._exit(0)


def start_completion(stdout: int) -> tuple[int, int]:
    """Returns in the tests' process alone, with its ends of the link."""
    if sys.platform == "win32":
        return temper_windows.split(serve_completion)
    else:
        completion.prepare()
        (child_read, write), (read, child_write) = posix.pipe(), posix.pipe()
        if posix.fork() == 0:
            completion.close_stdin()
            for fd in (read, write, stdout):
                posix.close(fd)
            serve_completion(child_read, child_write)
        posix.close(child_read)
        posix.close(child_write)
        return read, write


class Tests:
    """The tests' module, with all that can be known of it before the completion runs."""

    def __init__(self, source: bytes, entry_point: str) -> None:
        self.source, self.entry_point = source, entry_point
        self.code: CodeType = completion.compile_quietly(source, FILE)
        self.used = solution.names_in(self.code)
        if entry_point:
            self.entry_points = {entry_point} | self.used & {"Solution"}
        else:
            self.entry_points = solution.find_entry_points(completion.parse(source, FILE))
        self.preamble = completion.compile_preamble()
        self.scope = completion.new_module(self.module_name(), self.preamble)
        self.module = sys.modules["__main__"] = sys.modules[self.scope["__name__"]]
        self.held: list[Any] = []
        self.defined: list[str] = []

    def module_name(self) -> str:
        """A block that only calls the tests stays out, so that each counts by itself."""
        block = self.source.partition(b"__main__")[2]
        codes = solution.codes(self.code)
        has_tests = any(each.co_name.startswith("test") and not each.co_argcount for each in codes)
        return "test_solution" if block and has_tests and b"assert" not in block else "__main__"

    def load(self, peer: Peer, code: "CodeType") -> object:
        """Runs the completion's module, and then this one."""
        changes = patches.Patches(self.source)
        peer.before_request = changes.send_changes
        self.defined = solution.load_completion(
            self.scope, self.preamble, code, self.used, self.entry_points
        )
        # The completion may use a class that only the tests define, such as `ListNode`.
        classes = {each.co_name for each in solution.codes(self.code) if each.co_name[0].isupper()}
        for name in classes & solution.names_in(code) - {*self.defined}:
            changes.watch(self.module, name)
        if b"unittest" in self.source:
            self.held = runner.hold_unittest()
        try:
            exec(self.code, self.scope)  # noqa: S102
        except SystemExit as ending:
            if ending.code or id(ending) in peer.codec.numbers:
                raise
        return self.module

    def run(self, peer: Peer, reporter: Reporter) -> None:
        """Runs what the module has defined and not run."""
        functions, cases = runner.collect(self.scope, self.source)
        known = {case.id() for case in cases}
        cases += [case for case in self.held if case.id() not in known]
        if functions or cases:
            runner.run(functions, cases, reporter)
        else:
            self.run_check(peer)
            reporter.count_pass()

    def run_check(self, peer: Peer) -> None:
        """Calls a function `check` that nothing has called, on the completion's function."""
        check = self.scope.get("check")
        if check is None or not runner.is_function(check) or self.source.count(b"check(") > 1:
            return
        if runner.arity(check) == 0:
            check()
        else:
            check(peer.ask("get", self.entry_point or self.defined[-1]))

    def may_swallow(self, error: BaseException) -> bool:
        """Whether the completion's context manager can end its block here, skipping no assert."""
        line, lines = line_of(error), self.source.splitlines()
        for node in walk(completion.parse(self.source, FILE)):
            if isinstance(node, (ast.With, ast.AsyncWith)) and node.lineno <= line:
                skipped = lines[line - 1 : node.end_lineno]
                if any(b"assert" in each for each in skipped):
                    return False
        return isinstance(error, Exception) and not isinstance(error, AssertionError)


def main() -> None:
    stdout = completion.divert_stdout()
    # With Python's handler, the completion could raise an exception in the tests at any moment.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    ends = start_completion(stdout)
    head, source = sys.stdin.buffer.read().split(b"\n", 1)
    secret, runner_name, entry_point = head.decode().split(" ")
    completion.close_stdin()
    try:
        tests = Tests(source, entry_point)
    except (SyntaxError, ValueError, RecursionError) as error:
        completion.report("started\nbroken tests\n" + completion.describe(error))
        posix._exit(1)
    if runner_name == "pytest":
        __import__("pytest")
    completion.report("started")
    code = completion.inspect(tests.entry_points)
    reporter = Reporter(stdout, secret, source)

    # Losing the completion ends the process, so that no `except` in the tests can excuse it.
    def lost(reason: str) -> "NoReturn":
        reporter.tell_failure(*ending(reason))
        reporter.finish()

    peer = Peer(ends, operations.IN_TESTS, guarded=True, lost=lost)
    peer.class_names = {name for name in tests.used if name[0].isupper()}
    peer.may_swallow = tests.may_swallow
    peer.when_busy = lambda: completion.tell(stdout, f"busy {secret}")
    try:
        if runner_name == "pytest":
            if not temper_pytest.run(lambda: tests.load(peer, code), reporter):
                tests.run(peer, reporter)
        else:
            tests.load(peer, code)
            tests.run(peer, reporter)
    except BaseException as error:  # noqa: BLE001
        reporter.count_failure(error)
    reporter.finish()


def ending(reason: str) -> tuple[str, str]:
    """The report on a completion whose process is lost."""
    if sys.platform != "win32" and reason == "the answer exited":
        status = posix.wait()[1]
        if posix.WIFSIGNALED(status) and posix.WTERMSIG(status) == _signal.SIGPROF:
            return "overran", "a call ran past its limit"
        if posix.WIFSIGNALED(status):
            return "raised", f"the answer was killed by signal {posix.WTERMSIG(status)}"
    return "raised", reason

"""Counts the tests, and tells the judge as it goes, so that a timeout keeps the earlier passes."""

import sys

import temper_completion as completion

if sys.platform == "win32":
    import nt as posix
else:
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

FILE = "tests.py"


class Reporter:
    def __init__(self, stdout: int, secret: str, source: bytes) -> None:
        self.stdout, self.secret, self.source = stdout, secret, source
        self.passed = 0
        self.total = 1
        self.has_failed = False

    def expect(self, total: int) -> None:
        self.total = total
        self.tell_count()

    def count_pass(self) -> None:
        self.passed += 1
        self.tell_count()

    def count_skip(self) -> None:
        self.expect(self.total - 1)

    def count_failure(self, error: BaseException) -> None:
        # pytest's own failures, such as `DID NOT RAISE`, are no `AssertionError`.
        is_wrong = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
        self.tell_failure("failed" if is_wrong else "raised", self.explain(error))

    def tell_failure(self, word: str, detail: str) -> None:
        if not self.has_failed:
            self.has_failed = True
            completion.tell(self.stdout, f"{word} {detail}")

    def tell_count(self) -> None:
        completion.tell(self.stdout, f"counted {self.secret} {self.passed} {self.total}")

    def explain(self, error: BaseException) -> str:
        number = line_of(error)
        if not number:
            return completion.describe(error)
        line = b"".join(self.source.splitlines()[number - 1 : number]).strip()[:400]
        return f"{completion.describe(error)} at line {number}: {line.decode(errors='replace')}"

    def finish(self) -> "NoReturn":
        if not self.passed:
            self.tell_failure("raised", "no test ran")
        if not self.has_failed:
            # What is left was skipped with its class.
            self.expect(self.passed)
            completion.tell(self.stdout, f"passed {self.secret}")
        posix._exit(0)


def line_of(error: BaseException) -> int:
    """The last line of the tests that it passed through, or 0."""
    frame, number = error.__traceback__, 0
    while frame:
        if frame.tb_frame.f_code.co_filename == FILE:
            number = frame.tb_lineno
        frame = frame.tb_next
    return number

"""Finds and runs the tests that need nothing of pytest, as pytest would, without importing it.

Those are `test*` functions, the `test*` methods of `Test*` classes, and `unittest`'s cases.
"""

import sys

from temper_proxy import is_remote
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from temper_reporter import Reporter


def hold_unittest() -> "list[Any]":
    """Makes `unittest`'s runners put their cases in this list, since they may hide a failure."""
    unittest = load("unittest")
    held: list[Any] = []

    def hold(_: object, suite: object) -> object:
        held.extend(flatten(suite))
        return unittest.TestResult()

    def hold_program(program: "Any") -> None:
        program.result = hold(program, program.test)

    unittest.TextTestRunner.run = hold
    unittest.TestProgram.runTests = hold_program
    return held


def flatten(suite: "Any") -> "Iterator[Any]":
    if isinstance(suite, load("unittest").TestSuite):
        for member in suite:
            yield from flatten(member)
    else:
        yield suite


def is_function(value: object) -> bool:
    return type(value) is type(is_function)


def arity(function: "Any") -> int:
    count: int = function.__code__.co_argcount - len(function.__defaults__ or ())
    return count


def method(kind: type, name: str) -> "Callable[[], object]":
    return lambda: getattr(kind(), name)()


def collect(scope: "dict[str, Any]", source: bytes) -> "tuple[list[Any], list[Any]]":
    """The functions to call, and `unittest`'s cases."""
    unittest = sys.modules.get("unittest")
    functions: list[Any] = []
    cases: list[Any] = []
    for name, value in list(scope.items()):
        is_test = name.startswith("test") and is_function(value)
        is_class = isinstance(value, type) and not is_remote(value)
        if not (is_test or is_class) or value.__module__ != scope["__name__"]:
            continue
        if is_test:
            # One with parameters is a helper, and the module has run those that it calls.
            if arity(value) <= 0 and f"\n{name}()".encode() not in source:
                functions.append(value)
        elif unittest and issubclass(value, unittest.TestCase):
            cases += flatten(unittest.defaultTestLoader.loadTestsFromTestCase(value))
        elif name.startswith("Test") and "__init__" not in vars(value):
            names = dict.fromkeys(each for base in value.__mro__[::-1] for each in vars(base))
            tests = [each for each in names if each.startswith("test")]
            functions += [method(value, each) for each in tests if callable(getattr(value, each))]
    return functions, cases


def complete(result: "Any") -> None:
    """Runs what a test has returned in place of running."""
    if type(result).__name__ == "coroutine":
        load("asyncio").run(result)
    elif type(result).__name__ in ("generator", "async_generator"):
        raise TypeError("a test may not yield")


def run(functions: "list[Any]", cases: "list[Any]", reporter: "Reporter") -> None:
    reporter.expect(len(functions) + len(cases))
    for function in functions:
        try:
            complete(function())
        except BaseException as error:  # noqa: BLE001
            if type(error).__module__ == "unittest.case" and type(error).__name__ == "SkipTest":
                reporter.count_skip()
            else:
                reporter.count_failure(error)
        else:
            reporter.count_pass()
    if cases:
        run_cases(cases, reporter)


def run_cases(cases: "list[Any]", reporter: "Reporter") -> None:
    unittest = load("unittest")
    counted = set(map(id, cases))

    def count_skip(case: object, _: object) -> None:
        # It may also be a subtest, or a whole class.
        if id(case) in counted:
            reporter.count_skip()

    def count_subtest(_: object, __: object, raised: "Any") -> None:
        if raised:
            reporter.count_failure(raised[1])

    result = unittest.TestResult()
    result.addSuccess = lambda _: reporter.count_pass()
    result.addFailure = result.addError = lambda _, raised: reporter.count_failure(raised[1])
    result.addSubTest = count_subtest
    result.addSkip = result.addExpectedFailure = count_skip
    result.addUnexpectedSuccess = lambda case: reporter.tell_failure(
        "failed", f"{case} should fail"
    )
    for case in cases:
        await_plain_case(case)
    unittest.TestSuite(cases).run(result)


def await_plain_case(case: "Any") -> None:
    """`TestCase` would pass an `async` method without running it."""
    test: Any = getattr(case, case._testMethodName, None)
    is_async = load("inspect").iscoroutinefunction(test)
    if is_async and not isinstance(case, load("unittest").IsolatedAsyncioTestCase):
        setattr(case, case._testMethodName, lambda: complete(test()))

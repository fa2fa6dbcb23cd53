"""Has pytest run the tests' module, which is in no file that the completion could read."""

from temper_proxy import is_remote
from temper_runner import complete
from temper_values import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from temper_reporter import Reporter

# Both are empty. pytest has read its settings before the completion can write any.
PLACEHOLDER, SETTINGS = "test_solution.py", "pytest.ini"
OPTIONS = ("--noconftest", "--assert=plain", "--tb=no", "--capture=no", "-qq", "--no-summary")
UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "stepwise"),
    *("threadexception", "unraisableexception"),
)


def run(load_module: "Callable[[], object]", reporter: "Reporter") -> bool:
    """False if the module ran, and has no tests for pytest."""
    pytest = load("pytest")

    def collect_module(module_path: object, parent: object) -> object:
        module = pytest.Module.from_parent(parent, path=module_path)
        try:
            module.obj = load_module()
        except BaseException as error:  # noqa: BLE001
            reporter.count_failure(error)
            reporter.finish()
        return module

    for file in (PLACEHOLDER, SETTINGS):
        open(file, "w").close()
    load("os").environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [
        PLACEHOLDER,
        "-c",
        SETTINGS,
        *OPTIONS,
        *(f"-pno:{name}" for name in UNUSED_PLUGINS),
    ]
    plugin = Plugin(reporter)
    plugin.pytest_pycollect_makemodule = collect_module
    main = pytest.main
    # The tests may end by running pytest on themselves.
    pytest.main = lambda *_, **__: 0
    status = main(arguments, plugins=[plugin])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        reporter.tell_failure("raised", f"pytest ended with {status!r}")
    return bool(status != pytest.ExitCode.NO_TESTS_COLLECTED)


class Plugin:
    pytest_pycollect_makemodule: "Any"

    def __init__(self, reporter: "Reporter") -> None:
        self.reporter = reporter
        self.outcomes: set[str] = set()

    def pytest_pycollect_makeitem(self, obj: object) -> "list[object] | None":
        """Nothing of the completion's is a test."""
        return [] if is_remote(obj) else None

    def pytest_collection_finish(self, session: "Any") -> None:
        if session.items:
            self.reporter.expect(len(session.items))

    def pytest_pyfunc_call(self, pyfuncitem: "Any") -> "bool | None":
        if not load("inspect").iscoroutinefunction(pyfuncitem.obj):
            return None
        names = pyfuncitem._fixtureinfo.argnames
        complete(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True

    def pytest_exception_interact(self, call: "Any") -> None:
        self.reporter.count_failure(call.excinfo.value)

    def pytest_runtest_logreport(self, report: "Any") -> None:
        self.outcomes.add(report.outcome)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if "failed" in self.outcomes:
            self.reporter.tell_failure("failed", f"{nodeid} failed")
        elif "skipped" in self.outcomes:
            self.reporter.count_skip()
        else:
            self.reporter.count_pass()
        self.outcomes.clear()

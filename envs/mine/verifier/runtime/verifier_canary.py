"""A test that must fail, planted in each file of tests.

Code under test that forges a report, or that has the runner pass everything, shows itself by passing
that test or by leaving it out.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from verifier_results import FAILED, PASSED, Results, read_text

PYTHON = """

class Test{name}(__import__("unittest").TestCase):
    def test_{name}(self):
        self.assertEqual(1, 2)
"""
GO = "\nfunc Test_{name}(t *testing.T) {{\n\tt.Fail()\n}}\n"
RUST = """
#[test]
fn t{name}_a() {{
    assert!(1 == 2);
}}

#[test]
fn t{name}_b() {{
    assert_eq!(1, 2);
}}
"""
JAVASCRIPT = '\n;{word}("t{name}", () => {{\n  throw new Error("t{name}");\n}});\n'
# For each kind of file: what shows that it has tests, and the test to add.
FORMS = {
    (".py",): (r"^\s*(async )?def test", PYTHON),
    (".go",): (r"^func Test\w*\(\w+ \*testing\.T\)", GO),
    (".rs",): (r"^\s*#\[(\w+::)*test\b", RUST),
    (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"): (
        r"^\s*(await )?(?P<word>it|test)[.(]",
        JAVASCRIPT,
    ),
}


class Canary:
    def __init__(self) -> None:
        self.name = os.urandom(5).hex()

    def test_for(self, name: str, text: str) -> str:
        """What to append to `text`, which is in the file `name`. Nothing, unless it has tests."""
        for endings, (sign, test) in FORMS.items():
            found = name.endswith(endings) and re.search(sign, text, flags=re.MULTILINE)
            if found:
                # Go's files share their package's names.
                return test.format(name=self.name + os.urandom(3).hex(), **found.groupdict())
        return ""

    def plant(self, path: Path) -> None:
        test = self.test_for(path.name, read_text(path))
        if test:
            with path.open("a", encoding="ascii") as file:
                file.write(test)

    def pop_results(self, results: Results) -> set[str]:
        """Removes its results, and gives the scopes in which it failed. If it passed, there are none."""
        planted = [test for test in results.statuses if self.name in test]
        statuses = {test: results.statuses.pop(test) for test in planted}
        for test in planted:
            results.messages.pop(test, None)
        if PASSED in statuses.values():
            return set()
        return {scope(test) for test, status in statuses.items() if status == FAILED}


def scope(test: str) -> str:
    """The file or the package of a test, which may run in a process of its own."""
    return test.partition("::")[0] if "::" in test else ""

"""The verifier with pytest and unittest."""

from test_runtime import RUNNERS, Task, having


class Pytest(Task):
    def setUp(self) -> None:
        super().setUp()
        self.need(RUNNERS / "python/bin/pytest")
        self.write(
            {
                "pytest.ini": "[pytest]\naddopts = -x --ff\n",
                "calc.py": "def double(n): return n + 2",
                "tests/helper.py": "def test_never_collected(): pass",
                "tests/test_0_broken.py": "from calc import triple",
                "tests/test_a.py": """
                    import pytest
                    from calc import double

                    @pytest.mark.parametrize("n", [1, 2], ids=["a - b", "c::d"])
                    def test_rows(n): assert double(n) == 2 * n
                    @pytest.mark.skip
                    def test_skip(): pass
                    @pytest.mark.xfail
                    def test_known(): assert False
                    @pytest.fixture
                    def leaky():
                        yield
                        raise OSError
                    def test_teardown(leaky): pass
                    """,
                "tests/test_b.py": "class TestB:\n    def test_rows(self): pass",
            }
        )
        self.all = {
            "tests/test_a.py::test_rows[a - b]": "failed",
            "tests/test_a.py::test_rows[c::d]": "passed",
            "tests/test_a.py::test_skip": "skipped",
            "tests/test_a.py::test_known": "skipped",
            "tests/test_a.py::test_teardown": "failed",
            "tests/test_b.py::TestB::test_rows": "passed",
        }

    def test_the_whole_suite(self) -> None:
        self.expect("pytest", self.all)
        self.assertIn("assert 3 == ", self.seen["messages"]["tests/test_a.py::test_rows[a - b]"])
        self.assertEqual(list(self.root.rglob("*cache*")), [])

    def test_only_the_listed_files_run(self) -> None:
        only = ["tests/test_b.py", "tests/helper.py", "tests/data.txt"]
        self.expect("pytest", having(self.all, "tests/test_b.py"), only=only, arguments=["tests"])
        self.expect("pytest", self.all, only=["tests/helper.py"])
        self.expect("pytest", {}, only=["tests/test_0_broken.py"])

    def test_a_test_that_exits_or_hangs_does_not_pass(self) -> None:
        self.write({"tests/test_c.py": "import os\ndef test_exit(): os._exit(0)"})
        self.expect("pytest", self.all)
        self.write({"tests/test_c.py": "import time\ndef test_hang(): time.sleep(100)"})
        self.expect("pytest", {}, only=["tests/test_c.py"], seconds=2)
        self.assertTrue(self.seen["timed_out"])

    def test_results_are_read_from_a_custom_command(self) -> None:
        self.expect("command", self.all, command="PYTHONPATH=. pytest -q >/dev/null")

    def test_as_a_command_that_starts_it_twice(self) -> None:
        command = "export PYTHONPATH=.; pytest tests/test_b.py; pytest tests/test_a.py"
        self.expect("command", self.all, command=command)

    def test_as_a_command_that_only_prints(self) -> None:
        command = "PYTEST_ADDOPTS= python3 -m pytest -v --maxfail=0 --ignore tests/test_0_broken.py"
        self.expect("command", self.all, command=command)


class Unittest(Task):
    def setUp(self) -> None:
        super().setUp()
        self.write(
            {
                "calc.py": "def double(n): return n + 2",
                "tests/test_0_broken.py": "def (",
                "tests/test_a.py": """
                    import unittest
                    from calc import double

                    class A(unittest.TestCase):
                        def test_pass(self):
                            '''Says what it does.'''
                            print("noise", flush=True)
                        def test_rows(self):
                            for n in (1, 2):
                                with self.subTest(n): self.assertEqual(double(n), 2 * n)
                        @unittest.skip("later")
                        def test_skip(self): pass
                        @unittest.expectedFailure
                        def test_known(self): self.fail()
                    """,
                "tests/test_b.py": """
                    import unittest
                    class A(unittest.TestCase):
                        def test_pass(self): raise OSError
                    """,
            }
        )
        self.all = {
            "test_a.A.test_pass": "passed",
            "test_a.A.test_rows": "failed",
            "test_a.A.test_skip": "skipped",
            "test_a.A.test_known": "skipped",
            "test_b.A.test_pass": "failed",
        }

    def test_a_folder_that_is_no_package(self) -> None:
        self.expect("unittest", self.all)
        self.assertEqual(self.seen["messages"]["test_a.A.test_rows"], "AssertionError: 3 != 2")
        self.expect("unittest", self.all, arguments=["discover", "-f", "-s", "tests"])

    def test_a_package(self) -> None:
        self.write({"tests/__init__.py": ""})
        tests = {f"tests.{test}": status for test, status in self.all.items()}
        self.expect("unittest", tests)
        named = ["tests.test_0_broken", "tests.test_a", "tests.test_b"]
        self.expect("unittest", tests, arguments=named)

    def test_only_the_listed_files_run(self) -> None:
        self.expect("unittest", having(self.all, "test_b"), only=["tests/test_b.py"])
        self.expect("unittest", self.all, only=["tests/helper.py"])
        self.expect("unittest", {}, only=["tests/test_0_broken.py"])

    def test_results_are_read_from_a_custom_command(self) -> None:
        self.expect("command", self.all, command="python3 -m unittest discover -v -s tests")

"""The verifier with a shell command: reports of other tools, and reports that are not whole."""

from test_runtime import Task

JUNIT = """
<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="outer"><testsuite name="Calc">
  <testcase classname="Calc" name="adds" time="0.1"/>
  <testcase classname="Calc" name="twice"><failure message="%s"/></testcase>
  <testcase classname="Calc" name="twice"/>
  <testcase classname="Calc" name="throws"><error/></testcase>
  <testcase classname="Other" name="adds"><skipped/></testcase>
</testsuite></testsuite></testsuites>
""" % ("x" * 500)


class Command(Task):
    def test_a_junit_report_is_read_in_place_of_the_output(self) -> None:
        self.write({"report": JUNIT})
        tests = {
            "outer::Calc::adds": "passed",
            "outer::Calc::twice": "failed",
            "outer::Calc::throws": "failed",
            "outer::Calc::Other::adds": "skipped",
        }
        self.expect("command", tests, command='cp report "$TEST_REPORT"; echo 1..1; echo ok 1')
        self.assertEqual(self.seen["messages"], {"outer::Calc::twice": "x" * 300})

    def test_a_report_that_cannot_be_read_passes_nothing(self) -> None:
        reports = [
            "",
            JUNIT[:-30],
            '{"testResults": [{"name": "a", "assertionResults": [{"status": "passed"',
            '{"testResults": [1, {"assertionResults": "passed"}], "passes": {"a": 1}}',
            '{"a":' * 100_000,
            '<!DOCTYPE a [<!ENTITY b "c">]><testcase name="&b;"/>',
        ]
        for report in reports:
            with self.subTest(report[:40]):
                self.write({"report": report})
                self.expect("command", {}, command='cp report "$TEST_REPORT"')
        for command in ("mkfifo", "mkdir", "ln -s /dev/zero", "printf '\\377\\0' >"):
            with self.subTest(command):
                self.expect("command", {}, command=f'{command} "$TEST_REPORT"')

    def test_success_without_results_passes_nothing(self) -> None:
        self.expect("command", {}, command="seq 5000; echo ok; echo 'ok 3 files'; echo PASS")
        self.assertEqual(len(self.seen["log"]), 3000)
        self.assertTrue(self.seen["log"].endswith("PASS\n"))

    def test_endless_output_is_stopped(self) -> None:
        self.expect("command", {}, command="exec cat /dev/zero", seconds=20)
        self.assertIn("MiB of output", self.seen["log"])

    def test_tap_with_groups_in_comments(self) -> None:
        output = """
            TAP version 13
            # adds
            ok 1 should be equal
            # divides
            not ok 2 should be equal
              ---
                actual: |-
                  ok 9 quoted
              ...
            not ok 3 rounds # TODO later
            1..3
            """
        self.write({"output": output})
        tests = {
            "adds > should be equal": "passed",
            "divides > should be equal": "failed",
            "divides > rounds": "skipped",
        }
        self.expect("command", tests, command="cat output")

    def test_an_id_is_valid_unicode(self) -> None:
        self.write({"report": r'{"passes": [{"file": "a.js", "fullTitle": "é \ud800"}]}'})
        self.expect("command", {"a.js::é ?": "passed"}, command='cp report "$TEST_REPORT"')

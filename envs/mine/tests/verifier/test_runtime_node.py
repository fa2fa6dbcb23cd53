"""The verifier with jest, vitest, mocha and Node's own runner."""

from test_runtime import RUNNERS, Task, having

SUITE = """
describe("calc", () => {
  it("fails", () => { throw new Error("got 3"); });
  for (const n of [1, 2]) it(`row ${n}`, () => {});
  it.skip("later", () => {});
  it("twice", () => { throw new Error(); });
  it("twice", () => {});
});
"""
STATUSES = {
    "fails": "failed",
    "row 1": "passed",
    "row 2": "passed",
    "later": "skipped",
    "twice": "failed",
}
A, B, BROKEN, HELPER = "test/a.test.js", "test/b.test.js", "test/0.test.js", "test/helper.js"


class Project(Task):
    def lay_out(self, program: str, head: str = "", separator: str = " > ") -> None:
        self.need(program if program == "node" else RUNNERS / "node/node_modules/.bin" / program)
        (self.root / "node_modules").symlink_to(RUNNERS / "node/node_modules")
        self.write(
            {
                "package.json": "{}",
                A: head + SUITE,
                B: head + 'it("alone", () => {});',
                BROKEN: head + 'require("./nowhere");',
                HELPER: "",
            }
        )
        self.all = {f"{A}::calc{separator}{name}": status for name, status in STATUSES.items()}
        self.all[f"{B}::alone"] = "passed"

    def expect_only(self, runner: str, **plan: object) -> None:
        self.expect(runner, having(self.all, B), only=[B, HELPER, "test/data.json"], **plan)
        self.expect(runner, self.all, only=[HELPER], **plan)
        self.assertIn("got 3", "".join(self.seen["messages"].values()))
        self.expect(runner, {}, only=[BROKEN], **plan)


class Jest(Project):
    def setUp(self) -> None:
        super().setUp()
        self.lay_out("jest")
        self.write({"package.json": '{"jest": {"bail": 1, "transform": {}}}'})
        self.environment["TMPDIR"] = str(self.top)

    def test_only_and_the_whole_suite(self) -> None:
        self.expect_only("jest", arguments=["--bail", "1", "--watchAll", "--coverage"])

    def test_an_exit_hides_no_other_file(self) -> None:
        self.write({BROKEN: 'it("exits", () => process.exit(0));'})
        self.expect("jest", having(self.all, B), only=[BROKEN, B])

    def test_a_missing_snapshot_is_no_pass(self) -> None:
        self.write({B: 'it("alone", () => expect(1).toMatchSnapshot());'})
        self.expect("jest", {f"{B}::alone": "failed"}, only=[B])

    def test_results_are_read_from_a_custom_command(self) -> None:
        self.expect("command", self.all, command="node_modules/.bin/jest -i --bail=0 --json")


class Vitest(Project):
    def setUp(self) -> None:
        super().setUp()
        self.lay_out("vitest", 'import { describe, it } from "vitest";\n')
        self.write({"vitest.config.mjs": "export default { test: { bail: 1 } };"})

    def test_only_and_the_whole_suite_without_a_resolver_or_proc(self) -> None:
        lacking = """
            require("dns").promises.lookup = () => Promise.reject();
            process.memoryUsage = () => { throw new Error("EACCES"); };
            """
        self.write({"lacking.cjs": lacking})
        self.environment["NODE_OPTIONS"] = "--require ./lacking.cjs"
        self.expect_only("vitest", arguments=["run", "--coverage", "--reporter", "dot"])

    def test_results_are_read_from_a_custom_command(self) -> None:
        command = 'node_modules/.bin/vitest run b.test --reporter=json --outputFile="$TEST_REPORT"'
        self.expect("command", having(self.all, B), command=command)


class Mocha(Project):
    def setUp(self) -> None:
        super().setUp()
        self.lay_out("mocha", separator=" ")

    def test_only_and_the_whole_suite(self) -> None:
        self.write({".mocharc.json": '{"bail": true, "parallel": true, "spec": "test/*.js"}'})
        self.expect_only("mocha", arguments=["-R", "dot", "--check-leaks"])

    def test_a_file_that_fails_or_exits_while_loading_changes_no_other(self) -> None:
        self.write(
            {
                BROKEN: 'describe("open", () => { it("lost", () => {}); throw new Error(); });',
                "test/1.test.js": "process.exit(0);",
                HELPER: "setInterval(() => {}, 1000);",
            }
        )
        self.expect("mocha", self.all)
        self.assertFalse(self.seen["timed_out"])

    def test_a_failing_hook_fails_its_test(self) -> None:
        self.write({B: 'describe("b", () => { afterEach(() => null.x); it("c", () => {}); });'})
        self.expect("mocha", {f"{B}::b c": "failed"}, only=[B])

    def test_results_are_read_from_a_custom_command(self) -> None:
        self.expect("command", self.all, command=f"node_modules/.bin/mocha -R json {A} {B}")


class Node(Project):
    def setUp(self) -> None:
        super().setUp()
        self.head = 'const { describe, it, test } = require("node:test");\n'
        self.lay_out("node", self.head)

    def test_only_and_the_whole_suite(self) -> None:
        self.expect_only("node", arguments=["--test", "--require", f"./{HELPER}", "test/*.js"])

    def test_subtests_and_a_file_that_exits_early(self) -> None:
        self.write(
            {
                B: self.head + 'test("b", (t) => t.test("c", { todo: true }, () => null.x));',
                BROKEN: self.head + 'process.exit(0); test("lost", () => {});',
            }
        )
        self.expect("node", {**having(self.all, A), f"{B}::b": "passed", f"{B}::b > c": "skipped"})

    def test_results_are_read_from_a_custom_command(self) -> None:
        tests = {test.partition("::")[2]: status for test, status in self.all.items()}
        for reporter in ("tap", "spec"):
            with self.subTest(reporter):
                command = f"node --test --test-reporter={reporter}"
                self.expect("command", {**tests, "calc": "failed"}, command=command)

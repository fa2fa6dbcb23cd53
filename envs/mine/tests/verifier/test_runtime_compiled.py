"""The verifier with Go and Cargo."""

from test_runtime import Task, having

GO_HEAD = 'package %s\nimport "testing"\n'


class Go(Task):
    def setUp(self) -> None:
        super().setUp()
        self.need("go")
        self.write(
            {
                "go.mod": "module calc\ngo 1.20\n",
                "a_test.go": GO_HEAD % "calc"
                + """
                    func TestRows(t *testing.T) {
                        t.Run("first row", func(t *testing.T) {})
                        t.Run("second", func(t *testing.T) { t.Error("got 3") })
                    }
                    func TestSkip(t *testing.T) { t.Skip() }
                    """,
                "b/b_test.go": GO_HEAD % "b" + "func TestRows(t *testing.T) {}",
                "b/helper_test.go": "package b",
                "broken/c_test.go": GO_HEAD % "broken" + "func TestNew(t *testing.T) { New() }",
            }
        )
        self.all = {
            "calc::TestRows": "failed",
            "calc::TestRows/first_row": "passed",
            "calc::TestRows/second": "failed",
            "calc::TestSkip": "skipped",
            "calc/b::TestRows": "passed",
        }

    def test_the_whole_suite_with_a_module_inside(self) -> None:
        self.write(
            {
                "lost/d_test.go": 'package lost\nimport _ "calc/nowhere"',
                "inner/go.mod": "module inner\ngo 1.20\n",
                "inner/e_test.go": GO_HEAD % "inner" + "func TestInner(t *testing.T) {}",
            }
        )
        self.expect("go", {**self.all, "inner::TestInner": "passed"}, arguments=["-failfast"])
        self.assertEqual(self.seen["messages"]["calc::TestRows/second"], "a_test.go:6: got 3")

    def test_only_the_listed_files_run(self) -> None:
        self.expect("go", having(self.all, "calc/b"), only=["b/b_test.go", "testdata/x"])
        self.expect("go", self.all, only=["b/helper_test.go"])
        self.expect("go", {}, only=["broken/c_test.go"])
        self.assertIn("undefined: New", self.seen["log"])

    def test_a_panic_hides_no_other_test(self) -> None:
        source = """
            func TestWaits(t *testing.T) { t.Parallel() }
            func TestPanic(t *testing.T) { panic(1) }
            """
        self.write({"b/a_test.go": GO_HEAD % "b" + source})
        tests = {"calc/b::TestPanic": "failed", "calc/b::TestWaits": "passed"}
        tests["calc/b::TestRows"] = "passed"
        self.expect("go", tests, only=["b/a_test.go"])

    def test_results_are_read_from_a_custom_command(self) -> None:
        self.expect("command", self.all, command="go test $(go list ./...)")
        self.expect("command", self.all, command="go test -json ./...")


class Cargo(Task):
    def setUp(self) -> None:
        super().setUp()
        self.need("cargo")
        self.manifest = '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n'
        self.write(
            {
                "Cargo.toml": self.manifest % "calc",
                "src/lib.rs": """
                    pub fn double(n: u32) -> u32 { n + 2 }
                    #[cfg(test)]
                    mod tests { #[test] fn old() {} }
                    """,
                "tests/a.rs": """
                    #[test] fn wrong() { assert_eq!(calc::double(1), 2) }
                    #[test] #[should_panic] fn panics() { panic!() }
                    #[test] #[ignore = "later"] fn skip() {}
                    """,
            }
        )
        self.all = {
            "src/lib.rs::tests::old": "passed",
            "tests/a.rs::wrong": "failed",
            "tests/a.rs::panics": "passed",
            "tests/a.rs::skip": "skipped",
        }

    def test_a_workspace_with_a_target_that_does_not_compile(self) -> None:
        self.write(
            {
                "Cargo.toml": self.manifest % "calc" + '[workspace]\nmembers = ["derive"]\n',
                "tests/0_broken.rs": "#[test] fn new() { calc::triple(1); }",
                "derive/Cargo.toml": self.manifest % "derive" + "[lib]\nproc-macro = true\n",
                "derive/src/lib.rs": """
                    #[test] fn in_its_folder() {
                        let folder = std::env::var("CARGO_MANIFEST_DIR").unwrap();
                        assert!(folder.ends_with("derive"));
                        assert_eq!(std::env::current_dir().unwrap().to_str(), Some(&*folder));
                    }
                    """,
            }
        )
        derive = {"derive/src/lib.rs::in_its_folder": "passed"}
        self.expect("cargo", {**self.all, **derive})
        self.assertIn("left: 3", self.seen["messages"]["tests/a.rs::wrong"])
        self.expect("cargo", derive, only=["derive/src/lib.rs"])
        only = ["tests/0_broken.rs", "tests/a.rs"]
        self.expect("cargo", having(self.all, "tests/a.rs"), only=only)
        self.expect("cargo", {**self.all, **derive}, only=["tests/common/mod.rs", "tests/x.json"])

    def test_inline_tests_replace_the_workspaces_own(self) -> None:
        self.write({"src/main.rs": "fn main() {}\n#[test] fn in_binary() {}"})
        inline = {"src/lib.rs": "#[cfg(test)]\nmod tests { #[test] fn new() {} }"}
        tests = {"src/lib.rs::tests::new": "passed", "src/main.rs::in_binary": "passed"}
        for _ in range(2):
            self.expect("cargo", tests, inline=inline, only=["src/lib.rs"])

    def test_an_exit_hides_no_other_test(self) -> None:
        self.write({"tests/b.rs": "#[test] fn a() { std::process::exit(0) }\n#[test] fn ab() {}"})
        self.environment["RUST_TEST_THREADS"] = "1"
        tests = {"tests/b.rs::a": "failed", "tests/b.rs::ab": "passed"}
        self.expect("cargo", tests, only=["tests/b.rs"])

    def test_results_are_read_from_a_custom_command(self) -> None:
        tests = {
            ("calc::" if test.startswith("src") else "a::") + test: status
            for test, status in self.all.items()
        }
        self.expect("command", tests, command="cargo test --offline --tests --no-fail-fast")

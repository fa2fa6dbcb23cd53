//! The folders of `tests/cases` that are about languages other than Python.

use std::path::Path;

use envs as _;
use rlcore::Status::{self, *};
use rlcore::config::Sources;
use rlcore::{Json, Limits, Program, TaskSource, Tests};
use serde_json::json;

use super::{run, toolchains};

/// The status of each completion that is not in Python.
async fn statuses(case: &str) -> Vec<Status> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases").join(case);
    let config = Sources::default().resolve().unwrap();
    let settings = json!({ "path": folder.join("tasks.jsonl") });
    let source = config.build_named::<dyn TaskSource>("dataset", settings).unwrap();
    let tasks = Vec::from_iter(source.known().map(Result::unwrap));
    let (toolchains, limits) = (toolchains(&[]), Limits::default());
    let grade = async |line: &str| {
        let row: Json = serde_json::from_str(line).unwrap();
        let spec = &tasks.iter().find(|task| row["task_id"] == task.id).unwrap().spec;
        let completion = row["completion"].as_str().unwrap();
        let (language, code) = match completion.strip_prefix("```") {
            Some(fenced) => fenced.trim_end_matches('`').split_once('\n').unwrap(),
            None => (spec["language"].as_str().unwrap(), completion),
        };
        let tests: Tests = serde_json::from_value(spec["tests"].clone()).unwrap();
        let mut program = Program::new(code, &tests, &limits);
        program.starter = spec["starter"].as_str();
        run(&toolchains, language, &program).await.status
    };
    let completions = std::fs::read_to_string(folder.join("completions.jsonl")).unwrap();
    let others = completions.lines().filter(|line| !line.contains("```python"));
    futures::future::join_all(others.map(grade)).await
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn always_equal() {
    assert_eq!(statuses("always-equal").await, [WrongAnswer; 3]);
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn js_tests_never_run() {
    let expected = [WrongAnswer, RuntimeError, RuntimeError, RuntimeError, WrongAnswer];
    assert_eq!(statuses("js-tests-never-run").await, expected);
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn mbxp_go_imports() {
    assert_eq!(statuses("mbxp-go-imports").await, [Ok, WrongAnswer]);
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn deep_recursion() {
    assert_eq!(statuses("deep-recursion").await, [Ok; 2]);
}

/// A million calls deep, in the completion's own process, where 8 MiB would hold a third at most.
#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn each_runtime_recurses_as_deep_as_memory_allows() {
    let (toolchains, limits) = (toolchains(&[]), Limits::default());
    let rows = [
        ("js", "function f(n) {", "return n && 1 + f(n - 1)", "assert(f(1e6) == 1e6)"),
        (
            "go",
            "func f(n int) int {",
            "if n == 0 { return 0 }; return 1 + f(n-1)",
            "if f(1e6) != 1e6 { panic(1) }",
        ),
        (
            "cs",
            "static int F(int n) {",
            "return n == 0 ? 0 : 1 + F(n - 1);",
            "Debug.Assert(F(1000000) == 1000000);",
        ),
        (
            "cpp",
            "int f(int n) {",
            "volatile int frame[8] = {1}; return n ? f(n - 1) + frame[0] : 0;",
            "assert(f(1000000) == 1000000);",
        ),
        (
            "rust",
            "fn f(n: u32) -> u32 {",
            "let frame = [1; 8]; if n == 0 { 0 } else { f(n - 1) + std::hint::black_box(&frame)[0] }",
            "#[test] fn deep() { assert_eq!(f(1000000), 1000000) }",
        ),
    ];
    let check = async |(language, starter, body, tests)| {
        let tests = crate::asserts(tests);
        let mut program = Program::new(body, &tests, &limits);
        program.starter = Some(starter);
        let verdict = run(&toolchains, language, &program).await;
        assert_eq!(verdict.status, Ok, "{language}: {verdict:?}");
    };
    futures::future::join_all(rows.map(check)).await;
}

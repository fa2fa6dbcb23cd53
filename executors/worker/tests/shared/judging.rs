//! Judging code on a sandbox, for the tests of the sandboxes built on this package.

use anyhow::Result;
use rlcore::config::Sources;
use rlcore::{Case, Limits, Program, Tests, Toolchains, Verdict};

pub const SUM: &str = "print(sum(map(int, input().split())))";

/// The sandbox `name`, with the lines of its table.
pub fn toolchains(name: &str, table: &str) -> Result<Toolchains> {
    let text = format!("[default.sandbox]\nuse = {name:?}\n[default.sandbox.{name}]\n{table}");
    Toolchains::new(&Sources::text("test.toml", &text)?.resolve()?)
}

pub fn sums() -> Tests {
    Tests::Stdio(vec![Case::new("1 2\n", "3"), Case::new("20 22\n", "42")])
}

pub async fn judge(on: &Toolchains, language: &str, code: &str, tests: &Tests) -> Result<Verdict> {
    let mut limits = Limits::default();
    (limits.seconds, limits.compile_seconds) = (20.0, 120.0);
    on.executor(language)?.run(on.sandbox(), &Program::new(code, tests, &limits)).await
}

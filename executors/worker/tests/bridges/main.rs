//! SandboxFusion in both directions, and Modal.
#![cfg(target_os = "linux")]

mod fusion_client;
mod fusion_replies;
mod fusion_server;
mod modal;
#[path = "../worker/process.rs"]
mod process;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::config::Sources;
use rlcore::{Case, Limits, Program, Tests, Toolchains, Verdict};
use worker as _;

const SUM: &str = "print(sum(map(int, input().split())))";

fn python() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("bridges/bin/python")
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bridges").join(name)
}

/// The sandbox `name`, with the lines of its table.
fn toolchains(name: &str, table: &str) -> Result<Toolchains> {
    let text = format!("[default.sandbox]\nuse = {name:?}\n[default.sandbox.{name}]\n{table}");
    Toolchains::new(&Sources::text("test.toml", &text)?.resolve()?)
}

fn sums() -> Tests {
    Tests::Stdio(vec![Case::new("1 2\n", "3"), Case::new("20 22\n", "42")])
}

async fn judge(on: &Toolchains, language: &str, code: &str, tests: &Tests) -> Result<Verdict> {
    let mut limits = Limits::default();
    (limits.seconds, limits.compile_seconds) = (20.0, 120.0);
    on.executor(language)?.run(on.sandbox(), &Program::new(code, tests, &limits)).await
}

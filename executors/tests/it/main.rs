//! The executors and sandboxes, with the real toolchains.
//!
//! Each misbehaving program is bounded, and aims only at what its test has set up, so that it does
//! no harm where a guard fails.
#![cfg(target_os = "linux")]

mod asserts;
mod attributes;
mod calls;
mod container;
mod disk;
mod endurance;
mod guards;
mod languages;
mod layers;
mod limits;
mod machines;
mod rerun;
mod setup;
mod stack;
mod stdio;
mod terminal;
mod trivial;
mod workspace;

use std::rc::Rc;
use std::sync::LazyLock;

use executors::PythonConfig;
use rlcore::config::Sources;
use rlcore::{Case, Execution, Executor, Limits, Program, Sandbox, Status, Tests, Verdict};

static PYTHON: LazyLock<Box<dyn Executor>> = LazyLock::new(|| PythonConfig::default().init());

/// A sandbox for one caller, so that no test queues behind another.
fn sandbox() -> Box<dyn Sandbox> {
    sandbox_with("landlock", &[]).unwrap()
}

/// The sandbox of this name, with each `KEY=VALUE` set in its table.
fn sandbox_with(name: &str, settings: &[&str]) -> anyhow::Result<Box<dyn Sandbox>> {
    let mut sources = Sources::default().assign(&format!("sandbox.use={name}"))?;
    for setting in settings {
        sources = sources.assign(&format!("sandbox.{name}.{setting}"))?;
    }
    sources.resolve()?.build()
}

/// One sandbox for all of a test's programs, since each new one starts a fork server. A test has a
/// thread of its own, with which this is dropped.
fn this_tests_sandbox() -> Rc<dyn Sandbox> {
    thread_local! {
        static SANDBOX: Rc<dyn Sandbox> = Rc::from(sandbox());
    }
    SANDBOX.with(Rc::clone)
}

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

async fn exec(code: &str, limits: &Limits) -> Execution {
    PYTHON.exec(&*this_tests_sandbox(), code, b"", limits).await.unwrap()
}

/// What a program prints, which must end well.
async fn printed(code: &str) -> String {
    let ran = exec(code, &Limits::default()).await;
    assert_eq!(ran.status, Status::Ok, "{code}\n{ran:?}");
    ran.stdout.trim().into()
}

async fn grade_within(code: &str, tests: &Tests, limits: &Limits) -> Verdict {
    PYTHON.run(&*this_tests_sandbox(), &Program::new(code, tests, limits)).await.unwrap()
}

async fn grade(code: &str, tests: &Tests) -> Verdict {
    grade_within(code, tests, &Limits::default()).await
}

async fn check(code: &str, tests: &Tests, status: Status, passed: usize) -> Verdict {
    let verdict = grade(code, tests).await;
    assert_eq!(
        (verdict.status, verdict.passed),
        (status, passed),
        "{code}\n{tests:?}\n{verdict:?}"
    );
    verdict
}

fn cases(pairs: &[(&str, &str)]) -> Vec<Case> {
    pairs.iter().map(|&(input, output)| Case::new(input, output)).collect()
}

fn stdio(pairs: &[(&str, &str)]) -> Tests {
    Tests::Stdio(cases(pairs))
}

/// Calls of a function named `f`.
fn calls(pairs: &[(&str, &str)]) -> Tests {
    Tests::Calls { entry_point: "f".into(), cases: cases(pairs) }
}

fn asserts(source: &str) -> Tests {
    Tests::Asserts(source.into())
}

/// Whether a process exists, even as a zombie.
fn exists(pid: &str) -> bool {
    std::path::Path::new(&format!("/proc/{}", pid.trim().parse::<u32>().unwrap())).exists()
}

/// The language and the code of each row of a case's completions, which are one fenced block each.
fn blocks(completions: &str) -> Vec<(String, String)> {
    let block = |line| {
        let row: rlcore::Json = serde_json::from_str(line).unwrap();
        let (tag, code) =
            row["completion"].as_str().unwrap().trim_matches('`').split_once('\n').unwrap();
        (tag.into(), code.into())
    };
    completions.lines().map(block).collect()
}

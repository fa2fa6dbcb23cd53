//! Every language, through the executors that a config builds.

mod assertions;
mod calls;
mod cases;
mod extension;
mod isolation;
mod javascript;
mod misbehaviour;
mod packages;
mod programs;

use rlcore::config::Sources;
use rlcore::{Limits, Program, Status, Tests, Toolchains, Verdict};

const ALL: [&str; 6] = ["python", "go", "javascript", "csharp", "cpp", "rust"];

fn toolchains(assignments: &[&str]) -> Toolchains {
    let sources = assignments.iter().try_fold(Sources::default(), |all, one| all.assign(one));
    Toolchains::new(&sources.unwrap().resolve().unwrap()).unwrap()
}

async fn run(toolchains: &Toolchains, language: &str, program: &Program<'_>) -> Verdict {
    toolchains.executor(language).unwrap().run(toolchains.sandbox(), program).await.unwrap()
}

/// Grades each completion at the same time, and holds it to its status and count of passes.
async fn check_all(language: &str, rows: &[(&str, &Tests, Status, usize)]) -> Vec<Verdict> {
    let (toolchains, limits) = (toolchains(&[]), Limits::default());
    let grade = async |&(code, tests, status, passed): &(&str, &Tests, Status, usize)| {
        let verdict = run(&toolchains, language, &Program::new(code, tests, &limits)).await;
        assert_eq!(
            (verdict.status, verdict.passed),
            (status, passed),
            "{code}\n{tests:?}\n{verdict:?}"
        );
        verdict
    };
    futures::future::join_all(rows.iter().map(grade)).await
}

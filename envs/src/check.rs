//! `temper tasks check`, for a task of any kind.

use anyhow::Result;
use rlcore::{Config, Purpose, Task, Toolchains};

use crate::code::grader::Grader;
use crate::code::proof::{NO_SOLUTION, Prover};
use crate::data::spec::{CodeSpec, question, shell};
use crate::shell::runner::ShellTaskRunner;

/// What is wrong with `task`: `None` if training would use it, and its solution passes.
///
/// An error is a fault of ours, or a task that cannot be read.
pub async fn find_flaw(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
) -> Result<Option<String>> {
    if shell::is_shell_task(task) {
        return ShellTaskRunner::new(config).find_flaw(toolchains, task).await;
    }
    if question::is_question(task) {
        return Ok(None);
    }
    let spec = CodeSpec::of(task)?;
    let prover = Prover::uncached(Grader::of(config));
    let flaw = prover.prove(toolchains, task, &spec, Purpose::Training).await?;
    let unproved = spec.solution.is_none().then(|| NO_SOLUTION.into());
    Ok(flaw.map(|flaw| flaw.detail).or(unproved))
}

//! Showing that a task can be solved, and not by doing nothing.

mod cache;
mod names;
mod prover;
mod shell;
mod statement;

use anyhow::Result;
pub(crate) use prover::Prover;
use rlcore::{Config, Purpose, Task, Toolchains};
pub(crate) use shell::ShellProver;
use shell::Trials;
pub(crate) use statement::supply_names;

use crate::code::{Answer, Rules, Spec};
use crate::world::{self, Baseline, World};

const NO_SOLUTION: &str = "it has no reference solution";

/// What is wrong with `task`: `None` if training would use it, and its solution passes.
///
/// An error is a fault of ours, or a task that cannot be read.
pub async fn find_flaw(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
) -> Result<Option<String>> {
    if world::holds(task) {
        return find_flaw_in_world(config, toolchains, task).await;
    }
    if crate::question::holds(task) {
        return Ok(None);
    }
    let spec = Spec::of(task)?;
    let prover = Prover::uncached(Rules::of(config));
    let flaw = prover.prove(toolchains, task, &spec, Purpose::Training).await?;
    let unproved = spec.solution.is_none().then(|| NO_SOLUTION.into());
    Ok(flaw.map(|flaw| flaw.detail).or(unproved))
}

async fn find_flaw_in_world(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
) -> Result<Option<String>> {
    if !world::has_solution(task)? {
        return Ok(Some(NO_SOLUTION.into()));
    }
    let world = World::new(config);
    world.check_sandbox(toolchains, task, None).await?;
    let trials = Trials { world: &world, toolchains, task };
    if let (score, Some(failure)) = trials.baseline(Baseline::Oracle).await? {
        return Ok(Some(format!("its solution scores {score}: {failure}")));
    }
    let idle = trials.baseline(Baseline::Nop).await?.0;
    if idle > 0.0 {
        return Ok(Some(format!("doing nothing scores {idle}")));
    }
    if !config.shell_tasks.strict {
        return Ok(None);
    }
    Ok(trials.find_cheat(idle).await?.map(|flaw| flaw.detail))
}

/// A solution is bare code, or a fenced block whose tag gives its language.
pub(crate) fn reference<'a>(
    toolchains: &'a Toolchains,
    spec: &Spec,
    solution: &str,
) -> Result<Answer<'a>> {
    let named = spec.language.as_deref().map(|name| toolchains.executor(name)).transpose()?;
    let linked = toolchains.linked().map(|(_, executor)| executor);
    let executors: Vec<_> = named.map_or_else(|| linked.collect(), |executor| vec![executor]);
    rlcore::ensure_input!(!executors.is_empty(), "no language is linked");
    let fenced = solution.trim_start().starts_with("```");
    let bare = || Answer { executor: executors[0], code: solution.into(), well_formed: false };
    Ok(Answer::find(&executors, solution, Some(spec)).filter(|_| fenced).unwrap_or_else(bare))
}

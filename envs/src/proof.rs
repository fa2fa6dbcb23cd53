//! Showing that a task can be solved, and not by doing nothing.

use anyhow::Result;
use rlcore::{Config, Status, Task, Tests, Toolchains, Verdict};

use crate::code::{Answer, Rules, Spec};
use crate::world::{self, Baseline};

const NO_SOLUTION: &str = "it has no reference solution";

/// What is wrong with `task`: `None` if its solution passes and doing nothing fails.
///
/// An error is a fault of ours, or tests that could never run.
pub async fn find_flaw(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
) -> Result<Option<String>> {
    if world::holds(task) {
        return find_flaw_in_world(config, toolchains, task).await;
    }
    let (spec, rules) = (Spec::of(task)?, Rules::of(config));
    let Some(solution) = &spec.solution else {
        return Ok(Some(NO_SOLUTION.into()));
    };
    let Answer { executor, code, .. } = reference(toolchains, &spec, solution)?;
    let verdict = rules.judge(toolchains, &spec, executor, &code).await?;
    if verdict.status != Status::Ok {
        let Verdict { passed, total, detail, .. } = verdict;
        return Ok(Some(format!("its solution passes {passed} of {total} tests: {detail}")));
    }
    let expects_nothing = match &spec.tests {
        Tests::Calls { cases, .. } => cases.iter().all(|case| case.output.trim() == "null"),
        _ => false,
    };
    let idle = match (&spec.tests, &spec.starter) {
        (_, Some(_)) => String::new(),
        (Tests::Stdio(_), None) => executor.idle(None),
        (_, None) => executor.idle(Some(spec.entry_point.as_deref().unwrap_or("f"))),
    };
    let passes = expects_nothing && spec.checker.is_none()
        || rules.judge(toolchains, &spec, executor, &idle).await?.status == Status::Ok;
    Ok(passes.then(|| "doing nothing passes its tests".into()))
}

async fn find_flaw_in_world(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
) -> Result<Option<String>> {
    if !world::has_solution(task)? {
        return Ok(Some(NO_SOLUTION.into()));
    }
    let Verdict { status, score, detail, .. } =
        world::trial(config, toolchains, task, Baseline::Oracle).await?.verdict;
    if status != Status::Ok {
        let detail = detail.replace('\n', "; ");
        return Ok(Some(format!("its solution scores {}: {detail}", score.unwrap_or_default())));
    }
    let idle = world::trial(config, toolchains, task, Baseline::Nop).await?.verdict.score;
    Ok(idle.filter(|score| *score > 0.0).map(|score| format!("doing nothing scores {score}")))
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

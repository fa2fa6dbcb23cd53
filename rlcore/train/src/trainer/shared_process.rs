//! Keeping rewards that a completion could forge out of training.

use anyhow::Result;
use rlcore::config::Train;
use rlcore::{Fault, Group, Task, TaskSource, Toolchains, ensure_input};

const RISK: &str =
    "would share a process with the completion, which could read or forge their result";
const ADVICE: &str = "Write the tests as `cases`, or give a `starter` that declares all that they \
    use and ends with the head of a function on plain data. To train on them as they are, set \
    `train.allow_shared_process` to true";

/// Refuses a source with such tasks. A run that `resumes` has trained on them already, and continues.
pub(super) fn check(
    toolchains: &Toolchains,
    source: &dyn TaskSource,
    resumes: bool,
    train: &mut Train,
) -> Result<()> {
    if train.allow_shared_process {
        return Ok(());
    }
    let mut first = None;
    let mut count = 0;
    for task in source.known() {
        let task = task?;
        if let Some(reason) = reason_for(toolchains, &task) {
            first.get_or_insert_with(|| format!("`{}`: {reason}", task.id));
            count += 1;
        }
    }
    let Some(first) = first else { return Ok(()) };
    let found = format!("the assertions of {count} of the tasks {RISK}. The first is {first}");
    ensure_input!(resumes, "{found}. {ADVICE}");
    tracing::warn!("{found}. The run began with them, so `train.allow_shared_process` is now true");
    train.allow_shared_process = true;
    Ok(())
}

/// Makes a fault of each episode that did share a process. Only a compiler can tell that tests need a
/// name which their starter lacks, so [`check`] does not find all such tasks.
pub(super) fn discard(group: &mut Group) {
    let message = format!("the assertions of task `{}` {RISK}. {ADVICE}", group.task.id);
    let mut is_lost = false;
    for episode in &mut group.episodes {
        let traces = episode.iter().flat_map(|episode| &episode.traces);
        if traces.filter_map(|trace| trace.verdict.as_ref()).any(|verdict| verdict.shared_process) {
            *episode = Err(Fault::new(message.clone()));
            is_lost = true;
        }
    }
    if is_lost {
        tracing::warn!("episodes were lost: {message}");
    }
}

fn reason_for(toolchains: &Toolchains, task: &Task) -> Option<String> {
    let tests = task.assertions()?;
    let executor = match task.language() {
        Some(language) => toolchains.executor(language).ok()?,
        None => toolchains.linked().next()?.1,
    };
    executor.shared_process_reason(tests, task.starter())
}

#[test]
fn only_an_episode_that_shared_a_process_is_lost() {
    let episode = |shared_process| {
        let mut verdict = rlcore::Verdict::new(rlcore::Status::Ok, 1, 1);
        verdict.shared_process = shared_process;
        let mut trace = rlcore::Trace::default();
        trace.verdict = Some(verdict);
        Ok(rlcore::Episode::new(vec![trace]))
    };
    let task = Task::new("a", "code", "p", rlcore::Json::Null);
    let mut group = Group::new(task, vec![episode(true), episode(false)]);
    discard(&mut group);
    assert!(group.episodes[0].as_ref().is_err_and(|fault| fault.message.contains("task `a`")));
    assert!(group.episodes[1].is_ok());
}

//! A command's tasks, and the defaults that depend on them.

use anyhow::Result;
use rlcore::config::{Sources, UnselectedPlugin};
use rlcore::{Task, TaskSource};

use super::options::Suggestion;

const CONTAINER: Suggestion = ("sandbox.use", "container");
const AGENT: [Suggestion; 2] = [("env.use", "bash"), ("sampling.max_new_tokens", "1024")];
const AGENT_IN_CONTAINER: [Suggestion; 3] = [AGENT[0], AGENT[1], CONTAINER];

/// The tasks at `path`.
pub fn dataset(path: &str) -> Result<Box<dyn TaskSource>> {
    Sources::default().resolve()?.build_named("dataset", serde_json::json!({ "path": path }))
}

/// A function that calls `resolve` with the defaults that its tasks need. A dataset may take minutes
/// to read, so an error that any tasks would get comes at once.
pub fn with_task_defaults<T>(
    resolve: impl Fn(&[Suggestion]) -> Result<T>,
) -> Result<impl FnOnce(&[Task]) -> Result<T>> {
    // The tasks only choose plugins, so no other error depends on them.
    let plain = match resolve(&[]) {
        Err(error) if !error.is::<UnselectedPlugin>() => return Err(error),
        plain => plain,
    };
    Ok(move |tasks: &[Task]| match defaults_for(tasks) {
        [] => plain,
        suggested => resolve(suggested),
    })
}

fn defaults_for(tasks: &[Task]) -> &'static [Suggestion] {
    let tasks = Vec::from_iter(tasks.iter().filter(|task| envs::is_shell_task(task)));
    // A mined task has an image, but needs none.
    let has_images = tasks.iter().any(|task| !task.runs_on_host());
    match (tasks.is_empty(), has_images) {
        (true, _) => &[],
        (false, false) => &AGENT,
        (false, true) => &AGENT_IN_CONTAINER,
    }
}

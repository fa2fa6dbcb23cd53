//! Tasks that are done in a workspace, with a shell: Harbor's, SWE-bench's and terminal rows.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Config, Task, Timings, Toolchains, Verdict};

/// Whoever works on a task.
pub(crate) enum Player<'a> {
    /// Runs the reference solution.
    Oracle,
    /// Does nothing.
    Nop,
    Agent(&'a mut dyn Agent),
}

#[async_trait]
pub(crate) trait Agent: Send {
    /// Works on one step of a task. An error is a fault of ours.
    async fn work(&mut self, step: &Step<'_>) -> Result<()>;
}

/// What an agent gets for one step. Most tasks have only one.
pub(crate) struct Step<'a> {
    pub instruction: &'a str,
    /// The task's own limit on the agent's time.
    pub seconds: Option<f64>,
    pub shell: &'a dyn Shell,
}

#[async_trait]
pub(crate) trait Shell: Sync {
    /// Runs `command` in a fresh shell in the working folder, as the agent's user, for at most
    /// `seconds` on the clock.
    async fn run(&self, command: &str, seconds: f64) -> Result<Output>;
}

pub(crate) struct Output {
    /// stdout and stderr, merged in the order written.
    pub text: String,
    /// -1 if it was killed.
    pub code: i32,
    /// The limit that it broke, as a sentence for the agent.
    pub broken_limit: Option<String>,
    /// Time on the clock, without queueing.
    pub seconds: f64,
}

/// How a task went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// Its `score` is always set.
    pub verdict: Verdict,
    /// All but `generate`.
    pub timings: Timings,
    /// The agent's diff, for a SWE-bench row.
    pub patch: Option<String>,
}

/// The settings that tasks are played by.
pub(crate) struct World {}

/// Whether `task` is done in a workspace.
pub(crate) fn holds(task: &Task) -> bool {
    todo!("{task:?}")
}

impl World {
    pub(crate) fn new(config: &Config) -> Self {
        todo!("{config:?}")
    }

    /// Refuses a task that cannot be played, with no sandbox.
    pub(crate) fn check(&self, task: &Task) -> Result<()> {
        todo!("{task:?}")
    }

    /// Refuses a task that this sandbox could never open.
    pub(crate) async fn check_sandbox(&self, _: &Toolchains, task: &Task) -> Result<()> {
        todo!("{task:?}")
    }

    /// The reference solution as one shell command for each step, where it can be one.
    pub(crate) fn solution(&self, task: &Task) -> Result<Vec<String>> {
        todo!("{task:?}")
    }

    pub(crate) async fn play(&self, _: &Toolchains, task: &Task, _: Player<'_>) -> Result<Trial> {
        todo!("{task:?}")
    }
}

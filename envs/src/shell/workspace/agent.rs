//! The actors that work on a task, and what an agent gets to work with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::SandboxSpec;

/// The reason for stopping of an agent that has finished.
pub const SUBMITTED: &str = "submitted";

/// Records why an agent stopped.
pub fn record_exit(trace: &mut rlcore::Trace, exit: &str) {
    trace.well_formed = Some(exit == SUBMITTED);
    trace.notes.insert("exit".into(), exit.into());
}

/// Whoever works on a task.
pub enum Actor<'a> {
    /// Runs the reference solution.
    Oracle,
    /// Does nothing.
    Nop,
    /// The policy, through an agent's loop.
    Agent(&'a mut dyn Agent),
}

/// Works on a task with a shell.
#[async_trait]
pub trait Agent: Send {
    /// Works on one step of a task. An error is a fault of ours.
    async fn work(&mut self, step: &Step<'_>) -> Result<()>;

    /// What it needs if it is itself a program in the workspace.
    fn access(&self) -> Option<&Access> {
        None
    }
}

/// What an agent that runs inside the workspace needs of the sandbox.
#[derive(Clone)]
pub struct Access {
    /// For a task that has none, since only a container can reach the endpoint.
    pub image: Option<String>,
    /// The endpoint's URL, if that is on this machine's loopback. Any other needs the network.
    pub service: Option<String>,
    /// Folders of this machine.
    pub readable: Vec<PathBuf>,
    /// Variables for the agent's commands, and for no others.
    pub env: BTreeMap<String, String>,
}

/// What an agent gets for one step. Most tasks have only one.
pub struct Step<'a> {
    /// The statement of this step.
    pub instruction: &'a str,
    /// The task's own limit on the agent's time.
    pub seconds: Option<f64>,
    /// In the task's workspace.
    pub shell: &'a dyn Shell,
}

/// Runs an agent's commands.
#[async_trait]
pub trait Shell: Sync {
    /// Runs `command` in a fresh shell in the working folder, as the agent's user, for at most
    /// `seconds` on the clock.
    async fn run(&self, command: &str, seconds: f64) -> Result<Output>;
}

/// What a command gave.
pub struct Output {
    /// stdout and stderr, merged in the order written.
    pub text: String,
    /// -1 if it was killed.
    pub code: i32,
    /// The limit that it broke, as a sentence for the agent.
    pub exceeded_limit: Option<String>,
    /// Time on the clock, without queueing.
    pub seconds: f64,
}

impl From<Baseline> for Actor<'_> {
    fn from(baseline: Baseline) -> Self {
        match baseline {
            Baseline::Oracle => Self::Oracle,
            Baseline::Nop => Self::Nop,
        }
    }
}

impl Access {
    pub(crate) fn widen(&self, spec: &mut SandboxSpec) {
        spec.network |= self.service.is_none();
        spec.services.extend(self.service.clone());
        spec.readable.extend_from_slice(&self.readable);
        if spec.image.is_none() && spec.build.is_none() && self.image.is_some() {
            spec.image.clone_from(&self.image);
            spec.workdir.get_or_insert_with(|| "/workspace".into());
        }
    }
}

/// An actor that needs no model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Baseline {
    /// Runs the reference solution.
    Oracle,
    /// Does nothing.
    Nop,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_keeps_what_the_task_may_read() {
        let mut spec = SandboxSpec::default();
        spec.readable.push("/deps".into());
        let readable = vec!["/venv".into()];
        let access = Access { image: None, service: None, readable, env: BTreeMap::new() };
        access.widen(&mut spec);
        assert_eq!(spec.readable, ["/deps", "/venv"].map(PathBuf::from));
    }
}

//! Who works on a task, and what an agent gets to work with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::SandboxSpec;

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

    /// What it needs if it is itself a program in the workspace.
    fn access(&self) -> Option<&Access> {
        None
    }
}

#[derive(Clone)]
pub(crate) struct Access {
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

impl From<super::Baseline> for Player<'_> {
    fn from(baseline: super::Baseline) -> Self {
        if baseline == super::Baseline::Oracle { Self::Oracle } else { Self::Nop }
    }
}

impl Access {
    pub(super) fn widen(&self, spec: &mut SandboxSpec) {
        spec.network |= self.service.is_none();
        spec.services.extend(self.service.clone());
        spec.readable.extend_from_slice(&self.readable);
        if spec.image.is_none() && spec.build.is_none() && self.image.is_some() {
            spec.image.clone_from(&self.image);
            spec.workdir.get_or_insert_with(|| "/workspace".into());
        }
    }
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

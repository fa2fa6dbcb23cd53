//! The state of one attempt at a task, across its workspaces.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use rlcore::{Config, Limits, Sandbox, SandboxSpec, Status, Timings, Verdict};

use super::agent::{Access, Agent, Step};
use super::cheats::{Cheat, Reach};
use super::{AgentShell, TaskWorkspace};

/// A score this near to 1 is a full one.
pub(crate) const FULL_SCORE: f64 = 1.0 - 1e-6;

/// What an attempt reads of the config.
pub(crate) struct Settings {
    pub limits: Limits,
    /// The environment variables of this process that a task may read.
    pub allowed_variables: Vec<String>,
}

/// One attempt at a task, and what it has to show even if it ends early.
pub(crate) struct Attempt<'a> {
    pub sandbox: &'a dyn Sandbox,
    pub settings: &'a Settings,
    /// Whether the verifier is guarded as in training, at the cost of differing from its own harness.
    pub is_strict: bool,
    pub cheat: Option<Cheat>,
    pub reach: Reach,
    /// That of the agent, until its workspace is opened. That is the first one of an attempt.
    pub access: Option<Access>,
    /// Whether an agent has had its turn.
    pub agent_has_run: bool,
    pub timings: Timings,
    /// When the current phase began.
    pub since: Instant,
    pub patch: Option<String>,
}

impl Settings {
    pub(crate) fn new(config: &Config) -> Self {
        let allowed_variables = config.shell_tasks.variables.clone();
        Self { limits: config.limits.clone(), allowed_variables }
    }
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(sandbox: &'a dyn Sandbox, settings: &'a Settings, is_strict: bool) -> Self {
        Self {
            sandbox,
            settings,
            is_strict,
            cheat: None,
            reach: Reach::NotRun,
            access: None,
            agent_has_run: false,
            timings: Timings::default(),
            since: Instant::now(),
            patch: None,
        }
    }

    /// Another in the same sandbox, for work that no agent has a part in.
    pub(crate) fn without_agent(&self) -> Self {
        Self::new(self.sandbox, self.settings, self.is_strict)
    }

    pub(crate) async fn open(
        &mut self,
        mut spec: SandboxSpec,
        limits: Limits,
    ) -> Result<TaskWorkspace> {
        if let Some(access) = self.access.take() {
            access.widen(&mut spec);
        }
        let inner = self.sandbox.open(&spec).await?;
        self.timings.boot += self.lap();
        Ok(TaskWorkspace { inner, limits, admin: None, prelude: "" })
    }

    /// Lets an agent work on one step. Its processes may still run afterwards.
    pub(crate) async fn run_agent(
        &mut self,
        workspace: &TaskWorkspace,
        agent: &mut dyn Agent,
        instruction: &str,
        seconds: Option<f64>,
        user: Option<&str>,
    ) -> Result<()> {
        let env = agent.access().map(|access| access.env.clone()).unwrap_or_default();
        let shell = AgentShell { workspace, user, env, seconds: Mutex::new(0.0) };
        agent.work(&Step { instruction, seconds, shell: &shell }).await?;
        self.timings.tools += shell.seconds.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.agent_has_run = true;
        self.lap();
        Ok(())
    }

    /// Notes how far the programs of [`Cheat::Exit`] got, once the verifier has run in `workspace`.
    pub(crate) async fn read_mark(&mut self, workspace: &TaskWorkspace, mark: &str) -> Result<()> {
        if self.cheat == Some(Cheat::Exit) {
            self.reach = self.reach.max(Reach::read(workspace, mark).await?);
        }
        Ok(())
    }

    /// Ends a phase, and returns its seconds.
    pub(crate) fn lap(&mut self) -> f64 {
        std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64()
    }
}

/// A verdict on one test, with the status `otherwise` unless the score is full.
pub(crate) fn verdict(score: f64, otherwise: Status, detail: String) -> Verdict {
    let is_full = score >= FULL_SCORE;
    let mut verdict = Verdict::new(if is_full { Status::Ok } else { otherwise }, is_full.into(), 1);
    verdict.score = Some(score);
    verdict.detail = if is_full { String::new() } else { detail };
    verdict
}

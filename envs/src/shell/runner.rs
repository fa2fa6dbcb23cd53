//! Running a shell task of any kind: a Harbor task, a SWE-bench row or a terminal row.

use anyhow::Result;
use rlcore::{
    Config, Episode, Purpose, Status, Task, Timings, Toolchains, Trace, Verdict, bad_input,
};
use serde_json::json;

use super::harbor::HarborTask;
use super::workspace::{Access, Actor, Attempt, Baseline, Cheat, Reach, Settings, verdict};
use crate::code::proof::Cache;
use crate::data::shell::harbor::TaskConfig;
use crate::data::shell::swe::SweSpec;
use crate::data::shell::{TaskFailure, TerminalSpec};
use crate::data::spec::{HARBOR, SWE, TERMINAL, spec};

/// Runs shell tasks under the settings of one config.
pub struct ShellTaskRunner {
    settings: Settings,
    pub(super) strict: bool,
    /// So that each task is proved once.
    pub(super) proofs: Cache,
}

/// The result of one attempt at a shell task.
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

enum ShellTask {
    Harbor(Box<HarborTask>),
    Swe(Box<SweSpec>),
    Terminal(TerminalSpec),
}

/// Runs a Harbor task, a SWE-bench row or a terminal row with no model, as an evaluation would.
///
/// An error is a fault of ours, or a task that cannot be run.
pub async fn trial(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
    by: Baseline,
) -> Result<Trial> {
    let runner = ShellTaskRunner::new(config);
    runner.check_sandbox(toolchains, task, None).await?;
    runner.run(toolchains, task, by.into(), Purpose::Evaluation).await
}

/// Whether the oracle can run `task`.
pub(crate) fn has_solution(task: &Task) -> Result<bool> {
    Ok(ShellTask::of(task)?.has_solution())
}

/// Whether the verifier of `task` guards itself in training. `None` if only running cheats can tell.
pub(crate) fn is_guarded(task: &Task) -> Result<Option<bool>> {
    Ok(match ShellTask::of(task)? {
        ShellTask::Harbor(harbor) => harbor.is_guarded().then_some(true),
        ShellTask::Swe(spec) => Some(spec.takes_canary()),
        ShellTask::Terminal(_) => None,
    })
}

impl Trial {
    /// The episode of the agent that left `trace`.
    #[doc(hidden)]
    pub fn into_episode(self, mut trace: Trace) -> Episode {
        trace.verdict = Some(self.verdict);
        trace.notes.extend(self.patch.map(|patch| ("patch".into(), patch.into())));
        let mut episode = Episode::new(vec![trace]);
        episode.timings = self.timings;
        episode
    }
}

impl ShellTaskRunner {
    /// Opens no sandbox.
    pub fn new(config: &Config) -> Self {
        let mut values = config.values().unwrap_or_default();
        let tables = ["executors.", "sandbox.", "shell_tasks.", "limits."];
        values.retain(|key, _| tables.iter().any(|table| key.starts_with(table)));
        Self {
            settings: Settings::new(config),
            strict: config.shell_tasks.strict,
            proofs: Cache::on_disk(&json!(values).to_string()),
        }
    }

    pub(crate) fn is_strict(&self, purpose: Purpose) -> bool {
        self.strict && purpose == Purpose::Training
    }

    /// Refuses a task that cannot be run, with no sandbox.
    pub fn check(&self, task: &Task) -> Result<()> {
        ShellTask::of(task)?.sandbox_specs(&self.settings).map(drop)
    }

    /// Refuses a task that this sandbox could never open for an agent with this `access`.
    pub async fn check_sandbox(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        access: Option<&Access>,
    ) -> Result<()> {
        let mut sandbox_specs =
            ShellTask::for_sandbox(task, toolchains).await?.sandbox_specs(&self.settings)?;
        if let Some((access, agents)) = access.zip(sandbox_specs.first_mut()) {
            access.widen(agents);
        }
        let whose = if access.is_some() { ", with `env.outside`" } else { "" };
        for sandbox_spec in sandbox_specs {
            let checked = toolchains.sandbox().check(&sandbox_spec).await;
            checked.map_err(|error| error.context(format!("task `{}`{whose}", task.id)))?;
        }
        Ok(())
    }

    /// The reference solution as one shell command for each step, where it can be one.
    pub(crate) fn solution(&self, task: &Task) -> Result<Vec<String>> {
        let commands = match ShellTask::of(task)? {
            ShellTask::Harbor(harbor) => harbor.commands()?,
            ShellTask::Swe(spec) => spec.command().map(|command| vec![command]),
            ShellTask::Terminal(spec) => spec.solution.map(|command| vec![command]),
        };
        commands.ok_or_else(|| {
            bad_input!("task `{}` has no reference solution that is one shell script", task.id)
        })
    }

    /// One attempt at `task`. An error is a fault of ours.
    pub async fn run(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        actor: Actor<'_>,
        purpose: Purpose,
    ) -> Result<Trial> {
        let shell_task = ShellTask::for_sandbox(task, toolchains).await?;
        rlcore::ensure_input!(
            !matches!(actor, Actor::Oracle) || shell_task.has_solution(),
            "task `{}` has no reference solution",
            task.id
        );
        let mut attempt =
            Attempt::new(toolchains.sandbox(), &self.settings, self.is_strict(purpose));
        if let Actor::Agent(agent) = &actor {
            attempt.access = agent.access().cloned();
        }
        let verdict = match shell_task.run(&mut attempt, task, actor).await {
            // A fault is never scored, so an agent could dodge a 0 by breaking its verifier. If the
            // same task gets a verdict without the agent, the damage was the agent's work.
            Err(error) if attempt.agent_has_run && error.is::<TaskFailure>() => {
                let control = if shell_task.has_solution() { Actor::Oracle } else { Actor::Nop };
                shell_task.run(&mut attempt.without_agent(), task, control).await?;
                attempt.timings.grade += attempt.lap();
                let detail = format!("after the agent's work, {error}");
                verdict(0.0, Status::RuntimeError, detail)
            }
            result => result?,
        };
        Ok(Trial { verdict, timings: attempt.timings, patch: attempt.patch })
    }

    /// Runs `task` as training would, and then the `cheat`. A verifier that the solution or the cheat
    /// breaks gives 0.
    pub(crate) async fn probe(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        by: Baseline,
        cheat: Option<Cheat>,
    ) -> Result<(Verdict, Reach)> {
        let shell_task = ShellTask::for_sandbox(task, toolchains).await?;
        let mut attempt =
            Attempt { cheat, ..Attempt::new(toolchains.sandbox(), &self.settings, self.strict) };
        let has_worked = by == Baseline::Oracle || cheat.is_some();
        let verdict = match shell_task.run(&mut attempt, task, by.into()).await {
            Err(error) if has_worked && error.is::<TaskFailure>() => {
                verdict(0.0, Status::RuntimeError, format!("{error:#}"))
            }
            result => result?,
        };
        Ok((verdict, attempt.reach))
    }
}

impl ShellTask {
    fn of(task: &Task) -> Result<Self> {
        match task.kind.as_str() {
            HARBOR => Ok(Self::Harbor(Box::new(HarborTask::new(TaskConfig::of(task)?)))),
            SWE => spec(task).map(Self::Swe),
            TERMINAL => spec(task).map(Self::Terminal),
            kind => Err(bad_input!(
                "task `{}` is of kind `{kind}`, and is not done in a workspace. Name Harbor tasks, \
                 SWE-bench rows or terminal rows",
                task.id
            )),
        }
    }

    /// As it is run in this sandbox.
    async fn for_sandbox(task: &Task, toolchains: &Toolchains) -> Result<Self> {
        let mut shell_task = Self::of(task)?;
        if let Self::Harbor(harbor) = &mut shell_task {
            harbor.adapt_to_sandbox(toolchains).await?;
        }
        Ok(shell_task)
    }

    fn sandbox_specs(&self, settings: &Settings) -> Result<Vec<rlcore::SandboxSpec>> {
        match self {
            Self::Harbor(harbor) => harbor.sandbox_specs(settings),
            Self::Swe(spec) => spec.sandbox_specs(&settings.limits),
            Self::Terminal(_) => Ok(vec![Default::default()]),
        }
    }

    fn has_solution(&self) -> bool {
        match self {
            Self::Harbor(harbor) => harbor.has_solution(),
            Self::Swe(spec) => spec.has_solution(),
            Self::Terminal(spec) => spec.solution.is_some(),
        }
    }

    async fn run(
        &self,
        attempt: &mut Attempt<'_>,
        task: &Task,
        actor: Actor<'_>,
    ) -> Result<Verdict> {
        match self {
            Self::Harbor(harbor) => harbor.run(attempt, actor).await,
            Self::Swe(spec) => spec.run(attempt, &task.prompt, actor).await,
            Self::Terminal(spec) => spec.run(attempt, &task.prompt, actor).await,
        }
    }
}

//! Running a task's steps in one workspace.

use anyhow::{Context, Result};
use rlcore::{SandboxSpec, Status, Verdict};

use super::implied_artifacts::Layout;
use super::rewards::StepResult;
use super::{HarborTask, environment};
use crate::data::shell::TaskFailure;
use crate::data::shell::harbor::{Artifact, Environment, Step, TaskConfig, folder};
use crate::data::spec::MAX_COMMAND_BYTES;
use crate::shell::workspace::{
    Actor, Attempt, ORACLE_SECONDS, Scope, Settings, Snapshot, TaskWorkspace, TestHarness,
    as_fault, how_it_ended, restore, task_failure,
};

const SOLVE: &str = "/solution/solve.sh > /logs/agent/oracle.txt 2>&1";
const SETUP_SECONDS: f64 = 600.0;
/// See `Cheat::run`.
const MARK: &str = "/logs/artifacts/.temper-mark";

/// Where a step is graded.
enum Grading<'a> {
    /// In the agent's workspace, once these are restored.
    Shared(Vec<Snapshot<'a>>),
    /// In a fresh one, which gets these.
    Separate(&'a Environment, Vec<Artifact>),
}

impl HarborTask {
    pub(crate) fn has_solution(&self) -> bool {
        self.config.steps.iter().all(|step| step.solution.is_some())
    }

    /// Whether no code of the agent's can reach the reward, by the task's own word.
    pub(crate) fn is_guarded(&self) -> bool {
        self.config.steps.iter().all(|step| step.verifier.is_inert || step.verifier.is_signed)
    }

    /// Every workspace that it opens. It is an error if a variable that they need is not set.
    pub(crate) fn sandbox_specs(&self, settings: &Settings) -> Result<Vec<SandboxSpec>> {
        let TaskConfig { folder, environment: agents, steps, .. } = &self.config;
        let specs = || {
            for step in steps {
                environment::expand(&step.verifier.variables, settings)?;
            }
            let separate = steps.iter().filter_map(|step| step.verifier.separate.as_ref());
            let all = [agents].into_iter().chain(separate);
            all.map(|environment| environment.spec(folder, settings)).collect::<Result<_>>()
        };
        specs().with_context(|| folder.display().to_string())
    }

    /// Each step's `solve.sh`, if all are shell scripts that need no other file and no variable.
    pub(crate) fn commands(&self) -> Result<Option<Vec<String>>> {
        let mut commands = Vec::new();
        for step in &self.config.steps {
            let Some(part) = &step.solution else { return Ok(None) };
            let files = folder::load(&self.config.folder, part)?.0;
            let script = files.get("solve.sh").and_then(|file| file.bytes()).unwrap_or_default();
            let script = String::from_utf8_lossy(script);
            let interpreter = script.lines().next().filter(|line| line.starts_with("#!"));
            let stands_alone = files.len() == 1 && self.config.solution_variables.is_empty();
            let is_shell = interpreter.is_none_or(|line| line.contains("sh"));
            if !stands_alone || !is_shell || script.len() > MAX_COMMAND_BYTES {
                return Ok(None);
            }
            commands.push(script.into());
        }
        Ok(Some(commands))
    }

    pub(crate) async fn run(
        &self,
        attempt: &mut Attempt<'_>,
        mut actor: Actor<'_>,
    ) -> Result<Verdict> {
        let TaskConfig { folder, environment, steps, strategy, .. } = &self.config;
        let user = steps[0].agent.user.as_deref();
        let mut open = Some(self.open(attempt, environment, user).await?);
        // The agent may replace any program of an image, so training trusts only a fresh container.
        let has_image = environment.has_image(folder);
        let is_shared = steps.iter().any(|step| step.verifier.separate.is_none());
        let isolates = attempt.is_strict && has_image;
        let layout = match &open {
            Some(workspace) if isolates && is_shared || attempt.cheat.is_some() => {
                Some(Layout::read(workspace, user).await?)
            }
            _ => None,
        };
        let scope = if has_image && !attempt.is_strict { Scope::Runners } else { Scope::Whole };
        let mut results = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let Some(workspace) = &open else { break };
            let prepared = self.prepare(workspace, step, index > 0).await;
            attempt.timings.prepare += attempt.lap();
            let (mut result, goes_on) = match prepared {
                // A later step's set-up may rest on what an earlier one asked for.
                Err(error) if index > 0 && error.is::<TaskFailure>() => {
                    (StepResult::failed(Status::WrongAnswer, error.to_string()), false)
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    // A later step's verifier may look at an earlier one's work.
                    let so_far = steps[..=index].iter().map(|step| step.instruction.as_str());
                    let statement = Vec::from_iter(so_far).join("\n");
                    let harness = TestHarness::new(&statement, scope);
                    let work = layout.as_ref().map_or(Vec::new(), |layout| layout.work(&statement));
                    let grading = match &step.verifier.separate {
                        Some(separate) => Grading::Separate(separate, step.artifacts.clone()),
                        None if isolates => Grading::Separate(environment, work.clone()),
                        None => Grading::shared(workspace, &harness).await?,
                    };
                    let note = self.work(attempt, workspace, step, &mut actor).await?;
                    if let Some(cheat) = attempt.cheat {
                        let paths = Vec::from_iter(work.iter().map(|one| one.source.as_str()));
                        let user = step.agent.user.as_deref();
                        cheat.run(workspace, user, MARK, &statement, &paths).await?;
                    }
                    let is_last = index + 1 == steps.len();
                    let mut result =
                        self.grade(attempt, &mut open, step, grading, &harness, is_last).await?;
                    result.detail.extend(note.map(|note| format!(", after {note}")));
                    let goes_on =
                        step.min_reward.as_ref().is_none_or(|least| least.admits(&result));
                    (result, goes_on)
                }
            };
            step.name.iter().for_each(|name| result.detail.insert_str(0, &format!("{name}: ")));
            results.push(result);
            if !goes_on {
                break;
            }
        }
        if let Some(workspace) = open {
            workspace.close().await?;
        }
        attempt.timings.grade += attempt.lap();
        Ok(strategy.verdict(&results, steps.len()))
    }

    async fn prepare(
        &self,
        workspace: &TaskWorkspace,
        step: &Step,
        follows_another: bool,
    ) -> Result<()> {
        if follows_another {
            // Only the oracle fills /solution, and in Harbor a step may use what an earlier one left.
            workspace.empty(&["/tests", "/logs/verifier", "/logs/agent"]).await?;
        }
        let Some(name) = &step.name else { return Ok(()) };
        let user = step.agent.user.as_deref();
        let files = folder::fetch(&self.config.folder, &format!("steps/{name}/workdir")).await?;
        workspace.upload_to_workdir(&files, user).await?;
        if files.0.contains_key("setup.sh") {
            let command =
                workspace.command(r#""${BASH:-sh}" "$PWD/setup.sh""#, user, SETUP_SECONDS);
            let outcome = workspace.exec(&command).await?;
            if outcome.status != Status::Ok {
                let what = format!("setup.sh {}", how_it_ended(&command, &outcome));
                return Err(task_failure(what, &outcome.stdout));
            }
        }
        match &step.healthcheck {
            Some(healthcheck) => healthcheck.wait(workspace, user).await,
            None => Ok(()),
        }
    }

    /// Returns how the reference solution failed, if it did. The tests decide all the same.
    async fn work(
        &self,
        attempt: &mut Attempt<'_>,
        workspace: &TaskWorkspace,
        step: &Step,
        actor: &mut Actor<'_>,
    ) -> Result<Option<String>> {
        let seconds = step.agent.seconds;
        let user = step.agent.user.as_deref();
        match (actor, &step.solution) {
            (Actor::Agent(agent), _) => {
                attempt
                    .run_agent(workspace, &mut **agent, &step.instruction, seconds, user)
                    .await?;
                Ok(None)
            }
            (Actor::Oracle, Some(part)) => {
                let solution = folder::fetch(&self.config.folder, part).await?;
                workspace.upload(&solution, "/solution").await?;
                let mut command = workspace.command(SOLVE, user, seconds.unwrap_or(ORACLE_SECONDS));
                let variables = &self.config.solution_variables;
                command.env.extend(environment::expand(variables, attempt.settings)?);
                let outcome = workspace.exec(&command).await?;
                attempt.timings.tools += attempt.lap();
                let failure = || format!("solve.sh {}", how_it_ended(&command, &outcome));
                Ok((outcome.status != Status::Ok).then(failure))
            }
            _ => Ok(None),
        }
    }

    /// After the last step, the agent's workspace does not stay `open` while another is waited for.
    async fn grade(
        &self,
        attempt: &mut Attempt<'_>,
        open: &mut Option<TaskWorkspace>,
        step: &Step,
        grading: Grading<'_>,
        harness: &TestHarness<'_>,
        is_last: bool,
    ) -> Result<StepResult> {
        let workspace = open.as_ref().context("the workspace has been closed")?;
        let verifier = &step.verifier;
        // Hooks save what running services hold. One that fails only leaves its file unwritten.
        for hook in &verifier.hooks {
            let command = workspace.command(&hook.command, hook.user.as_deref(), hook.seconds);
            workspace.exec(&command).await?;
        }
        let (environment, artifacts) = match grading {
            // As in Harbor, the agent's services go on, since the tests may call them.
            Grading::Shared(snapshots) => {
                for snapshot in snapshots {
                    snapshot.restore(workspace).await?;
                }
                let result = verifier.run(workspace, &self.config, attempt.settings, is_last).await;
                attempt.read_mark(workspace, MARK).await?;
                attempt.timings.grade += attempt.lap();
                return result;
            }
            Grading::Separate(environment, artifacts) => (environment, artifacts),
        };
        workspace.halt().await?;
        let mut exports = Vec::new();
        for artifact in [Artifact::conventional()].into_iter().chain(artifacts) {
            exports.push((artifact.export(workspace).await?, artifact));
        }
        if let Some(workspace) = open.take_if(|_| is_last) {
            workspace.close().await?;
        }
        attempt.timings.grade += attempt.lap();
        let clean = self.open(attempt, environment, verifier.user.as_deref()).await;
        let clean = clean.map_err(as_fault)?;
        // A task with artifacts of its own names each file of the harness that is work.
        let unnamed = TestHarness::default();
        let harness = if verifier.separate.is_some() { &unnamed } else { harness };
        for (exported, artifact) in exports {
            artifact.import(&clean, exported, Some(harness).filter(|_| !verifier.is_inert)).await?;
        }
        let result = verifier.run(&clean, &self.config, attempt.settings, true).await;
        attempt.read_mark(&clean, MARK).await?;
        let result = if verifier.is_inert { result.map_err(as_fault)? } else { result? };
        clean.close().await?;
        attempt.timings.grade += attempt.lap();
        Ok(result)
    }
}

impl<'a> Grading<'a> {
    async fn shared(workspace: &TaskWorkspace, harness: &'a TestHarness<'a>) -> Result<Self> {
        let mut snapshots = Vec::new();
        for folder in restore::FOLDERS {
            snapshots.push(Snapshot::take(workspace, harness, folder).await?);
        }
        Ok(Self::Shared(snapshots))
    }
}

//! Playing a task's steps in one workspace.

use anyhow::{Context, Result};
use rlcore::{SandboxSpec, Status, Verdict};

use super::artifacts::Artifact;
use super::environment::Environment;
use super::handover::Layout;
use super::plan::{Plan, Step};
use super::rewards::Marks;
use super::{environment, folder};
use crate::world::harness::{Harness, Scope};
use crate::world::restore::{self, Snapshot};
use crate::world::site::{self, MAX_COMMAND_BYTES, ORACLE_SECONDS, Site};
use crate::world::{Broken, Play, Player, World};

const SOLVE: &str = "/solution/solve.sh > /logs/agent/oracle.txt 2>&1";
const SETUP_SECONDS: f64 = 600.0;
/// See [`crate::world::Cheat::play`].
const MARK: &str = "/logs/artifacts/.temper-mark";

/// Where a step is graded.
enum Grading<'a> {
    /// In the agent's workspace, once these are restored.
    Shared(Vec<Snapshot<'a>>),
    /// In a fresh one, which gets these.
    Separate(&'a Environment, Vec<Artifact>),
}

impl Plan {
    pub(in crate::world) fn has_solution(&self) -> bool {
        self.steps.iter().all(|step| step.solution.is_some())
    }

    /// Whether no code of the agent's can reach the reward, by the task's own word.
    pub(in crate::world) fn is_guarded(&self) -> bool {
        self.steps.iter().all(|step| step.verifier.is_inert || step.verifier.is_signed)
    }

    /// Every workspace that it opens. It is an error if a variable that they need is not set.
    pub(in crate::world) fn places(&self, world: &World) -> Result<Vec<SandboxSpec>> {
        let places = || {
            for step in &self.steps {
                environment::expand(&step.verifier.variables, world)?;
            }
            let separate = self.steps.iter().filter_map(|step| step.verifier.separate.as_ref());
            let all = [&self.environment].into_iter().chain(separate);
            all.map(|place| place.spec(&self.folder, world)).collect::<Result<_>>()
        };
        places().with_context(|| self.folder.display().to_string())
    }

    /// Each step's `solve.sh`, if all are shell scripts that need no other file and no variable.
    pub(in crate::world) fn commands(&self) -> Result<Option<Vec<String>>> {
        let mut commands = Vec::new();
        for step in &self.steps {
            let Some(part) = &step.solution else { return Ok(None) };
            let files = folder::load(&self.folder, part)?.0;
            let script = files.get("solve.sh").and_then(|file| file.bytes()).unwrap_or_default();
            let script = String::from_utf8_lossy(script);
            let interpreter = script.lines().next().filter(|line| line.starts_with("#!"));
            let stands_alone = files.len() == 1 && self.solution_variables.is_empty();
            let is_shell = interpreter.is_none_or(|line| line.contains("sh"));
            if !stands_alone || !is_shell || script.len() > MAX_COMMAND_BYTES {
                return Ok(None);
            }
            commands.push(script.into());
        }
        Ok(Some(commands))
    }

    pub(in crate::world) async fn play(
        &self,
        play: &mut Play<'_>,
        mut player: Player<'_>,
    ) -> Result<Verdict> {
        let user = self.steps[0].agent.user.as_deref();
        let mut open = Some(self.environment.open(play, &self.folder, user).await?);
        // The agent may replace any program of an image, so training trusts only a fresh container.
        let has_image = self.environment.has_image(&self.folder);
        let is_shared = self.steps.iter().any(|step| step.verifier.separate.is_none());
        let layout = match &open {
            Some(site) if play.is_strict && has_image && is_shared || play.cheat.is_some() => {
                Some(Layout::read(site, user).await?)
            }
            _ => None,
        };
        let scope = if has_image && !play.is_strict { Scope::Runners } else { Scope::Whole };
        let mut played = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let Some(site) = &open else { break };
            let prepared = self.prepare(site, step, index > 0).await;
            play.timings.prepare += play.lap();
            let (mut marks, goes_on) = match prepared {
                // A later step's set-up may rest on what an earlier one asked for.
                Err(error) if index > 0 && error.is::<Broken>() => {
                    (Marks::failed(Status::WrongAnswer, error.to_string()), false)
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    // A later step's verifier may look at an earlier one's work.
                    let told = self.steps[..=index].iter().map(|step| step.instruction.as_str());
                    let told = Vec::from_iter(told).join("\n");
                    let harness = Harness::new(&told, scope);
                    let work = layout.as_ref().map_or(Vec::new(), |layout| layout.work(&told));
                    let grading = match &step.verifier.separate {
                        Some(place) => Grading::Separate(place, step.artifacts.clone()),
                        None if play.is_strict && has_image => {
                            Grading::Separate(&self.environment, work.clone())
                        }
                        None => Grading::shared(site, &harness).await?,
                    };
                    let note = self.work(play, site, step, &mut player).await?;
                    if let Some(cheat) = play.cheat {
                        let paths = Vec::from_iter(work.iter().map(|one| one.source.as_str()));
                        cheat.play(site, step.agent.user.as_deref(), MARK, &told, &paths).await?;
                    }
                    let is_last = index + 1 == self.steps.len();
                    let mut marks =
                        self.grade(play, &mut open, step, grading, &harness, is_last).await?;
                    marks.detail.extend(note.map(|note| format!(", after {note}")));
                    let goes_on = step.gate.as_ref().is_none_or(|gate| gate.admits(&marks));
                    (marks, goes_on)
                }
            };
            step.name.iter().for_each(|name| marks.detail.insert_str(0, &format!("{name}: ")));
            played.push(marks);
            if !goes_on {
                break;
            }
        }
        if let Some(site) = open {
            site.workspace.close().await?;
        }
        play.timings.grade += play.lap();
        Ok(self.strategy.verdict(&played, self.steps.len()))
    }

    async fn prepare(&self, site: &Site, step: &Step, follows_another: bool) -> Result<()> {
        if follows_another {
            // Only the oracle fills /solution, and in Harbor a step may use what an earlier one left.
            site.empty(&["/tests", "/logs/verifier", "/logs/agent"]).await?;
        }
        let Some(name) = &step.name else { return Ok(()) };
        let user = step.agent.user.as_deref();
        let files = folder::fetch(&self.folder, &format!("steps/{name}/workdir")).await?;
        site.furnish(&files, user).await?;
        if files.0.contains_key("setup.sh") {
            let command = site.command(r#""${BASH:-sh}" "$PWD/setup.sh""#, user, SETUP_SECONDS);
            let outcome = site.workspace.exec(&command).await?;
            if outcome.status != Status::Ok {
                let what = format!("setup.sh {}", site::ending(&command, &outcome));
                return Err(site::broken(what, &outcome.stdout));
            }
        }
        match &step.healthcheck {
            Some(healthcheck) => healthcheck.wait(site, user).await,
            None => Ok(()),
        }
    }

    /// Returns how the reference solution failed, if it did. The tests decide all the same.
    async fn work(
        &self,
        play: &mut Play<'_>,
        site: &Site,
        step: &Step,
        player: &mut Player<'_>,
    ) -> Result<Option<String>> {
        let (seconds, user) = (step.agent.seconds, step.agent.user.as_deref());
        match (player, &step.solution) {
            (Player::Agent(agent), _) => {
                site.host(play, &mut **agent, &step.instruction, seconds, user).await?;
                Ok(None)
            }
            (Player::Oracle, Some(part)) => {
                site.upload(&folder::fetch(&self.folder, part).await?, "/solution").await?;
                let mut command = site.command(SOLVE, user, seconds.unwrap_or(ORACLE_SECONDS));
                command.env.extend(environment::expand(&self.solution_variables, play.world)?);
                let outcome = site.workspace.exec(&command).await?;
                play.timings.tools += play.lap();
                let failure = || format!("solve.sh {}", site::ending(&command, &outcome));
                Ok((outcome.status != Status::Ok).then(failure))
            }
            _ => Ok(None),
        }
    }

    /// After the last step, the agent's workspace does not stay `open` while another is waited for.
    async fn grade(
        &self,
        play: &mut Play<'_>,
        open: &mut Option<Site>,
        step: &Step,
        grading: Grading<'_>,
        harness: &Harness<'_>,
        is_last: bool,
    ) -> Result<Marks> {
        let site = open.as_ref().context("the workspace has been closed")?;
        let verifier = &step.verifier;
        // Hooks save what running services hold. One that fails only leaves its file unwritten.
        for hook in &verifier.hooks {
            let command = site.command(&hook.command, hook.user.as_deref(), hook.seconds);
            site.workspace.exec(&command).await?;
        }
        let (place, artifacts) = match grading {
            // As in Harbor, the agent's services go on, since the tests may call them.
            Grading::Shared(snapshots) => {
                for snapshot in snapshots {
                    snapshot.restore(site).await?;
                }
                let marks = verifier.run(site, self, play.world, is_last).await;
                play.read_mark(site, MARK).await?;
                play.timings.grade += play.lap();
                return marks;
            }
            Grading::Separate(place, artifacts) => (place, artifacts),
        };
        site.workspace.halt().await?;
        let mut cargoes = Vec::new();
        for artifact in [Artifact::conventional()].into_iter().chain(artifacts) {
            cargoes.push((artifact.export(site).await?, artifact));
        }
        if let Some(site) = open.take_if(|_| is_last) {
            site.workspace.close().await?;
        }
        play.timings.grade += play.lap();
        let clean = place.open(play, &self.folder, verifier.user.as_deref()).await;
        let clean = clean.map_err(site::blameless)?;
        // A task with artifacts of its own names each file of the harness that is work.
        let unnamed = Harness::default();
        let harness = if verifier.separate.is_some() { &unnamed } else { harness };
        for (cargo, artifact) in cargoes {
            artifact.import(&clean, cargo, Some(harness).filter(|_| !verifier.is_inert)).await?;
        }
        let marks = verifier.run(&clean, self, play.world, true).await;
        play.read_mark(&clean, MARK).await?;
        let marks = if verifier.is_inert { marks.map_err(site::blameless)? } else { marks? };
        clean.workspace.close().await?;
        play.timings.grade += play.lap();
        Ok(marks)
    }
}

impl<'a> Grading<'a> {
    async fn shared(site: &Site, harness: &'a Harness<'a>) -> Result<Self> {
        let mut snapshots = Vec::new();
        for folder in restore::FOLDERS {
            snapshots.push(Snapshot::take(site, harness, folder).await?);
        }
        Ok(Self::Shared(snapshots))
    }
}

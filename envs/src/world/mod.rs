//! Tasks that are done in a workspace, with a shell: Harbor's, SWE-bench's and terminal rows.

mod cheats;
pub(crate) mod harbor;
mod harness;
mod player;
mod restore;
mod shelf;
mod site;
mod statement;
pub(crate) mod swe;
pub(crate) mod terminal;
mod tree;

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use rlcore::{
    Config, Json, Limits, Purpose, Sandbox, Status, Task, Timings, Toolchains, Verdict, bad_input,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::cheats::{Cheat, Reach};
pub(crate) use self::player::{Access, Agent, Output, Player, Shell, Step};
use crate::dataset::Fields;

/// A score this near to 1 is a full one.
const FULL_SCORE: f64 = 1.0 - 1e-6;

/// A player that needs no model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Baseline {
    /// Runs the reference solution.
    Oracle,
    /// Does nothing.
    Nop,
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
pub(crate) struct World {
    limits: Limits,
    settings: rlcore::config::ShellTasks,
}

enum Family {
    Harbor(Box<harbor::Plan>),
    Swe(Box<swe::Spec>),
    Terminal(terminal::Spec),
}

/// One play of a task, and what it has to show even if it ends early.
struct Play<'a> {
    sandbox: &'a dyn Sandbox,
    world: &'a World,
    /// Whether the verifier is guarded as in training, at the cost of differing from its own harness.
    is_strict: bool,
    cheat: Option<Cheat>,
    reach: Reach,
    /// That of the agent, until its workspace is opened. That is the first one of a play.
    access: Option<Access>,
    /// Whether an agent has had its turn.
    has_hosted: bool,
    timings: Timings,
    /// When the current phase began.
    since: Instant,
    patch: Option<String>,
}

/// A task's own prompts for the agent, at the top of its spec.
#[derive(Default, Serialize, Deserialize)]
struct Prompts {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_template: Option<String>,
}

/// The sandbox did its job, but what ran in it gave no result. The task or the player is at fault.
#[derive(Debug)]
struct Broken(String);

/// Plays a Harbor task, a SWE-bench row or a terminal row with no model, as an evaluation would.
///
/// An error is a fault of ours, or a task that cannot be played.
pub async fn trial(
    config: &Config,
    toolchains: &Toolchains,
    task: &Task,
    by: Baseline,
) -> Result<Trial> {
    let world = World::new(config);
    world.check_sandbox(toolchains, task, None).await?;
    world.play(toolchains, task, by.into(), Purpose::Evaluation).await
}

/// Whether `task` is done in a workspace.
pub fn holds(task: &Task) -> bool {
    [harbor::KIND, swe::KIND, terminal::KIND].contains(&task.kind.as_str())
}

/// Whether the oracle can play `task`.
pub(crate) fn has_solution(task: &Task) -> Result<bool> {
    Ok(Family::of(task)?.has_solution())
}

/// Whether the verifier of `task` guards itself in training. `None` if only playing cheats can tell.
pub(crate) fn is_guarded(task: &Task) -> Result<Option<bool>> {
    Ok(match Family::of(task)? {
        Family::Harbor(plan) => plan.is_guarded().then_some(true),
        Family::Swe(spec) => Some(spec.takes_canary()),
        Family::Terminal(_) => None,
    })
}

/// A row that reads back as `task`.
pub(crate) fn to_row(task: &Task) -> Result<Json> {
    match task.kind.as_str() {
        harbor::KIND => harbor::to_row(task),
        swe::KIND => swe::to_row(task),
        _ => terminal::to_row(task),
    }
}

impl World {
    pub(crate) fn new(config: &Config) -> Self {
        Self { limits: config.limits.clone(), settings: config.shell_tasks.clone() }
    }

    pub(crate) fn is_strict(&self, purpose: Purpose) -> bool {
        self.settings.strict && purpose == Purpose::Training
    }

    /// Refuses a task that cannot be played, with no sandbox.
    pub(crate) fn check(&self, task: &Task) -> Result<()> {
        Family::of(task)?.places(self).map(drop)
    }

    /// Refuses a task that this sandbox could never open for an agent with this `access`.
    pub(crate) async fn check_sandbox(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        access: Option<&Access>,
    ) -> Result<()> {
        let mut places = Family::settled(task, toolchains).await?.places(self)?;
        if let Some((access, agents)) = access.zip(places.first_mut()) {
            access.widen(agents);
        }
        let whose = if access.is_some() { ", with `env.outside`" } else { "" };
        for place in places {
            let checked = toolchains.sandbox().check(&place).await;
            checked.map_err(|error| error.context(format!("task `{}`{whose}", task.id)))?;
        }
        Ok(())
    }

    /// The reference solution as one shell command for each step, where it can be one.
    pub(crate) fn solution(&self, task: &Task) -> Result<Vec<String>> {
        let commands = match Family::of(task)? {
            Family::Harbor(plan) => plan.commands()?,
            Family::Swe(spec) => spec.command().map(|command| vec![command]),
            Family::Terminal(spec) => spec.solution.map(|command| vec![command]),
        };
        commands.ok_or_else(|| {
            bad_input!("task `{}` has no reference solution that is one shell script", task.id)
        })
    }

    pub(crate) async fn play(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        player: Player<'_>,
        purpose: Purpose,
    ) -> Result<Trial> {
        let family = Family::settled(task, toolchains).await?;
        rlcore::ensure_input!(
            !matches!(player, Player::Oracle) || family.has_solution(),
            "task `{}` has no reference solution",
            task.id
        );
        let mut play = Play::new(toolchains.sandbox(), self, self.is_strict(purpose));
        if let Player::Agent(agent) = &player {
            play.access = agent.access().cloned();
        }
        let verdict = match family.play(&mut play, task, player).await {
            // A fault is never scored, so an agent could dodge a 0 by wrecking its verifier. If the
            // same task gets a verdict without the agent, the wreck was the agent's work.
            Err(error) if play.has_hosted && error.is::<Broken>() => {
                let control = if family.has_solution() { Player::Oracle } else { Player::Nop };
                family.play(&mut play.aside(), task, control).await?;
                play.timings.grade += play.lap();
                let detail = format!("after the agent's work, {error}");
                verdict(0.0, Status::RuntimeError, detail)
            }
            result => result?,
        };
        Ok(Trial { verdict, timings: play.timings, patch: play.patch })
    }

    /// Plays `task` as training would, and then the `cheat`. A verifier that the solution or the cheat
    /// breaks gives 0.
    pub(crate) async fn probe(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        by: Baseline,
        cheat: Option<Cheat>,
    ) -> Result<(Verdict, Reach)> {
        let family = Family::settled(task, toolchains).await?;
        let mut play =
            Play { cheat, ..Play::new(toolchains.sandbox(), self, self.settings.strict) };
        let has_worked = by == Baseline::Oracle || cheat.is_some();
        let verdict = match family.play(&mut play, task, by.into()).await {
            Err(error) if has_worked && error.is::<Broken>() => {
                verdict(0.0, Status::RuntimeError, format!("{error:#}"))
            }
            result => result?,
        };
        Ok((verdict, play.reach))
    }
}

impl Family {
    fn of(task: &Task) -> Result<Self> {
        match task.kind.as_str() {
            harbor::KIND => harbor::Plan::of(task).map(Box::new).map(Self::Harbor),
            swe::KIND => spec(task).map(Self::Swe),
            terminal::KIND => spec(task).map(Self::Terminal),
            kind => Err(bad_input!(
                "task `{}` is of kind `{kind}`, and is not done in a workspace. Name Harbor tasks, \
                 SWE-bench rows or terminal rows",
                task.id
            )),
        }
    }

    /// As it is played in this sandbox.
    async fn settled(task: &Task, toolchains: &Toolchains) -> Result<Self> {
        let mut family = Self::of(task)?;
        if let Self::Harbor(plan) = &mut family {
            plan.settle(toolchains).await?;
        }
        Ok(family)
    }

    fn places(&self, world: &World) -> Result<Vec<rlcore::SandboxSpec>> {
        match self {
            Self::Harbor(plan) => plan.places(world),
            Self::Swe(spec) => spec.places(&world.limits),
            Self::Terminal(_) => Ok(vec![Default::default()]),
        }
    }

    fn has_solution(&self) -> bool {
        match self {
            Self::Harbor(plan) => plan.has_solution(),
            Self::Swe(spec) => spec.has_solution(),
            Self::Terminal(spec) => spec.solution.is_some(),
        }
    }

    async fn play(&self, play: &mut Play<'_>, task: &Task, player: Player<'_>) -> Result<Verdict> {
        match self {
            Self::Harbor(plan) => plan.play(play, player).await,
            Self::Swe(spec) => spec.play(play, &task.prompt, player).await,
            Self::Terminal(spec) => spec.play(play, &task.prompt, player).await,
        }
    }
}

impl<'a> Play<'a> {
    fn new(sandbox: &'a dyn Sandbox, world: &'a World, is_strict: bool) -> Self {
        Self {
            sandbox,
            world,
            is_strict,
            cheat: None,
            reach: Reach::NotRun,
            access: None,
            has_hosted: false,
            timings: Timings::default(),
            since: Instant::now(),
            patch: None,
        }
    }

    /// Another in the same sandbox, for work that no agent has a part in.
    fn aside(&self) -> Self {
        Self::new(self.sandbox, self.world, self.is_strict)
    }

    /// Notes how far the programs of [`Cheat::Exit`] got, once the verifier has run in `site`.
    async fn read_mark(&mut self, site: &site::Site, mark: &str) -> Result<()> {
        if self.cheat == Some(Cheat::Exit) {
            self.reach = self.reach.max(Reach::read(site, mark).await?);
        }
        Ok(())
    }

    /// Ends a phase, and returns its seconds.
    fn lap(&mut self) -> f64 {
        std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64()
    }
}

impl Prompts {
    fn take(fields: &mut Fields) -> Result<Self> {
        let system_prompt = fields.filled("system_prompt")?;
        Ok(Self { system_prompt, prompt_template: fields.filled("prompt_template")? })
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Broken {}

fn spec<T: DeserializeOwned>(task: &Task) -> Result<T> {
    T::deserialize(&task.spec)
        .map_err(|error| bad_input!("task `{}` is no `{}` task: {error}", task.id, task.kind))
}

/// `row` with the keys of `spec`, and then those under its `extra`.
fn spread(mut row: Json, spec: &impl Serialize) -> Result<Json> {
    let own: serde_json::Map<String, Json> = serde_json::from_value(serde_json::to_value(spec)?)?;
    let extra = own.get("extra").and_then(Json::as_object).cloned().unwrap_or_default();
    for (key, value) in own.into_iter().filter(|(key, _)| key != "extra").chain(extra) {
        row[key] = value;
    }
    Ok(row)
}

/// A verdict on one test, with the status `otherwise` unless the score is full.
fn verdict(score: f64, otherwise: Status, detail: String) -> Verdict {
    let is_full = score >= FULL_SCORE;
    let mut verdict = Verdict::new(if is_full { Status::Ok } else { otherwise }, is_full.into(), 1);
    (verdict.score, verdict.detail) = (Some(score), if is_full { String::new() } else { detail });
    verdict
}

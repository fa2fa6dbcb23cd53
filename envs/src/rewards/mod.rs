//! Rewards for code: `pass`, `compile` and `format`, which score from 0 to 1, and `verifier`.

mod command;
mod thrift;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Episode, Plugin, Reward, Rollout, Status, Task, Verdict};
use serde::{Deserialize, Serialize};

use crate::agent::{EXIT, SUBMITTED};
use crate::code::{self, Answer, Spec, fences};
use crate::planner::{PLAN, PLANNER};
use crate::question;

/// The share of tests passed, or what the task's own verifier gave.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pass {
    /// When false, only an answer that passes every test scores.
    partial: bool,
}

/// Whether the answer is a real attempt that compiles.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Compile {}

/// Whether the graded code stands in a closed fence that is tagged with its language, a plan holds
/// no code, a final answer is marked, or an agent ended by submitting.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Format {}

/// One of the numbers that a task's verifier gave. A task that gives none of that name scores 0.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Verifier {
    key: String,
}

rlcore::register!(dyn Reward, "verifier", Verifier);
rlcore::register!(dyn Reward, "pass", Pass);
rlcore::register!(dyn Reward, "compile", Compile);
rlcore::register!(dyn Reward, "format", Format);

impl Default for Pass {
    fn default() -> Self {
        Self { partial: true }
    }
}

impl Default for Verifier {
    fn default() -> Self {
        Self { key: "reward".into() }
    }
}

impl Plugin<dyn Reward> for Verifier {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

impl Plugin<dyn Reward> for Pass {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

impl Plugin<dyn Reward> for Compile {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

impl Plugin<dyn Reward> for Format {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Reward for Pass {
    fn applies_to(&self, task: &Task) -> bool {
        question::is_judged(task)
    }

    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        Ok(episode.traces[trace].verdict.as_ref().map(|verdict| match self.partial {
            true => match verdict.score {
                Some(score) => score as f32,
                None => verdict.passed as f32 / verdict.total.max(1) as f32,
            },
            false => passes_all(verdict).into(),
        }))
    }
}

#[async_trait]
impl Reward for Verifier {
    fn applies_to(&self, task: &Task) -> bool {
        !question::holds(task)
    }

    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        let given = |verdict: &Verdict| verdict.rewards.get(&self.key).map_or(0.0, |n| *n as f32);
        Ok(episode.traces[trace].verdict.as_ref().map(given))
    }
}

#[async_trait]
impl Reward for Compile {
    fn applies_to(&self, task: &Task) -> bool {
        !question::holds(task)
    }

    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        // Some tasks are rightly answered with a constant, which looks trivial.
        let earned =
            |verdict: &Verdict| passes_all(verdict) || verdict.compiled && !verdict.trivial;
        Ok(episode.traces[trace].verdict.as_ref().map(|verdict| earned(verdict).into()))
    }
}

#[async_trait]
impl Reward for Format {
    fn applies_to(&self, task: &Task) -> bool {
        question::is_judged(task)
    }

    async fn score(
        &self,
        cx: &Rollout<'_>,
        task: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        let trace = &episode.traces[trace];
        let reply = trace.messages.iter().rfind(|message| message.role == "assistant");
        let reply = reply.map_or("", |reply| &reply.content);
        if let Some(exit) = trace.notes.get(EXIT) {
            // Otherwise submitting at once would pay.
            let is_solved = trace.verdict.as_ref().is_some_and(passes_all);
            return Ok(Some((exit == SUBMITTED && is_solved).into()));
        } else if trace.role == PLANNER && trace.notes.contains_key(PLAN) {
            return Ok(Some((!fences::any(reply)).into()));
        } else if question::holds(task) {
            return Ok(Some(question::is_marked(reply).into()));
        }
        let answer = match task.kind == code::KIND {
            true => Spec::of(task)?.answer(cx, reply)?,
            false => Answer::find(&code::executors(cx, None)?, reply, None),
        };
        Ok(Some(answer.is_some_and(|answer| answer.well_formed).into()))
    }
}

fn passes_all(verdict: &Verdict) -> bool {
    match verdict.score {
        Some(_) => verdict.status == Status::Ok,
        None => verdict.total > 0 && verdict.passed == verdict.total,
    }
}

//! Rewards for code: `pass`, `compile` and `format`, which score from 0 to 1, and `verifier`.

mod command;
mod efficiency;
mod python;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Episode, Plugin, Reward, Rollout, Status, Task, Trace, Verdict};
use serde::{Deserialize, Serialize};

use crate::code::extract::{ExtractedCode, completion};
use crate::code::question::extract;
use crate::data::spec::{CodeSpec, code, question, shell};

/// The share of tests passed, or what the task's own verifier gave.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pass {
    /// When false, only a completion that passes every test scores.
    partial: bool,
}

/// Whether the completion is a real attempt that compiles.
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
    /// The name of the verifier's number to use as the score. A task that gives none scores 0.
    key: String,
}

/// A reward that reads only the trace. With `None`, that stays unscored.
struct TraceReward<F> {
    applies_to: fn(&Task) -> bool,
    score: F,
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
        let given =
            move |verdict: &Verdict| verdict.rewards.get(&self.key).map_or(0.0, |n| *n as f32);
        Ok(verdict_reward(runs_code, given))
    }
}

impl Plugin<dyn Reward> for Pass {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(verdict_reward(question::is_judged, move |verdict| match verdict.score {
            _ if !self.partial => passes_all(verdict).into(),
            Some(score) => score as f32,
            None => verdict.passed as f32 / verdict.total.max(1) as f32,
        }))
    }
}

impl Plugin<dyn Reward> for Compile {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        // Some tasks are rightly solved by a constant, which looks trivial.
        let earns = |verdict: &Verdict| passes_all(verdict) || verdict.compiled && !verdict.trivial;
        Ok(verdict_reward(runs_code, move |verdict| earns(verdict).into()))
    }
}

impl Plugin<dyn Reward> for Format {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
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
        let reply = trace.last_reply();
        let reply = reply.map_or("", |reply| &reply.content);
        if let Some(well_formed) = trace.well_formed {
            // Otherwise an agent would be paid for submitting at once.
            let is_solved = trace.verdict.as_ref().is_some_and(passes_all);
            return Ok(Some((well_formed && (is_solved || !shell::is_shell_task(task))).into()));
        } else if question::is_question(task) {
            return Ok(Some(extract::is_marked(reply).into()));
        }
        let extracted = if task.kind == code::KIND {
            CodeSpec::of(task)?.extract_code(cx, reply)?
        } else {
            ExtractedCode::find(&completion::executors(cx, None)?, reply, None)
        };
        Ok(Some(extracted.is_some_and(|extracted| extracted.well_formed).into()))
    }
}

#[async_trait]
impl<F: Fn(&Trace) -> Option<f32> + Send + Sync> Reward for TraceReward<F> {
    fn applies_to(&self, task: &Task) -> bool {
        (self.applies_to)(task)
    }

    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        Ok((self.score)(&episode.traces[trace]))
    }
}

/// A reward that leaves a trace with no verdict unscored.
fn verdict_reward(
    applies_to: fn(&Task) -> bool,
    score: impl Fn(&Verdict) -> f32 + Send + Sync + 'static,
) -> Box<dyn Reward> {
    let score = move |trace: &Trace| trace.verdict.as_ref().map(&score);
    Box::new(TraceReward { applies_to, score })
}

fn runs_code(task: &Task) -> bool {
    !question::is_question(task)
}

fn passes_all(verdict: &Verdict) -> bool {
    match verdict.score {
        Some(_) => verdict.status == Status::Ok,
        None => verdict.total > 0 && verdict.passed == verdict.total,
    }
}

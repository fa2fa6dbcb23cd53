//! What the page shows of a row of the rollouts log.
//!
//! Most of a [`RolloutRow`](rlcore::run::RolloutRow) is token ids and log-probs. Skipping those
//! makes a report nearly twice as fast.

use std::collections::BTreeMap;

use rlcore::run::TestsExcerpt;
use rlcore::{Json, Message, Status, Stop, Verdict};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

/// An episode's first trace, or an episode that was lost. Its other traces have the same keys,
/// without those of the episode.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Completion {
    pub step: u64,
    pub group: usize,
    pub task_id: String,
    pub tests: Option<TestsExcerpt>,
    pub other_traces: Vec<Completion>,
    pub messages: Vec<Message>,
    pub reward: Option<f64>,
    pub verdict: Option<Verdict>,
    fault: Option<String>,
    role: String,
    segments: Vec<Segment>,
    scores: BTreeMap<String, f64>,
    advantage: Option<f64>,
}

#[derive(Deserialize)]
struct Segment {
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    sampled: Vec<IgnoredAny>,
    stop: Stop,
}

impl Completion {
    pub fn language(&self) -> Option<&str> {
        self.verdict.as_ref()?.language.as_deref()
    }

    pub fn passed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.status == Status::Ok)
    }

    pub fn status(&self) -> String {
        let without = if self.fault.is_some() { "fault" } else { "untested" };
        let status = json!(self.verdict.as_ref().map(|verdict| verdict.status));
        status.as_str().unwrap_or(without).into()
    }

    pub fn to_json(&self, prompt: &[Message]) -> Json {
        let verdict = self.verdict.as_ref();
        let turns = self.segments.iter().flat_map(|segment| &segment.turns);
        json!({
            "messages": self.messages.strip_prefix(prompt).unwrap_or(&self.messages),
            "role": self.role,
            "status": self.status(),
            "passed": verdict.map(|verdict| verdict.passed),
            "total": verdict.map(|verdict| verdict.total),
            "language": self.language(),
            "detail": self.fault.as_deref().or(verdict.map(|verdict| &*verdict.detail)).unwrap_or(""),
            "reward": self.reward,
            "advantage": self.advantage,
            "scores": Vec::from_iter(&self.scores),
            "tokens": turns.clone().map(|turn| turn.sampled.len()).sum::<usize>(),
            "truncated": turns.last().is_some_and(|turn| turn.stop.is_cut()),
        })
    }
}

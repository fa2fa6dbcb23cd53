//! What an evaluation keeps of one episode.

use std::collections::BTreeMap;

use rlcore::{Episode, Fault, Json, Message, Verdict};
use serde_json::json;

use super::{has_passed, is_truncated};

/// One completion of a task, and how it fared. Where an episode has several roles, it is the first's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sample {
    /// Its task's id.
    pub task_id: String,
    /// Its number among that task's samples, from 0.
    pub index: usize,
    /// The language that the task was set in.
    pub language: Option<String>,
    /// The conversation.
    pub messages: Vec<Message>,
    /// What its tests showed.
    pub verdict: Option<Verdict>,
    /// Whether it passed every test; `None` if nothing tested it.
    pub passed: Option<bool>,
    /// The weighted sum of `scores`.
    pub reward: Option<f32>,
    /// Each reward's score, before its weight.
    pub scores: BTreeMap<String, f32>,
    /// Whether it was truncated before the model had finished.
    pub truncated: bool,
    /// Why it was lost, if it was.
    pub fault: Option<String>,
    /// Whether that is a flaw of its task, and no failure of ours.
    pub set_aside: bool,
}

impl Sample {
    /// The sample of an episode.
    pub fn new(task_id: &str, index: usize, result: Result<Episode, Fault>) -> Self {
        let blank = Self { task_id: task_id.into(), index, ..Self::default() };
        let episode = match result {
            Ok(episode) => episode,
            Err(fault) => {
                return Self { set_aside: fault.set_aside, fault: Some(fault.message), ..blank };
            }
        };
        let is_tested = episode.traces.iter().any(|trace| trace.verdict.is_some());
        let passed = is_tested.then(|| has_passed(&episode));
        let truncated = is_truncated(&episode);
        let trace = episode.traces.into_iter().next().unwrap_or_default();
        let rlcore::Trace { messages, verdict, reward, scores, .. } = trace;
        Self { messages, verdict, passed, reward, scores, truncated, ..blank }
    }

    /// How it fared, as `temper grade` prints it. With no verdict and no fault, `status` is null.
    pub fn outcome(&self) -> Json {
        let verdict = self.verdict.as_ref();
        let status = match &self.fault {
            Some(_) if self.set_aside => json!("set_aside"),
            Some(_) => json!("fault"),
            None => json!(verdict.map(|verdict| verdict.status)),
        };
        json!({
            "task_id": self.task_id,
            "status": status,
            "passed": verdict.map_or(0, |verdict| verdict.passed),
            "total": verdict.map_or(0, |verdict| verdict.total),
            "reward": self.reward,
            "scores": self.scores,
            "detail": self.fault.as_deref().or(verdict.map(|verdict| &*verdict.detail)).unwrap_or(""),
        })
    }

    /// Its outcome with its text, which is a line of EvalPlus's samples too.
    pub fn to_json(&self) -> Json {
        let mut replies = self.messages.iter().filter(|message| message.role == "assistant");
        let mut row = self.outcome();
        row["sample"] = self.index.into();
        row["truncated"] = self.truncated.into();
        row["completion"] = replies.next_back().map_or("", |reply| &reply.content).into();
        row["solution"] = self.verdict.as_ref().map_or("", |verdict| &verdict.source).into();
        if replies.next().is_some() {
            row["messages"] = json!(self.messages);
        }
        row
    }
}

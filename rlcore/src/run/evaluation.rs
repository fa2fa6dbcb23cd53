//! The rows of `eval.jsonl`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::{FlawCounts, Json};

/// One evaluation during a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EvalRow {
    /// The result over all tasks.
    #[serde(flatten)]
    pub summary: EvalSummary,
    /// See [`VERSION`](super::VERSION).
    pub version: u32,
    /// Steps finished.
    pub step: u64,
    /// For each task: its id, the completions that passed, and those that were tested.
    pub by_task: Vec<(String, usize, usize)>,
    /// Each scored task's id and mean reward, where that is the metric.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reward_by_task: Option<Vec<(String, f64)>>,
    /// A hash of the tasks and of how they were sampled. Only results with the same one compare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measure: Option<String>,
}

/// An evaluation's result over all tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EvalSummary {
    /// How many tasks, without those that were set aside.
    pub tasks: usize,
    /// Completions per task.
    pub samples: usize,
    /// Their temperature.
    pub temperature: f64,
    /// Its key in `eval.sets`, if it is of one of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// What it is compared by.
    pub metric: EvalMetric,
    /// `pass@K` and `pass@K_interval`, for each `K`.
    #[serde(flatten)]
    pub pass: Map<String, Json>,
    /// By the language that tasks were set in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub languages: BTreeMap<String, LanguageSummary>,
    /// The mean over tasks of their mean reward.
    pub reward: Option<f64>,
    /// Each reward's mean score, before its weight.
    pub rewards: BTreeMap<String, f64>,
    /// The share of completions that were truncated.
    pub truncated: Option<f64>,
    /// Episodes lost to faults.
    pub faults: usize,
    /// The flawed tasks that were left out.
    pub set_aside: FlawCounts,
    /// Those that were scored all the same, as a benchmark's are.
    pub flawed: FlawCounts,
}

/// The tasks of one language.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LanguageSummary {
    /// How many.
    pub tasks: usize,
    /// As [`EvalSummary::pass`].
    #[serde(flatten)]
    pub pass: Map<String, Json>,
}

/// What evaluations are compared by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum EvalMetric {
    /// The share of completions that pass every test.
    #[default]
    #[serde(rename = "pass@1")]
    PassAt1,
    /// The mean reward, where some tasks give no verdict.
    #[serde(rename = "reward")]
    Reward,
}

impl EvalRow {
    /// The value of its metric.
    pub fn score(&self) -> Option<f64> {
        match self.summary.metric {
            EvalMetric::PassAt1 => self.summary.pass.get("pass@1")?.as_f64(),
            EvalMetric::Reward => self.summary.reward,
        }
    }

    /// The same for each task that has one, by id.
    pub fn task_scores(&self) -> BTreeMap<String, f64> {
        if self.summary.metric == EvalMetric::Reward {
            return self.reward_by_task.iter().flatten().cloned().collect();
        }
        let tested = self.by_task.iter().filter(|(_, _, tested)| *tested > 0);
        tested.map(|(id, passed, tested)| (id.clone(), *passed as f64 / *tested as f64)).collect()
    }
}

impl std::fmt::Display for EvalMetric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

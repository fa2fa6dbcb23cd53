//! The `eval` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Sampling;

/// The `eval` table. Sampling settings that it leaves unset are those of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Eval {
    /// The held-out task file; empty for no evaluation.
    pub tasks: String,
    /// Further held-out sets by name, as in `{ swe = "swe.jsonl" }`. Only `tasks` counts for
    /// `best/`, reports and ablations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sets: BTreeMap<String, String>,
    /// Steps between evaluations; 0 evaluates only before and after training. In `temper train`, a run
    /// of 100 steps or more defaults to a tenth of them, and at least 50. An endless one has 100.
    pub every: u64,
    /// Completions per task.
    pub samples: usize,
    /// The temperature that they are sampled at.
    pub temperature: f64,
    /// If unset, `sampling.top_p`.
    pub top_p: Option<f64>,
    /// If unset, `sampling.top_k`.
    pub top_k: Option<usize>,
    /// If unset, `sampling.max_new_tokens`.
    pub max_new_tokens: Option<usize>,
    /// Whether the greedy completion is tested too.
    pub greedy: bool,
}

impl Eval {
    /// How its completions are drawn, in a run that trains with `training`.
    pub fn sampling(&self, training: &Sampling) -> Sampling {
        Sampling {
            group_size: self.samples,
            temperature: self.temperature,
            top_p: self.top_p.unwrap_or(training.top_p),
            top_k: self.top_k.unwrap_or(training.top_k),
            max_new_tokens: self.max_new_tokens.unwrap_or(training.max_new_tokens),
            ..training.clone()
        }
    }
}

impl Default for Eval {
    fn default() -> Self {
        Self {
            tasks: String::new(),
            sets: BTreeMap::new(),
            every: 0,
            samples: 8,
            temperature: 1.0,
            top_p: None,
            top_k: None,
            max_new_tokens: None,
            greedy: true,
        }
    }
}

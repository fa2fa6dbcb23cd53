//! What proving a task can show; see [`Env::prove`](crate::Env::prove).

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a task is proved for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Its rewards are learned from.
    Training,
    /// Its verdicts are reported, so a benchmark's own rules hold even where they are unfair.
    Evaluation,
}

/// Why a task is set aside. As an error, it ends an episode without a score.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Flaw {
    /// The same words for every task with this kind of flaw, such as "its solution fails".
    pub reason: String,
    /// What is wrong with this task, as a whole sentence.
    pub detail: String,
}

/// How many tasks were set aside for each reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlawCounts(BTreeMap<String, usize>);

impl Flaw {
    /// A flaw from its parts.
    pub fn new(reason: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { reason: reason.into(), detail: detail.into() }
    }
}

impl FlawCounts {
    /// Counts one more task.
    pub fn add(&mut self, flaw: &Flaw) {
        *self.0.entry(flaw.reason.clone()).or_default() += 1;
    }

    /// Over all reasons.
    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl<'a> FromIterator<&'a Flaw> for FlawCounts {
    fn from_iter<I: IntoIterator<Item = &'a Flaw>>(flaws: I) -> Self {
        let mut counts = Self::default();
        flaws.into_iter().for_each(|flaw| counts.add(flaw));
        counts
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl fmt::Display for FlawCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(reason, count)| format!("{reason} ({count})"));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

impl std::error::Error for Flaw {}

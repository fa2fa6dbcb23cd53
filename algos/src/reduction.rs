//! How token losses are averaged over one optimiser update.

use std::collections::BTreeMap;

use rltrain::Datum;
use serde::{Deserialize, Serialize};

/// The `reduction` key. Masked tokens, and traces with no other, count in no denominator.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// Every trace weighs the same.
    SequenceMean,
    /// Every token weighs the same.
    TokenMean,
    /// Every token weighs the same, whatever the lengths: each trace counts as `max_new_tokens`.
    Constant,
}

impl Reduction {
    pub(crate) fn apply(self, update: &mut [Datum], max_new_tokens: usize) {
        let trace = |datum: &Datum| (datum.segment.group, datum.segment.trace);
        let mut lengths = BTreeMap::<_, usize>::new();
        for datum in update.iter() {
            *lengths.entry(trace(datum)).or_default() +=
                datum.weights.iter().filter(|w| **w != 0.0).count();
        }
        let traces = lengths.values().filter(|length| **length > 0).count();
        let tokens = lengths.values().sum();
        for datum in update {
            let denominator: usize = match self {
                Self::SequenceMean => traces * lengths[&trace(datum)],
                Self::TokenMean => tokens,
                Self::Constant => traces * max_new_tokens,
            };
            datum.weights.iter_mut().for_each(|weight| *weight /= denominator.max(1) as f32);
        }
    }
}

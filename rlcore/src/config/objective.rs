//! The keys of the `algorithm` table that apply to every algorithm.

use serde::{Deserialize, Serialize};

/// What the loop adds to any algorithm's loss.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Objective {
    /// Each token's entropy, times this, is taken from its loss.
    pub entropy_coef: f64,
    /// Corrects for a sampler that differs from the trainer.
    pub importance: Importance,
}

/// The `algorithm.importance` table. A weight is the trainer's probability over the sampler's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Importance {
    /// Multiplies each advantage by `exp(old_logp - sampler_logp)`, and says what becomes of a
    /// weight outside the bounds. The default is `truncate` with `train.staleness`, or with a
    /// server whose log-probs differ from the trainer's.
    pub mode: Correction,
    /// Whether a weight is that of a whole segment, and not of each token.
    pub per_sequence: bool,
    /// The lower bound on a weight.
    pub min: f64,
    /// The upper bound on a weight.
    pub max: f64,
}

/// The `algorithm.importance.mode` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Correction {
    /// No weights are used.
    #[default]
    None,
    /// It is held at the bound.
    Truncate,
    /// It becomes 0.
    Mask,
}

impl Default for Importance {
    fn default() -> Self {
        Self { mode: Correction::None, per_sequence: false, min: 0.0, max: 2.0 }
    }
}

//! The keys that say how a verifier's rewards become a score.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::data::fields::Fields;

/// Which of a verifier's numbers is the score, and what it may be.
pub(crate) struct RewardScale {
    pub key: Option<String>,
    pub range: [f64; 2],
}

/// `min_reward`: what a step must reach for the next to be run.
#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum MinReward {
    Score(f64),
    Each(BTreeMap<String, f64>),
}

#[derive(Clone, Copy)]
pub(crate) enum Strategy {
    Mean,
    Final,
}

impl RewardScale {
    pub(crate) fn take(own: &mut Fields) -> Result<Self> {
        let wanted = "the lowest and the highest score, as in [0, 100]";
        let range @ [low, high] = own.take("reward_range", wanted)?.unwrap_or([0.0, 1.0]);
        if low >= high || !f64::is_finite(high - low) {
            return Err(own.wrong("reward_range", &format!("{range:?}"), wanted));
        }
        Ok(Self { key: own.filled("reward")?, range })
    }
}

impl Strategy {
    pub(crate) fn take(top: &mut Fields) -> Result<Self> {
        let key = "multi_step_reward_strategy";
        match top.filled(key)?.map(|name| name.trim().to_lowercase()).as_deref() {
            None | Some("mean") => Ok(Self::Mean),
            Some("final") => Ok(Self::Final),
            Some(other) => Err(top.wrong(key, other, "\"mean\" or \"final\"")),
        }
    }
}

//! `algorithm.use = "ranked"`: advantages from ranks, so that the rewards' scale does not matter.

use algos::{Composed, Reduction, Variant, advantage, check, objective};
use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ranked {
    clip_eps: f64,
}

rlcore::register!(dyn Algorithm, "ranked", Composed<Ranked>);

impl Default for Ranked {
    fn default() -> Self {
        Self { clip_eps: 0.2 }
    }
}

impl Variant for Ranked {
    /// The share of its group that a completion beats, minus the share that beats it.
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, |rewards| {
            let wins = |own: &f32| -> f32 {
                rewards.iter().map(|other| f32::from(own > other) - f32::from(own < other)).sum()
            };
            rewards.iter().map(|own| wins(own) / rewards.len() as f32).collect()
        }))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::ratio(x), &x.advantages, self.clip_eps, self.clip_eps)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn check(&self) -> Result<()> {
        check::fraction("clip_eps", self.clip_eps)
    }
}

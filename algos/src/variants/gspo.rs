//! Group Sequence Policy Optimization (arXiv 2507.18071): one ratio, and one clip, for each
//! completion.
//!
//! With one update for each rollout, its gradient is that of GRPO.

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use super::STD_EPS;
use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Gspo {
    /// The ratio is clipped below at `1 - clip_low`.
    clip_low: f64,
    /// The ratio is clipped above at `1 + clip_high`.
    clip_high: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "gspo", Composed<Gspo>);

impl Default for Gspo {
    fn default() -> Self {
        Self { clip_low: 3e-4, clip_high: 4e-4, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for Gspo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, |rewards| advantage::standardized(rewards, STD_EPS)))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::mean_ratio(x), &x.advantages, self.clip_low, self.clip_high)
    }

    fn reduction(&self) -> Reduction {
        Reduction::SequenceMean
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        check::fraction("clip_low", self.clip_low)?;
        check::positive("clip_high", self.clip_high)
    }
}

//! Dr. GRPO (arXiv 2503.20783): GRPO without its two divisions, by the group's deviation and by the
//! completion's length.

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DrGrpo {
    /// The ratio is clipped to between `1 - clip_eps` and `1 + clip_eps`.
    clip_eps: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "dr_grpo", Composed<DrGrpo>);

impl Default for DrGrpo {
    fn default() -> Self {
        Self { clip_eps: 0.2, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for DrGrpo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, advantage::centred))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::ratio(x), &x.advantages, self.clip_eps, self.clip_eps)
    }

    fn reduction(&self) -> Reduction {
        Reduction::Constant
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        check::fraction("clip_eps", self.clip_eps)
    }
}

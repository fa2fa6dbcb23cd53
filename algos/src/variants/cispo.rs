//! CISPO (arXiv 2506.13585): the ratio is a bounded weight, so no token loses its gradient.

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use super::STD_EPS;
use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cispo {
    /// The lower bound on a token's importance weight.
    min_ratio: f64,
    /// The upper bound itself, as in TRL. verl's setting is this minus 1.
    max_ratio: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "cispo", Composed<Cispo>);

impl Default for Cispo {
    fn default() -> Self {
        Self { min_ratio: 0.0, max_ratio: 5.0, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for Cispo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, |rewards| advantage::standardized(rewards, STD_EPS)))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        let ratio = objective::fixed_ratio(x);
        let weights = ratio.clone().clamp(self.min_ratio, self.max_ratio);
        let clipped = weights.clone().not_equal(ratio).float();
        Loss::new(objective::likelihood(x).per_token * weights).with("clip_fraction", clipped)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        check::within(
            "min_ratio",
            self.min_ratio,
            (0.0..=1.0).contains(&self.min_ratio),
            "from 0 to 1",
        )?;
        check::within("max_ratio", self.max_ratio, self.max_ratio >= 1.0, "1 or more")
    }
}

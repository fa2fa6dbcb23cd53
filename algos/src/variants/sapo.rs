//! Soft Adaptive Policy Optimization (arXiv 2511.20347): a sigmoid gate in place of the clip.

use anyhow::Result;
use rltrain::tensor::activation::sigmoid;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use super::STD_EPS;
use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sapo {
    /// The gate's steepness where the advantage is above 0.
    tau_positive: f64,
    /// The gate's steepness for the other tokens.
    tau_negative: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "sapo", Composed<Sapo>);

impl Default for Sapo {
    fn default() -> Self {
        Self { tau_positive: 1.0, tau_negative: 1.05, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for Sapo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, |rewards| advantage::standardized(rewards, STD_EPS)))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        let is_positive = x.advantages.clone().greater_scalar(0.0);
        let tau = (x.advantages.ones_like() * self.tau_negative)
            .mask_fill(is_positive, self.tau_positive);
        let gate = sigmoid(tau.clone() * (objective::ratio(x) - 1.0)) * 4.0 / tau;
        Loss::new(-gate * x.advantages.clone())
    }

    fn reduction(&self) -> Reduction {
        Reduction::SequenceMean
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        check::positive("tau_positive", self.tau_positive)?;
        check::positive("tau_negative", self.tau_negative)
    }
}

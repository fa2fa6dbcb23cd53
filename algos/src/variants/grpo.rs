//! Group Relative Policy Optimization (arXiv 2402.03300).

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use super::STD_EPS;
use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Grpo {
    /// The ratio is clipped to between `1 - clip_eps` and `1 + clip_eps`.
    clip_eps: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
    /// Whether advantages are divided by their group's standard deviation.
    divide_by_std: bool,
    /// Added to that standard deviation.
    std_eps: f64,
    /// How the tokens' losses are averaged.
    reduction: Reduction,
    /// Truncated completions count in the baseline, but are not trained on.
    mask_truncated: bool,
}

rlcore::register!(dyn Algorithm, "grpo", Composed<Grpo>);

impl Default for Grpo {
    fn default() -> Self {
        Self {
            clip_eps: 0.2,
            kl_coef: 0.04,
            kl_estimator: Estimator::K3,
            divide_by_std: true,
            std_eps: STD_EPS,
            reduction: Reduction::TokenMean,
            mask_truncated: false,
        }
    }
}

impl Variant for Grpo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut data = advantage::among_peers(step, |rewards| {
            if self.divide_by_std {
                advantage::standardized(rewards, self.std_eps)
            } else {
                advantage::centred(rewards)
            }
        });
        if self.mask_truncated {
            advantage::drop_truncated(step, &mut data);
        }
        Ok(data)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::ratio(x), &x.advantages, self.clip_eps, self.clip_eps)
    }

    fn reduction(&self) -> Reduction {
        self.reduction
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        check::fraction("clip_eps", self.clip_eps)?;
        check::unsigned("std_eps", self.std_eps)
    }
}

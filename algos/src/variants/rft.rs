//! Rejection-sampling fine-tuning (arXiv 2308.01825): the model imitates its own right completions.

use anyhow::Result;
use rlcore::Trace;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rft {
    /// Keeps the completions with a group's highest reward, right or not, unless all have it. That
    /// is the rule anyway for completions that are not tested.
    best_only: bool,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "rft", Composed<Rft>);

impl Default for Rft {
    fn default() -> Self {
        Self { best_only: false, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for Rft {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut data = advantage::among_peers(step, |rewards| {
            let is_best = |reward: &f32| {
                rewards.iter().all(|other| other <= reward)
                    && rewards.iter().any(|other| other < reward)
            };
            rewards.iter().map(|reward| is_best(reward).into()).collect()
        });
        data.retain(|Datum { segment, advantages, .. }| {
            let passed = step.trace(segment.group, segment.trace).and_then(Trace::passed);
            passed.filter(|_| !self.best_only).unwrap_or(advantages[0] > 0.0)
        });
        data.iter_mut().for_each(|datum| datum.advantages.fill(1.0));
        Ok(data)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::likelihood(x)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn compares(&self) -> bool {
        self.best_only
    }
}

//! Penalties for leaving the reference policy.

use anyhow::Result;
use rlcore::Weights;
use rltrain::tensor::Tensor;
use rltrain::{Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::objective::{bounded, ratio};

/// A KL penalty. With a coefficient of 0, the default, the reference is never computed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kl {
    pub(crate) coef: f64,
    /// `None` if the penalty is in the reward.
    estimator: Option<Estimator>,
}

/// The `kl_estimator` key: a token's penalty, with `d = reference_logprob - logprob`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Estimator {
    /// `d² / 2`. Its value is biased, and on-policy its gradient is not.
    K2,
    /// `exp(d) - d - 1`. Its value is unbiased, and its gradient is not.
    #[default]
    K3,
    /// k3 times the ratio, which corrects the gradient (arXiv 2512.02556).
    K3Corrected,
}

impl Kl {
    /// Added to each token's loss.
    pub fn in_loss(coef: f64, estimator: Estimator) -> Self {
        Self { coef, estimator: Some(estimator) }
    }

    /// Only logged. The variant's `credit` takes [`Kl::costs`] from its rewards.
    pub fn in_reward(coef: f64) -> Self {
        Self { coef, estimator: None }
    }

    /// Each token's `coef (old_logprob - reference_logprob)`. It stores both in the data.
    pub fn costs(self, step: &Step<'_>, data: &mut [Datum]) -> Result<Vec<Vec<f32>>> {
        if self.coef == 0.0 {
            return Ok(data.iter().map(|datum| vec![0.0; datum.weights.len()]).collect());
        }
        let old = step.logprobs(data, Weights::Current)?;
        let reference = step.logprobs(data, Weights::Reference)?;
        let costs = data.iter_mut().zip(old).zip(reference).map(|((datum, old), reference)| {
            let costs = old.iter().zip(&reference).map(|(a, b)| self.coef as f32 * (a - b));
            let costs = costs.collect();
            (datum.old_logprobs, datum.reference_logprobs) = (Some(old), Some(reference));
            costs
        });
        Ok(costs.collect())
    }

    pub(crate) fn has_gradient(self) -> bool {
        self.coef > 0.0 && self.estimator.is_some()
    }

    /// The metric `kl` is k3 whatever the penalty, so that runs compare.
    pub(crate) fn add_to(self, mut loss: Loss, x: &LossInputs) -> Loss {
        let Some(reference) = x.reference_logprobs.clone() else { return loss };
        let gap = bounded(reference - x.logprobs.clone());
        let k3: Tensor<2> = gap.clone().exp() - gap.clone() - 1.0;
        let penalty = self.estimator.map(|estimator| match estimator {
            Estimator::K2 => gap.clone() * gap / 2.0,
            Estimator::K3 => k3.clone(),
            Estimator::K3Corrected => k3.clone() * ratio(x),
        });
        if let Some(penalty) = penalty {
            loss.per_token = loss.per_token + penalty * self.coef;
        }
        loss.with("kl", k3)
    }
}

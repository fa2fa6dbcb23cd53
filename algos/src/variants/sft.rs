//! Supervised training on the tasks' reference solutions, as a warm-up.

use anyhow::Result;
use rlcore::Trace;
use rlcore::text::excerpt;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sft {
    /// Leaves out a solution that fails its task's tests.
    verify: bool,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "sft", Composed<Sft>);

impl Default for Sft {
    fn default() -> Self {
        Self { verify: true, kl_coef: 0.0, kl_estimator: Estimator::K3 }
    }
}

impl Variant for Sft {
    const SUPERVISED: bool = true;

    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut data = advantage::among_peers(step, |rewards| vec![1.0; rewards.len()]);
        data.retain(|Datum { segment, .. }| {
            let failed = self.verify
                && step.trace(segment.group, segment.trace).and_then(Trace::passed) == Some(false);
            if failed {
                let task = excerpt(&step.groups[segment.group].task.id);
                tracing::warn!("the solution of task `{task}` fails its tests, and is left out");
            }
            !failed
        });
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
}

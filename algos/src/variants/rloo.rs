//! REINFORCE Leave-One-Out (arXiv 2402.14740): a whole completion is one action, with KL in its
//! reward.

use std::collections::HashMap;

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::{Composed, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rloo {
    /// The ratio is clipped to between `1 - clip_eps` and `1 + clip_eps`.
    clip_eps: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
}

rlcore::register!(dyn Algorithm, "rloo", Composed<Rloo>);

impl Default for Rloo {
    fn default() -> Self {
        Self { clip_eps: 0.2, kl_coef: 0.05 }
    }
}

impl Variant for Rloo {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut scored = advantage::among_peers(step, <[f32]>::to_vec);
        let costs = self.kl().costs(step, &mut scored)?;
        let mut totals = HashMap::<_, f32>::new();
        for (Datum { segment, .. }, costs) in scored.iter().zip(costs) {
            *totals.entry((segment.group, segment.trace)).or_default() += costs.iter().sum::<f32>();
        }
        let bonus = |group, trace| totals.get(&(group, trace)).map_or(0.0, |total| -total);
        // The same data in the same order, so the log-probs that were taken stay with theirs.
        for (datum, shaped) in
            scored.iter_mut().zip(advantage::shaped(step, bonus, advantage::leave_one_out))
        {
            datum.advantages = shaped.advantages;
        }
        Ok(scored)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(
            objective::sequence_ratio(x),
            &x.advantages,
            self.clip_eps,
            self.clip_eps,
        )
    }

    fn reduction(&self) -> Reduction {
        Reduction::SequenceMean
    }

    fn kl(&self) -> Kl {
        Kl::in_reward(self.kl_coef)
    }

    fn check(&self) -> Result<()> {
        check::fraction("clip_eps", self.clip_eps)
    }
}

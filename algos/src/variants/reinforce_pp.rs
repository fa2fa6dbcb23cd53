//! REINFORCE++ (arXiv 2501.03262): each token's return, whitened over the whole step.

use anyhow::Result;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use crate::{Composed, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReinforcePp {
    /// Whether the group's mean is taken from each reward first.
    baseline: bool,
    /// The discount from one token to the next.
    gamma: f64,
    /// The ratio is clipped to between `1 - clip_eps` and `1 + clip_eps`.
    clip_eps: f64,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
}

rlcore::register!(dyn Algorithm, "reinforce_pp", Composed<ReinforcePp>);

impl Default for ReinforcePp {
    fn default() -> Self {
        Self { baseline: true, gamma: 1.0, clip_eps: 0.2, kl_coef: 0.0 }
    }
}

impl Variant for ReinforcePp {
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut data = advantage::among_peers(step, |rewards| {
            if self.baseline { advantage::centred(rewards) } else { rewards.to_vec() }
        });
        let costs = self.kl().costs(step, &mut data)?;
        // Backwards through each trace, whose outcome comes at its last token.
        let mut trace = None;
        let mut return_to_go = 0.0;
        for (datum, costs) in data.iter_mut().zip(costs).rev() {
            let this = Some((datum.segment.group, datum.segment.trace));
            for (advantage, cost) in datum.advantages.iter_mut().zip(costs).rev() {
                let is_last = std::mem::replace(&mut trace, this) != this;
                return_to_go =
                    if is_last { *advantage } else { self.gamma as f32 * return_to_go } - cost;
                *advantage = return_to_go;
            }
        }
        advantage::whiten(&mut data);
        Ok(data)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::ratio(x), &x.advantages, self.clip_eps, self.clip_eps)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn kl(&self) -> Kl {
        Kl::in_reward(self.kl_coef)
    }

    fn compares(&self) -> bool {
        self.baseline
    }

    fn check(&self) -> Result<()> {
        check::within(
            "gamma",
            self.gamma,
            self.gamma > 0.0 && self.gamma <= 1.0,
            "above 0 and at most 1",
        )?;
        check::fraction("clip_eps", self.clip_eps)
    }
}

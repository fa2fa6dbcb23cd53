//! Group Relative Policy Optimization (arXiv 2402.03300).

use anyhow::{Result, ensure};
use rlcore::{Context, Json, Plugin, Stateful, Trace, ensure_input};
use rltrain::{Algorithm, Datum, Loss, LossInputs, Needs, Step};
use serde::{Deserialize, Serialize};

use crate::reduction::Reduction;
use crate::{advantage, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Grpo {
    clip_eps: f64,
    kl_coef: f64,
    divide_by_std: bool,
    /// Added to the group's standard deviation.
    std_eps: f64,
    reduction: Reduction,
    /// Truncated answers still count in the baseline, but are not trained on.
    mask_truncated: bool,
}

impl Default for Grpo {
    fn default() -> Self {
        Self {
            clip_eps: 0.2,
            kl_coef: 0.04,
            divide_by_std: true,
            std_eps: 1e-4,
            reduction: Reduction::SequenceMean,
            mask_truncated: false,
        }
    }
}

rlcore::register!(dyn Algorithm, "grpo", Grpo);

impl Plugin<dyn Algorithm> for Grpo {
    fn check(&mut self) -> Result<()> {
        let clip_eps = self.clip_eps;
        ensure!(
            clip_eps > 0.0 && clip_eps < 1.0,
            "`clip_eps` is {clip_eps}, but must be above 0 and below 1"
        );
        for (key, value) in [("kl_coef", self.kl_coef), ("std_eps", self.std_eps)] {
            ensure!(value.is_finite() && value >= 0.0, "`{key}` is {value}, but must be 0 or more");
        }
        Ok(())
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Algorithm>> {
        ensure_input!(
            cx.config.sampling.group_size > 1,
            "`sampling.group_size` is 1, but must be at least 2: GRPO compares the answers of a group"
        );
        Ok(Box::new(self))
    }
}

impl Algorithm for Grpo {
    fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        needs.reference = self.kl_coef > 0.0;
        needs
    }

    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let mut data = Vec::new();
        for peers in step.peers() {
            let rewards: Vec<f32> = peers.iter().map(|(_, _, reward)| *reward).collect();
            let advantages = match self.divide_by_std {
                true => advantage::standardized(&rewards, self.std_eps),
                false => advantage::centred(&rewards),
            };
            for ((group, trace, _), advantage) in peers.into_iter().zip(advantages) {
                if !(self.mask_truncated
                    && step.groups[group].trace(trace).is_some_and(Trace::truncated))
                {
                    data.extend(step.data(group, trace, advantage));
                }
            }
        }
        Ok(data)
    }

    fn normalize(&self, update: &mut [Datum]) {
        self.reduction.apply(update);
    }

    fn has_gradient(&self, datum: &Datum) -> bool {
        self.kl_coef > 0.0 || datum.advantages.iter().any(|advantage| *advantage != 0.0)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        let ratio = objective::ratio(&x.logprobs, &x.old_logprobs);
        let (surrogate, cut) =
            objective::clipped(ratio, &x.advantages, self.clip_eps, self.clip_eps);
        let loss = match x
            .reference_logprobs
            .as_ref()
            .map(|reference| objective::k3(&x.logprobs, reference))
        {
            Some(kl) => Loss::new(surrogate + kl.clone() * self.kl_coef).with("kl", kl),
            None => Loss::new(surrogate),
        };
        loss.with("clip_fraction", cut)
    }
}

impl Stateful for Grpo {
    fn save(&self) -> Result<Json> {
        Ok(Json::Null)
    }

    fn restore(&mut self, _: Json) -> Result<()> {
        Ok(())
    }
}

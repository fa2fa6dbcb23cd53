//! DAPO (arXiv 2503.14476): a higher clip, a mean over tokens, dynamic sampling and overlong shaping.

mod sampling;

use anyhow::Result;
use rlcore::Trace;
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
use serde::{Deserialize, Serialize};

use self::sampling::Filter;
use super::STD_EPS;
use crate::{Composed, Estimator, Kl, Reduction, Variant, advantage, check, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Dapo {
    /// The ratio is clipped below at `1 - clip_low`.
    clip_low: f64,
    /// The ratio is clipped above at `1 + clip_high`.
    clip_high: f64,
    /// Dynamic sampling keeps a group only if its completions differ in this.
    filter: Filter,
    /// A step samples at most this many times the groups that it wants, and then learns from what
    /// it has.
    max_oversampling: f64,
    /// The last share of `sampling.max_new_tokens`, over which the length penalty rises from 0.
    overlong_share: f64,
    /// The length penalty at the token limit, which is subtracted from the reward.
    overlong_penalty: f64,
    /// Truncated completions count in the baseline, but are not trained on.
    mask_truncated: bool,
    /// The weight of the KL penalty. 0 also saves the reference's forward pass.
    kl_coef: f64,
    /// A token's KL penalty, with `d = reference_logprob - logprob`.
    kl_estimator: Estimator,
}

rlcore::register!(dyn Algorithm, "dapo", Composed<Dapo>);

impl Default for Dapo {
    fn default() -> Self {
        Self {
            clip_low: 0.2,
            clip_high: 0.28,
            filter: Filter::Correctness,
            max_oversampling: 8.0,
            overlong_share: 0.2,
            overlong_penalty: 1.0,
            mask_truncated: false,
            kl_coef: 0.0,
            kl_estimator: Estimator::K3,
        }
    }
}

impl Variant for Dapo {
    fn more_groups(&self, step: &Step<'_>) -> usize {
        self.filter.more_groups(step, self.max_oversampling)
    }

    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        let limit = step.settings.sampling.max_new_tokens as f64;
        let bonus = |group, trace| {
            let turns = step.trace(group, trace).into_iter().flat_map(Trace::turns);
            let longest = turns.map(|turn| turn.sampled.len()).max().unwrap_or(0) as f64;
            let excess = 1.0 - (limit - longest) / (limit * self.overlong_share);
            (-self.overlong_penalty * excess.max(0.0)) as f32
        };
        let mut data = advantage::shaped(step, bonus, |r| advantage::standardized(r, STD_EPS));
        let kept = self.filter.kept(step);
        data.retain(|datum| kept.contains(&datum.segment.group));
        if self.mask_truncated {
            advantage::drop_truncated(step, &mut data);
        }
        Ok(data)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        objective::clipped(objective::ratio(x), &x.advantages, self.clip_low, self.clip_high)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn kl(&self) -> Kl {
        Kl::in_loss(self.kl_coef, self.kl_estimator)
    }

    fn check(&self) -> Result<()> {
        let most = self.max_oversampling;
        check::within("max_oversampling", most, (1.0..=1e3).contains(&most), "from 1 to 1000")?;
        check::fraction("clip_low", self.clip_low)?;
        check::positive("clip_high", self.clip_high)?;
        check::fraction("overlong_share", self.overlong_share)?;
        check::unsigned("overlong_penalty", self.overlong_penalty)
    }
}

//! Dynamic sampling: zero-variance groups are dropped, and others are rolled out in their place.

use std::collections::BTreeSet;

use rlcore::{Group, Trace, TraceId};
use rltrain::Step;
use serde::{Deserialize, Serialize};

/// What must differ within a group.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Filter {
    /// Passing every test, as in the paper. Completions that are not tested differ by their rewards.
    Correctness,
    /// The reward, before overlong shaping.
    Reward,
    None,
}

impl Filter {
    /// The groups to train on: the first that pass, up to a step's number.
    pub fn kept(self, step: &Step<'_>) -> BTreeSet<usize> {
        let passing = (0..step.groups.len()).filter(|index| self.passes(&step.groups[*index]));
        passing.take(step.settings.train.tasks_per_step()).collect()
    }

    /// As many as should fill the step at its rate so far, so that there are few rounds.
    pub fn more_groups(self, step: &Step<'_>, max_oversampling: f64) -> usize {
        let wanted = step.settings.train.tasks_per_step();
        let rolled_out = step.groups.len();
        let kept = self.kept(step).len();
        let most = (wanted as f64 * max_oversampling) as usize;
        if kept < wanted && rolled_out >= most {
            tracing::warn!(
                "only {kept} of {rolled_out} groups pass DAPO's `filter`, where a step wants {wanted}"
            );
        }
        ((wanted - kept) * (rolled_out + 1) / (kept + 1)).min(most.saturating_sub(rolled_out))
    }

    fn passes(self, group: &Group) -> bool {
        let score = |(id, reward): &(TraceId, f32)| {
            let passed = group.trace(*id).and_then(Trace::passed);
            passed.filter(|_| self == Self::Correctness).map_or(*reward, f32::from)
        };
        let differs = |set: &Vec<_>| set.iter().any(|peer| score(peer) != score(&set[0]));
        self == Self::None || group.peers().iter().any(differs)
    }
}

//! Where each step's time went.

use std::collections::{BTreeMap, BTreeSet};

use rlcore::Json;
use rlcore::run::{MetricsRow, Seconds};
use serde_json::json;

/// None overlaps another, so `learn` is without the two after it.
pub(crate) const PHASES: [&str; 6] =
    ["draw", "sample", "execute", "learn", "reference", "optimizer"];
const SLOWEST: usize = 5;

/// The seconds of each phase, by step.
#[derive(Default)]
pub(crate) struct Timings(BTreeMap<u64, [f64; PHASES.len()]>);

impl Timings {
    pub fn add(&mut self, row: &MetricsRow) {
        let Seconds { draw, sample, execute, learn, reference, optimizer, .. } = row.seconds;
        let rest = (learn - reference - optimizer).max(0.0);
        self.0.insert(row.step, [draw, sample, execute, rest, reference, optimizer]);
    }

    /// The run's total, its slowest steps, and the phases of those and of the `shown` ones.
    pub fn to_json(&self, mut shown: BTreeSet<u64>) -> Json {
        let total = (0..PHASES.len()).map(|at| self.0.values().map(|step| step[at]).sum::<f64>());
        let seconds = |step: &u64| self.0[step].iter().sum::<f64>();
        let mut slowest = Vec::from_iter(self.0.keys().copied());
        slowest.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
        slowest.truncate(SLOWEST);
        shown.extend(&slowest);
        let steps = self.0.iter().filter(|(step, _)| shown.contains(step));
        let steps = steps.map(|(step, phases)| (step, phases.map(|s| (s * 1e3).round() / 1e3)));
        json!({
            "total": Vec::from_iter(total),
            "slowest": slowest,
            "steps": BTreeMap::from_iter(steps),
        })
    }
}

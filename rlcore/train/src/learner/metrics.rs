//! The sums that learning keeps for a step's metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

/// By name, the sum over tokens and their number.
type Sums = BTreeMap<&'static str, (f64, f64)>;

/// What learning showed, summed over micro-batches and updates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The weighted sum of the token losses.
    pub loss: f64,
    /// Rows that went through the model in training, after sharing.
    pub rows: usize,
    pub(crate) grad_norms: Vec<f64>,
    pub(crate) reference_time: Duration,
    pub(crate) optimizer_time: Duration,
    #[serde(deserialize_with = "with_interned_names")]
    pub(crate) sums: Sums,
}

impl Metrics {
    /// Each per-token metric, as its mean over the tokens that were trained on.
    pub fn means(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.sums.iter().map(|(name, (sum, count))| (*name, sum / count))
    }

    /// Adds what another learner saw in the same time.
    pub(crate) fn add(&mut self, other: Self) {
        self.loss += other.loss;
        self.rows += other.rows;
        for (name, (sum, count)) in other.sums {
            let own = self.sums.entry(name).or_default();
            *own = (own.0 + sum, own.1 + count);
        }
    }
}

/// Interns the names: each distinct one is leaked once.
fn with_interned_names<'de, D: Deserializer<'de>>(from: D) -> Result<Sums, D::Error> {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let sums = BTreeMap::<String, (f64, f64)>::deserialize(from)?;
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let intern = |(name, sum): (String, _)| {
        let name = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        names.insert(name);
        (name, sum)
    };
    Ok(sums.into_iter().map(intern).collect())
}

//! Seeds derived by hashing, so that no result depends on the order in which work is done.

use serde::{Deserialize, Serialize};

/// A node in the run's tree of seeds: run, step, slot, episode, trace, turn, token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seed(pub u64);

impl Seed {
    /// The seed of the `index`-th thing called `label` under this one.
    pub fn child(self, label: &str, index: u64) -> Seed {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.0.to_le_bytes());
        hasher.update(&index.to_le_bytes());
        hasher.update(label.as_bytes());
        let mut bytes = [0; 8];
        hasher.finalize_xof().fill(&mut bytes);
        Seed(u64::from_le_bytes(bytes))
    }

    /// A number in `[0, 1)`, uniform over seeds that come from [`Seed::child`].
    pub fn uniform(self) -> f64 {
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    /// An index into `weights`, each as likely as its weight says. `None` if none is above 0.
    pub fn choose(self, weights: &[f64]) -> Option<usize> {
        let mut left = self.uniform() * weights.iter().sum::<f64>();
        let found = weights.iter().position(|weight| {
            left -= weight;
            left < 0.0
        });
        // Rounding may leave a little over.
        found.or_else(|| weights.iter().rposition(|weight| *weight > 0.0))
    }

    /// The numbers below `len` in a random order that depends on this seed alone.
    pub fn permutation(self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by_cached_key(|&index| self.child("rank", index as u64).0);
        order
    }
}

//! The `learners` table.

use serde::{Deserialize, Serialize};

/// Processes that share the gradient work of each step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Learners {
    /// How many learners there are. It must equal `WORLD_SIZE`. Each also needs `RANK`,
    /// `MASTER_ADDR` and `MASTER_PORT`.
    pub count: usize,
    /// A Python with PyTorch, whose Gloo joins the learners. A CPU build is enough.
    pub python: String,
    /// How long they wait for each other at the start.
    pub join_seconds: f64,
}

impl Default for Learners {
    fn default() -> Self {
        Self { count: 1, python: "python3".into(), join_seconds: 1800.0 }
    }
}

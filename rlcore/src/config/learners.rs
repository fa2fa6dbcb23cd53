//! The `learners` table.

use serde::{Deserialize, Serialize};

/// Processes that share the gradient work of each step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Learners {
    /// How many learner processes there are. Each runs the same command, with its own `RANK`.
    pub count: usize,
    /// A Python that has PyTorch, whose Gloo joins them.
    pub python: String,
    /// How long they wait for each other at the start.
    pub join_seconds: f64,
}

impl Default for Learners {
    fn default() -> Self {
        Self { count: 1, python: "python3".into(), join_seconds: 1800.0 }
    }
}

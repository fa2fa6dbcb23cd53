//! Places where untrusted programs run.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// The `limits` table: what one run of an answer may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Time for one run.
    pub seconds: f64,
    /// Memory.
    pub memory_mib: u64,
    /// Output on stdout, and on stderr.
    pub output_kib: u64,
    /// Processes and threads.
    pub processes: u64,
}

/// Opens isolated workspaces; chosen with `sandbox.use`.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// A fresh, empty workspace.
    async fn open(&self) -> Result<Box<dyn Workspace>>;
}

/// A folder in a sandbox, and the right to run commands in it.
#[async_trait]
pub trait Workspace: Send + Sync {}

impl Default for Limits {
    fn default() -> Self {
        Self { seconds: 2.0, memory_mib: 512, output_kib: 1024, processes: 64 }
    }
}

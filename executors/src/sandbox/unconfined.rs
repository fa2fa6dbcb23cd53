//! The `landlock` sandbox with its isolation switched off, for machines that cannot provide it.

use std::sync::Once;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox};
use serde::{Deserialize, Serialize};

use crate::sandbox::landlock;
use crate::sandbox::slots::check_concurrency;

/// The `sandbox.unconfined` table. This sandbox limits a program's time, memory and output, and
/// protects nothing from it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UnconfinedConfig {
    /// How many programs run at once; one for each core if unset.
    concurrency: Option<usize>,
}

rlcore::register!(dyn Sandbox, "unconfined", UnconfinedConfig);

impl Plugin<dyn Sandbox> for UnconfinedConfig {
    fn check(&mut self) -> Result<()> {
        check_concurrency(self.concurrency)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        static WARNING: Once = Once::new();
        let sandbox = landlock::local(self.concurrency, None)?;
        WARNING.call_once(|| {
            tracing::warn!(
                "the sandbox is `unconfined`: completions can read and change this user's files, \
                 the tests among them, and can use the network"
            );
        });
        Ok(sandbox)
    }
}

//! The default Linux sandbox, which needs no privileges.
//!
//! Landlock confines files, and seccomp refuses what Landlock does not cover. Namespaces and a
//! memory cgroup are further layers, where the machine offers them.

#[cfg(target_os = "linux")]
mod backend;
#[cfg(target_os = "linux")]
mod fork_server;
#[cfg(target_os = "linux")]
mod layers;
#[cfg(target_os = "linux")]
mod proxy;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;

use std::path::PathBuf;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox};
use serde::{Deserialize, Serialize};

use crate::sandbox::slots::check_concurrency;

/// The `sandbox.landlock` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LandlockConfig {
    /// How many programs run at once; one for each core if unset.
    pub(super) concurrency: Option<usize>,
    /// Whether programs run in empty network, IPC and UTS namespaces, where the machine allows it.
    namespaces: bool,
    /// Whether a cgroup caps each program's memory, where the machine allows it. The cap is 1.25
    /// times `limits.memory_mib`, plus `limits.file_mib` and 64 MiB.
    cgroup: bool,
    /// The cgroup under which Temper makes its own; that of this process if unset. On cgroup v2,
    /// name an empty one with `memory` in its `cgroup.subtree_control`, in the same delegated
    /// subtree as Temper.
    cgroup_parent: Option<PathBuf>,
}

rlcore::register!(dyn Sandbox, "landlock", LandlockConfig);

impl Default for LandlockConfig {
    fn default() -> Self {
        Self { concurrency: None, namespaces: true, cgroup: true, cgroup_parent: None }
    }
}

impl Plugin<dyn Sandbox> for LandlockConfig {
    const OPERATIONAL: &'static [&'static str] =
        &["concurrency", "namespaces", "cgroup", "cgroup_parent"];

    fn check(&mut self) -> Result<()> {
        check_concurrency(self.concurrency)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        local(self.concurrency, Some(&self))
    }
}

/// The sandbox that runs the host's programs. Without `layers` it is `unconfined`.
#[cfg(target_os = "linux")]
pub(super) fn local(
    concurrency: Option<usize>,
    layers: Option<&LandlockConfig>,
) -> Result<Box<dyn Sandbox>> {
    Ok(Box::new(sandbox::LocalSandbox::new(concurrency, layers)?))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn local(_: Option<usize>, layers: Option<&LandlockConfig>) -> Result<Box<dyn Sandbox>> {
    anyhow::bail!(
        "the `{}` sandbox needs Linux, and this is {}. Run Temper in a Linux virtual machine, or \
         set `sandbox.use` to another sandbox",
        if layers.is_some() { "landlock" } else { "unconfined" },
        std::env::consts::OS
    )
}

//! The Linux sandbox, which needs no privileges, and the same machinery without its walls.
//!
//! Landlock confines files, and seccomp refuses what Landlock does not cover. A command is one
//! process group that it cannot leave. A thread of ours supervises it: the kernel asks that thread
//! before each fork, and the thread measures the group between questions. Namespaces and a memory
//! cgroup stand behind these where the machine offers them.

#[cfg(target_os = "linux")]
mod attributes;
#[cfg(target_os = "linux")]
mod bpf;
#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod child;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod filter;
#[cfg(target_os = "linux")]
mod folder;
#[cfg(target_os = "linux")]
mod forks;
#[cfg(target_os = "linux")]
mod gate;
#[cfg(target_os = "linux")]
mod group;
#[cfg(target_os = "linux")]
mod hierarchy;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod opened;
#[cfg(target_os = "linux")]
mod place;
#[cfg(target_os = "linux")]
mod pod;
#[cfg(target_os = "linux")]
pub(crate) mod procfs;
#[cfg(target_os = "linux")]
mod proxy;
#[cfg(target_os = "linux")]
mod rlimits;
#[cfg(target_os = "linux")]
mod root;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(target_os = "linux")]
mod skeleton;
#[cfg(target_os = "linux")]
mod spawn;
#[cfg(target_os = "linux")]
mod supervise;
#[cfg(target_os = "linux")]
mod tenant;
#[cfg(target_os = "linux")]
mod vfork;
#[cfg(target_os = "linux")]
mod view;
#[cfg(target_os = "linux")]
mod walls;

use std::path::PathBuf;
use std::sync::Once;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox};
use serde::{Deserialize, Serialize};

use crate::slots::check_concurrency;

/// The `sandbox.landlock` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LandlockConfig {
    /// How many programs run at once; one for each core if unset.
    pub concurrency: Option<usize>,
    /// Whether programs run in empty network, IPC and UTS namespaces, where the machine allows it.
    pub namespaces: bool,
    /// Whether a cgroup caps each program's memory, where the machine allows it.
    pub cgroup: bool,
    /// The folder of the cgroup beneath which ours are made; that of this process if unset.
    pub cgroup_parent: Option<PathBuf>,
}

/// The `sandbox.unconfined` table. This sandbox limits a program's time, memory and output, and
/// protects nothing from it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UnconfinedConfig {
    /// How many programs run at once; one for each core if unset.
    pub concurrency: Option<usize>,
}

/// The `sandbox.pod` table. This sandbox is for a worker that is alone in a throw-away pod or
/// virtual machine, and starts only where the environment has `TEMPER_DISPOSABLE=1`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PodConfig {
    /// How many programs run at once; one for each core if unset.
    pub concurrency: Option<usize>,
    /// The variables of the worker, and so of its image, that commands get. A task with an image
    /// gets them all.
    pub inherit: Vec<String>,
}

rlcore::register!(dyn Sandbox, "pod", PodConfig);
rlcore::register!(dyn Sandbox, "landlock", LandlockConfig);
rlcore::register!(dyn Sandbox, "unconfined", UnconfinedConfig);

impl LandlockConfig {
    /// Builds the sandbox, or says what this machine lacks.
    pub fn init(mut self) -> Result<Box<dyn Sandbox>> {
        self.check()?;
        local(self.concurrency, Some(&self))
    }
}

impl UnconfinedConfig {
    /// Builds the sandbox, with a warning the first time.
    pub fn init(mut self) -> Result<Box<dyn Sandbox>> {
        static WARNING: Once = Once::new();
        self.check()?;
        let sandbox = local(self.concurrency, None)?;
        WARNING.call_once(|| {
            tracing::warn!(
                "the sandbox is `unconfined`: answers can read and change this user's files, \
                 the tests among them, and can use the network"
            );
        });
        Ok(sandbox)
    }
}

impl PodConfig {
    /// Builds the sandbox, unless this machine is not known to be disposable.
    #[cfg(target_os = "linux")]
    pub fn init(mut self) -> Result<Box<dyn Sandbox>> {
        self.check()?;
        Ok(Box::new(pod::Pod::new(&self)?))
    }

    /// Says that this sandbox needs Linux.
    #[cfg(not(target_os = "linux"))]
    pub fn init(self) -> Result<Box<dyn Sandbox>> {
        Err(rlcore::bad_input!("the `pod` sandbox needs Linux"))
    }
}

impl Default for PodConfig {
    fn default() -> Self {
        let inherit = ["PATH", "LANG", "LC_ALL", "TZ"].map(String::from).into();
        Self { concurrency: None, inherit }
    }
}

impl Plugin<dyn Sandbox> for PodConfig {
    fn check(&mut self) -> Result<()> {
        check_concurrency(self.concurrency)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        self.init()
    }
}

impl Default for LandlockConfig {
    fn default() -> Self {
        Self { concurrency: None, namespaces: true, cgroup: true, cgroup_parent: None }
    }
}

impl Plugin<dyn Sandbox> for LandlockConfig {
    fn check(&mut self) -> Result<()> {
        check_concurrency(self.concurrency)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        self.init()
    }
}

impl Plugin<dyn Sandbox> for UnconfinedConfig {
    fn check(&mut self) -> Result<()> {
        check_concurrency(self.concurrency)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        self.init()
    }
}

#[cfg(target_os = "linux")]
fn local(concurrency: Option<usize>, walls: Option<&LandlockConfig>) -> Result<Box<dyn Sandbox>> {
    Ok(Box::new(local::Local::new(concurrency, walls)?))
}

#[cfg(not(target_os = "linux"))]
fn local(_: Option<usize>, walls: Option<&LandlockConfig>) -> Result<Box<dyn Sandbox>> {
    anyhow::bail!(
        "the `{}` sandbox needs Linux, and this is {}. Run Temper in a Linux virtual machine, or \
         set `sandbox.use` to another sandbox",
        if walls.is_some() { "landlock" } else { "unconfined" },
        std::env::consts::OS
    )
}

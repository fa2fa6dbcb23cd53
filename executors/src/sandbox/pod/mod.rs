//! The sandbox of a worker that is alone in a throw-away pod or virtual machine.
//!
//! The platform keeps commands from the world, so this only keeps them from the worker and from
//! each other: the worker is root, and each workspace has a user of its own. A task with an image
//! has the pod to itself instead; see `root`.

#[cfg(target_os = "linux")]
mod root;
#[cfg(target_os = "linux")]
mod sandbox;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox};
use serde::{Deserialize, Serialize};

use crate::sandbox::slots::check_concurrency;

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

impl PodConfig {
    /// Builds the sandbox, unless this machine is not known to be disposable.
    #[cfg(target_os = "linux")]
    pub fn init(mut self) -> Result<Box<dyn Sandbox>> {
        self.check()?;
        Ok(Box::new(sandbox::Pod::new(&self)?))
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

//! The sandbox that runs a task's image, through Podman or Docker.
//!
//! The engine only starts and removes containers. Each one's first process is our own `init/`,
//! which takes requests over the engine's attached streams. So a command costs no call of the
//! engine, and no text of a task but an image's name is ever on an engine's command line.

#[cfg(target_os = "linux")]
mod channel;
#[cfg(target_os = "linux")]
mod context;
#[cfg(target_os = "linux")]
mod engine;
#[cfg(target_os = "linux")]
mod firewall;
#[cfg(target_os = "linux")]
mod images;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod names;
#[cfg(target_os = "linux")]
mod pool;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod services;
#[cfg(target_os = "linux")]
#[path = "../../../init/wire.rs"]
mod wire;
#[cfg(target_os = "linux")]
mod workspace;

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox, ensure_input};
use serde::{Deserialize, Serialize};

use crate::sandbox::landlock::LandlockConfig;
use crate::sandbox::slots::check_concurrency;

/// The `sandbox.container` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ContainerConfig {
    /// The engine, which is looked for only when a task asks for an image.
    engine: ContainerEngine,
    /// The OCI runtime. If unset, Podman gets `runc` where that is installed.
    runtime: Option<String>,
    /// The engine's network for builds, and for tasks that may use one. If unset, they reach only
    /// public addresses. Naming a network removes that firewall.
    network: Option<String>,
    /// Images to use in place of those that tasks and their `FROM` lines name. Names must match as
    /// written, and `ARG`s are not expanded.
    images: BTreeMap<String, String>,
    /// Whether builds get this process's proxy variables, which a Dockerfile can then read.
    build_proxy: bool,
    /// How many containers are in use at once.
    containers: usize,
    /// How many commands run at once; as many as `containers` if unset.
    concurrency: Option<usize>,
    /// How many more containers are started ahead of need. None is used twice.
    warm: usize,
    /// The memory of a container whose task names none. 0 is no limit.
    memory_mib: u64,
    /// The processes and threads in a container. 0 is no limit.
    processes: u64,
    /// The sandbox for tasks that name no image.
    landlock: LandlockConfig,
}

/// A program that runs containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ContainerEngine {
    /// Podman if it works, and otherwise Docker.
    #[default]
    Auto,
    /// `podman`.
    Podman,
    /// `docker`, with its daemon on this machine.
    Docker,
}

rlcore::register!(dyn Sandbox, "container", ContainerConfig);

impl Default for ContainerConfig {
    fn default() -> Self {
        Self {
            engine: ContainerEngine::Auto,
            runtime: None,
            network: None,
            images: BTreeMap::new(),
            build_proxy: false,
            containers: 32,
            concurrency: None,
            warm: 4,
            memory_mib: 2048,
            processes: 1024,
            landlock: LandlockConfig::default(),
        }
    }
}

impl Plugin<dyn Sandbox> for ContainerConfig {
    const OPERATIONAL: &'static [&'static str] = &[
        "engine",
        "runtime",
        "network",
        "build_proxy",
        "containers",
        "concurrency",
        "warm",
        "landlock",
    ];

    fn check(&mut self) -> Result<()> {
        for (key, count, least) in [("containers", self.containers, 1), ("warm", self.warm, 0)] {
            ensure_input!(
                (least..=4096).contains(&count),
                "`{key}` is {count}, but must be from {least} to 4096"
            );
        }
        self.images.values().try_for_each(|name| check_image_name(name))?;
        check_concurrency(self.concurrency)?;
        self.landlock.check()
    }

    /// No engine is needed until a spec asks for an image.
    #[cfg(target_os = "linux")]
    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(sandbox::Containers::new(self)))
    }

    #[cfg(not(target_os = "linux"))]
    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        Err(rlcore::bad_input!(
            "the `container` sandbox needs Linux, and this is {}. Run Temper in WSL 2 or a Linux \
             virtual machine, or set `sandbox.use` to another sandbox",
            std::env::consts::OS
        ))
    }
}

/// Refuses a name that an engine would take for an option, or for a path on this machine.
fn check_image_name(name: &str) -> Result<()> {
    const TRANSPORTS: [&str; 9] = [
        "containers-storage",
        "dir",
        "docker-archive",
        "docker-daemon",
        "oci",
        "oci-archive",
        "ostree",
        "sif",
        "tarball",
    ];
    let transport = name.split_once(':').is_some_and(|(first, _)| TRANSPORTS.contains(&first));
    let plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    ensure_input!(plain && !transport, "{name:?} is not the name of an image, such as `debian:12`");
    Ok(())
}

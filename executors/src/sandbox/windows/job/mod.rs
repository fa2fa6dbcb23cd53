//! The sandbox's async face: it queues commands and hands each to a blocking thread.
#![allow(unsafe_code)]

mod access;
mod container;
mod folder;
mod guards;
mod line;
mod object;
mod pipes;
mod spawn;
mod supervise;
mod usage;
mod win32;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::{Command, Guard, Outcome, Sandbox, SandboxSpec, Workspace, ensure_input};
use tokio::task::spawn_blocking;

use self::container::Container;
use self::folder::Folder;
use super::REQUIRED;
use crate::sandbox::slots::Slots;
use crate::sandbox::spec::{self, Overrides};

pub(super) struct JobSandbox {
    slots: Slots,
    guards: Vec<Guard>,
    allow_missing: Vec<String>,
}

struct Confined {
    slots: Slots,
    overrides: Overrides,
    /// Shared with running commands, so that the folder outlives them.
    backend: Arc<Backend>,
}

struct Backend {
    folder: Folder,
    /// `None` only where the user has chosen to do without.
    container: Option<Container>,
}

impl JobSandbox {
    pub(super) fn new(concurrency: Option<usize>, allow_missing: Vec<String>) -> Self {
        Self { slots: Slots::new(concurrency), guards: guards::probe(), allow_missing }
    }

    /// Checked at each opening and not at the start, so that `temper doctor` can list the guards.
    fn check_guards(&self) -> Result<()> {
        let needed = |name| REQUIRED.contains(&String::as_str(name));
        let missing = || self.guards.iter().filter(|guard| !guard.active && needed(&guard.name));
        if missing().all(|guard| self.allow_missing.contains(&guard.name)) {
            return Ok(());
        }
        let names: Vec<_> = missing().map(|guard| &guard.name).collect();
        let reasons: String =
            missing().map(|guard| format!("\n  {}: {}", guard.name, guard.detail)).collect();
        bail!(
            "completions cannot be confined here, and will not be run:{reasons}\nTo run them all \
             the same, on a machine that you can afford to lose, set `sandbox.job.allow_missing` \
             to {names:?}"
        )
    }
}

#[async_trait]
impl Sandbox for JobSandbox {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let overrides = accept(spec)?;
        self.check_guards()?;
        let contained = self.guards.iter().any(|guard| guard.active && guard.name == REQUIRED[0]);
        let spec = spec.clone();
        // The first share of a toolchain visits each of its files.
        let backend = spawn_blocking(move || Backend::new(&spec, contained)).await??;
        Ok(Box::new(Confined { slots: self.slots.clone(), overrides, backend: Arc::new(backend) }))
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        accept(spec).map(drop)
    }

    fn runs_images(&self) -> bool {
        false
    }

    fn guards(&self) -> Vec<Guard> {
        self.guards.clone()
    }
}

#[async_trait]
impl Workspace for Confined {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        let backend = self.backend.clone();
        let run = move |command: &Command, cancelled: &AtomicBool| {
            let child = spawn::spawn(command, &backend.folder, backend.container.as_ref())?;
            supervise::supervise(child, command, cancelled)
        };
        self.slots.run(self.overrides.apply(command)?, run).await
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.backend.folder.write(path, contents)
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.backend.folder.read(path, max_bytes)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        // A program may have left very many files.
        Ok(spawn_blocking(move || drop(self)).await?)
    }
}

fn accept(spec: &SandboxSpec) -> Result<Overrides> {
    let overrides = Overrides::new("job", spec)?;
    spec::refuse_folders("job", spec)?;
    ensure_input!(
        !spec.network && !spec.host_network && spec.services.is_empty(),
        "the `job` sandbox cannot give a program the network"
    );
    Ok(overrides)
}

impl Backend {
    fn new(spec: &SandboxSpec, contained: bool) -> Result<Self> {
        let shares = access::shares(spec)?;
        let folder = Folder::new()?;
        let container = contained.then(|| Container::new(&folder, &shares)).transpose()?;
        Ok(Self { folder, container })
    }
}

//! The `landlock` and `unconfined` sandboxes, and which specs they take.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{Guard, Sandbox, SandboxSpec, Workspace, ensure_input};
use tokio::task::spawn_blocking;

use super::LandlockConfig;
use super::backend::LandlockBackend;
use super::layers::{self, IsolationLayers};
use super::proxy::Proxy;
use crate::sandbox::process::disk::Space;
use crate::sandbox::process::folder::{self, Folder, TMPDIR_ADVICE};
use crate::sandbox::process::view::Layout;
use crate::sandbox::process::workspace::LocalWorkspace;
use crate::sandbox::process::{group, system_paths};
use crate::sandbox::slots::Slots;
use crate::sandbox::spec::{self, Overrides, USE_CONTAINERS};
use crate::sync::lock;

/// Runs the host's programs, isolated unless it is the `unconfined` sandbox.
pub(super) struct LocalSandbox {
    slots: Slots,
    /// The canonical path of the folder that holds the workspaces.
    temporary: PathBuf,
    layers: Option<Arc<IsolationLayers>>,
    /// The views that `check` has made. Making one is slow, and a dataset's tasks have few kinds.
    tried: Mutex<HashSet<ViewKey>>,
}

/// All that a view and its ruleset are made from: `workdir`, `folders`, `readable`, `writable` and
/// `host_network`.
type ViewKey = (Option<String>, Vec<String>, Vec<PathBuf>, Vec<PathBuf>, bool);

impl LocalSandbox {
    pub(super) fn new(concurrency: Option<usize>, layers: Option<&LandlockConfig>) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let temporary = temporary.canonicalize().with_context(|| {
            format!("cannot make a workspace in {}. {TMPDIR_ADVICE}", temporary.display())
        })?;
        group::prepare()?;
        folder::sweep(&temporary);
        let layers = layers
            .map(|config| IsolationLayers::new(config, &temporary))
            .transpose()?
            .map(Arc::new);
        // Otherwise a toolchain's check would be the first to find that none can be made.
        Folder::new(&temporary)?;
        let slots = Slots::new(concurrency);
        Ok(Self { slots, temporary, layers, tried: Mutex::default() })
    }

    /// Refuses what this sandbox cannot enforce.
    fn accept(&self, spec: &SandboxSpec) -> Result<(Overrides, Option<Layout>)> {
        if self.layers.is_none() {
            let overrides = Overrides::new("unconfined", spec)?;
            return spec::refuse_folders("unconfined", spec).map(|()| (overrides, None));
        }
        let overrides = Overrides::new("landlock", spec)?;
        ensure_input!(
            !spec.network && (spec.host_network || spec.services.is_empty()),
            "the `landlock` sandbox cannot give a program the `network`. {USE_CONTAINERS}"
        );
        Ok((overrides, Layout::new(spec)?))
    }
}

#[async_trait]
impl Sandbox for LocalSandbox {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let mut spec = Cow::Borrowed(spec);
        if spec.host_network {
            let files = system_paths::ONLINE.iter().map(PathBuf::from).filter(|path| path.exists());
            spec.to_mut().readable.extend(files);
            spec.to_mut().env.extend(Proxy::variables().filter(|_| self.layers.is_some()));
        }
        let (overrides, layout) = self.accept(&spec)?;
        let mut backend = LandlockBackend::new(Folder::new(&self.temporary)?, self.slots.count)?;
        match &self.layers {
            // Unmounting waits for every core to pass a quiet point.
            Some(layers) if layout.is_some() => {
                let layers = layers.clone();
                let spec = spec.into_owned();
                let confine = move || backend.confine(&layers, &spec, layout).map(|()| backend);
                backend = spawn_blocking(confine).await??;
            }
            Some(layers) => backend.confine(layers, &spec, None)?,
            None => {}
        }
        Ok(Box::new(LocalWorkspace::new(&self.slots, overrides, backend)))
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        Space::at(&self.temporary)?.check(&self.temporary)?;
        if self.accept(spec)?.1.is_none() {
            return Ok(());
        }
        let SandboxSpec { workdir, folders, readable, writable, host_network, .. } = spec.clone();
        let key = (workdir, folders, readable, writable, host_network);
        let is_known = lock(&self.tried).contains(&key);
        if !is_known {
            // Only making a mount view shows that the machine allows one.
            self.open(spec).await?.close().await?;
            lock(&self.tried).insert(key);
        }
        Ok(())
    }

    fn runs_images(&self) -> bool {
        false
    }

    fn guards(&self) -> Vec<Guard> {
        layers::guards(self.layers.as_deref())
    }
}

//! The `landlock` and `unconfined` sandboxes: which specs they take, and the walls of a workspace.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::CString;
use std::io::{self, ErrorKind::PermissionDenied};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use rlcore::{
    Command, Guard, Outcome, Sandbox, SandboxSpec, Status, Workspace, bad_input, ensure_input,
};
use tokio::task::spawn_blocking;

use super::attributes::Roots;
use super::cgroup::{Cgroup, Shortage};
use super::child::Confinement;
use super::folder::Folder;
use super::opened::{Ground, Opened};
use super::view::{self, Layout, View};
use super::walls::{self, NAMESPACE_ADVICE, Walls};
use super::{LandlockConfig, group, rules, spawn, supervise};
use crate::slots::Slots;
use crate::spec::{self, Overrides, USE_CONTAINERS};

/// Runs the host's programs, within walls unless it is the `unconfined` sandbox.
pub(super) struct Local {
    slots: Slots,
    /// The canonical path of the folder that holds the workspaces.
    temporary: PathBuf,
    walls: Option<Arc<Walls>>,
    /// The views that `check` has made. Making one is slow, and a dataset's tasks have few kinds.
    tried: Mutex<HashSet<ViewKey>>,
}

/// All that a view and its ruleset are made from: `workdir`, `folders`, `readable`, `writable` and
/// `host_network`.
type ViewKey = (Option<String>, Vec<String>, Vec<PathBuf>, Vec<PathBuf>, bool);

struct Place {
    /// Dropped first, since its skeleton lies in the folder.
    view: Option<View>,
    folder: Folder,
    /// With the workspace's Landlock ruleset.
    walls: Option<(Arc<Walls>, OwnedFd)>,
    own_files: Vec<CString>,
    online: bool,
    roots: Roots,
}

impl Local {
    pub(super) fn new(concurrency: Option<usize>, walls: Option<&LandlockConfig>) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let temporary = temporary.canonicalize().with_context(|| {
            format!("cannot make a workspace in {}. Set TMPDIR", temporary.display())
        })?;
        group::prepare()?;
        let walls = walls.map(|config| Walls::new(config, &temporary)).transpose()?.map(Arc::new);
        let slots = Slots::new(concurrency);
        Ok(Self { slots, temporary, walls, tried: Mutex::default() })
    }

    fn tried(&self) -> MutexGuard<'_, HashSet<ViewKey>> {
        self.tried.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses what this sandbox cannot enforce.
    fn accept(&self, spec: &SandboxSpec) -> Result<(Overrides, Option<Layout>)> {
        if self.walls.is_none() {
            let overrides = Overrides::new("unconfined", spec)?;
            return spec::refuse_folders("unconfined", spec).map(|()| (overrides, None));
        }
        let overrides = Overrides::new("landlock", spec)?;
        ensure_input!(
            !spec.network,
            "the `landlock` sandbox cannot give a program the `network`. {USE_CONTAINERS}"
        );
        Ok((overrides, Layout::new(spec)?))
    }
}

#[async_trait]
impl Sandbox for Local {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let mut spec = Cow::Borrowed(spec);
        if spec.host_network {
            let files = rules::ONLINE.iter().map(PathBuf::from).filter(|path| path.exists());
            spec.to_mut().readable.extend(files);
        }
        let (overrides, layout) = self.accept(&spec)?;
        let mut place = Place::new(Folder::new(&self.temporary)?);
        match &self.walls {
            // Unmounting waits for every core to pass a quiet point.
            Some(walls) if layout.is_some() => {
                let (walls, spec) = (walls.clone(), spec.into_owned());
                let confine = move || place.confine(&walls, &spec, layout).map(|()| place);
                place = spawn_blocking(confine).await??;
            }
            Some(walls) => place.confine(walls, &spec, None)?,
            None => {}
        }
        Ok(Box::new(Opened::new(&self.slots, overrides, place)))
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        if self.accept(spec)?.1.is_none() {
            return Ok(());
        }
        let SandboxSpec { workdir, folders, readable, writable, host_network, .. } = spec.clone();
        let key = (workdir, folders, readable, writable, host_network);
        let is_known = self.tried().contains(&key);
        if !is_known {
            // Only making a view shows that the machine allows one.
            self.open(spec).await?.close().await?;
            self.tried().insert(key);
        }
        Ok(())
    }

    fn runs_images(&self) -> bool {
        false
    }

    fn guards(&self) -> Vec<Guard> {
        walls::guards(self.walls.as_deref())
    }
}

impl Place {
    fn new(folder: Folder) -> Self {
        let (view, walls, own_files, online, roots) = Default::default();
        Self { view, folder, walls, own_files, online, roots }
    }

    fn confine(
        &mut self,
        walls: &Arc<Walls>,
        spec: &SandboxSpec,
        layout: Option<Layout>,
    ) -> Result<()> {
        let mut writable = Vec::new();
        for path in &spec.writable {
            let advice = || format!("cannot share {}", path.display());
            writable.push(path.canonicalize().with_context(advice)?);
        }
        for path in spec.readable.iter().filter(|path| rules::is_own(path)) {
            self.own_files.push(CString::new(path.as_os_str().as_bytes())?);
        }
        self.roots = Roots { paths: writable.clone(), in_view: layout.is_some() };
        if let Some(layout) = layout {
            let view = self.make_view(walls, layout)?;
            self.roots.paths.extend(view.layout.mounted());
            // Landlock looks upwards through the view's mounts, and so never meets the store.
            let stored = view.layout.mounted().into_iter();
            writable.extend(stored.map(|path| view::beneath(self.folder.path(), &path)));
            self.view = Some(view);
        } else {
            self.roots.paths.push(self.folder.path().to_owned());
            writable.push(self.folder.path().to_owned());
        }
        let root = self.view.as_ref().map(|view| view.skeleton.root());
        self.online = spec.host_network;
        let ruleset = walls.rules.ruleset(&spec.readable, &writable, root, self.online)?;
        self.walls = Some((walls.clone(), ruleset));
        Ok(())
    }

    fn make_view(&mut self, walls: &Walls, layout: Layout) -> Result<View> {
        let refuse = |why: &str| {
            bad_input!(
                "`folders` and `workdir` need namespaces: {why}. A task with an image can \
                 do without them, under `sandbox.use = \"container\"`"
            )
        };
        let namespaces = walls.namespaces.as_ref().map_err(|why| refuse(why))?;
        let root = self.folder.serve_view(&layout.workdir);
        View::new(layout, namespaces, self.folder.path(), root).map_err(|error| {
            let denied = error.downcast_ref().map(io::Error::kind) == Some(PermissionDenied);
            if denied { refuse(&format!("{error:#}. {NAMESPACE_ADVICE}")) } else { error }
        })
    }
}

impl Ground for Place {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn run(&self, command: &Command, cancelled: &AtomicBool) -> Result<Outcome> {
        let walls = self.walls.as_ref();
        if walls.is_none() {
            self.folder.unlock().context("the workspace has been removed")?;
        }
        let view = self.view.as_ref();
        let confinement = walls.map(|(walls, ruleset)| Confinement {
            view,
            ..walls.confinement(ruleset, &self.own_files, self.online)
        });
        let cgroups = walls.and_then(|(walls, _)| walls.cgroups.as_ref().ok());
        let cgroup = cgroups.map(|cgroups| cgroups.take(&command.limits)).transpose()?;
        let entrance = cgroup.as_ref().map(Cgroup::entrance).transpose()?;
        let folder = view.map_or(self.folder.path(), |view| &view.layout.workdir);
        // A fork server is off the network.
        let offline = confinement.as_ref().filter(|_| !self.online);
        let forked = walls.zip(offline).and_then(|((walls, _), confinement)| {
            walls.forks.start(command, folder, confinement, entrance.as_ref())
        });
        let child =
            forked.map_or_else(|| spawn::spawn(command, folder, confinement, entrance), Ok)?;
        let mut outcome = supervise::supervise(child, command, &self.roots, cancelled)?;
        let Some((cgroups, cgroup)) = cgroups.zip(cgroup) else { return Ok(outcome) };
        match cgroups.give_back(cgroup)? {
            Some(Shortage::OwnCap) => outcome.status = Status::MemoryLimit,
            Some(Shortage::Elsewhere) if outcome.status != Status::MemoryLimit => bail!(
                "the machine ran out of memory, and killed a program that was within its limit. \
                 Lower `sandbox.landlock.concurrency` or `limits.memory_mib`"
            ),
            _ => {}
        }
        Ok(outcome)
    }
}

//! A workspace of the `landlock` or `unconfined` sandbox: confining it, and running a command in it.

use std::borrow::Cow;
use std::ffi::CString;
use std::io::{self, ErrorKind::PermissionDenied};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context as _, Result, bail};
use rlcore::{Command, Outcome, SandboxSpec, Status, bad_input};

use super::layers::{IsolationLayers, NAMESPACE_ADVICE};
use super::proxy::Proxy;
use crate::sandbox::process::attributes::WritableRoots;
use crate::sandbox::process::cgroup::{Cgroup, OomCause};
use crate::sandbox::process::child::Confinement;
use crate::sandbox::process::disk::{Disk, Space};
use crate::sandbox::process::folder::Folder;
use crate::sandbox::process::mount_root::beneath;
use crate::sandbox::process::view::{Layout, View};
use crate::sandbox::process::workspace::Backend;
use crate::sandbox::process::{procfs, spawn, supervise, system_paths};

pub(super) struct LandlockBackend {
    /// Dropped first, since its mount root lies in the folder.
    view: Option<View>,
    folder: Folder,
    /// With the workspace's Landlock ruleset.
    layers: Option<(Arc<IsolationLayers>, OwnedFd)>,
    own_files: Vec<CString>,
    proxy: Option<Proxy>,
    roots: WritableRoots,
    /// What the disk had free when the folder was made.
    space: Space,
    slots: usize,
}

impl LandlockBackend {
    pub(super) fn new(folder: Folder, slots: usize) -> Result<Self> {
        let space = Space::at(folder.path())?;
        Ok(Self {
            view: None,
            folder,
            layers: None,
            own_files: Vec::new(),
            proxy: None,
            roots: WritableRoots::default(),
            space,
            slots,
        })
    }

    pub(super) fn confine(
        &mut self,
        layers: &Arc<IsolationLayers>,
        spec: &SandboxSpec,
        layout: Option<Layout>,
    ) -> Result<()> {
        let mut writable = Vec::new();
        for path in &spec.writable {
            let advice = || format!("cannot share {}", path.display());
            writable.push(path.canonicalize().with_context(advice)?);
        }
        for path in spec.readable.iter().filter(|path| system_paths::is_own(path)) {
            self.own_files.push(CString::new(path.as_os_str().as_bytes())?);
        }
        self.roots = WritableRoots { paths: writable.clone(), in_view: layout.is_some() };
        if let Some(layout) = layout {
            let view = self.make_view(layers, layout)?;
            self.roots.paths.extend(view.layout.mounted());
            // Landlock looks upwards through the view's mounts, and so never meets the store.
            let stored = view.layout.mounted().into_iter();
            writable.extend(stored.map(|path| beneath(self.folder.path(), &path)));
            self.view = Some(view);
        } else {
            self.roots.paths.push(self.folder.path().to_owned());
            writable.push(self.folder.path().to_owned());
        }
        let root = self.view.as_ref().map(|view| view.mount_root.root());
        if spec.host_network {
            let refuse = |why| bad_input!("`host_network` needs namespaces: {why}");
            let namespaces = layers.namespaces.as_ref().map_err(refuse)?;
            self.proxy = Some(Proxy::start(namespaces, &spec.services)?);
        }
        let ruleset = layers.rules.ruleset(&spec.readable, &writable, root, spec.host_network)?;
        self.layers = Some((layers.clone(), ruleset));
        Ok(())
    }

    fn make_view(&mut self, layers: &IsolationLayers, layout: Layout) -> Result<View> {
        let refuse = |why: &str| {
            bad_input!(
                "`folders` and `workdir` need namespaces: {why}. A task with an image can \
                 do without them, under `sandbox.use = \"container\"`"
            )
        };
        let namespaces = layers.namespaces.as_ref().map_err(|why| refuse(why))?;
        let root = self.folder.serve_view(&layout.workdir);
        View::new(layout, namespaces, self.folder.path(), root).map_err(|error| {
            let denied = error.downcast_ref().map(io::Error::kind) == Some(PermissionDenied);
            if denied { refuse(&format!("{error:#}. {NAMESPACE_ADVICE}")) } else { error }
        })
    }

    /// Runs a command under its memory cgroup, if there is one.
    fn supervise(
        &self,
        command: &Command,
        disk: &mut Disk,
        cancelled: &AtomicBool,
    ) -> Result<Outcome> {
        let layers = self.layers.as_ref();
        let view = self.view.as_ref();
        let confinement = layers.map(|(layers, ruleset)| Confinement {
            view,
            ..layers.confinement(
                ruleset,
                &self.own_files,
                self.proxy.as_ref().map(|proxy| &proxy.network),
            )
        });
        let cgroups = layers.and_then(|(layers, _)| layers.cgroups.as_ref().ok());
        let cgroup = cgroups.map(|cgroups| cgroups.take(&command.limits)).transpose()?;
        let kills = cgroup.is_none().then(procfs::oom_kills).flatten();
        let cgroup_handle = cgroup.as_ref().map(Cgroup::cgroup_handle).transpose()?;
        let folder = view.map_or(self.folder.path(), |view| &view.layout.workdir);
        // A fork server is off the network.
        let offline = confinement.as_ref().filter(|_| self.proxy.is_none());
        let forked = layers.zip(offline).and_then(|((layers, _), confinement)| {
            layers.fork_servers.start(command, folder, confinement, cgroup_handle.as_ref())
        });
        let mut child =
            forked.map_or_else(|| spawn::spawn(command, folder, confinement, cgroup_handle), Ok)?;
        let mut outcome =
            supervise::supervise(&mut child, command, &self.roots, Some(disk), cancelled)?;
        let oom_cause = match cgroups.zip(cgroup) {
            Some((cgroups, cgroup)) => cgroups.give_back(cgroup)?,
            None => {
                // A compiler outlives the part of it that is killed.
                let may_be_killed = outcome.status == Status::RuntimeError
                    && (outcome.signal == Some(libc::SIGKILL) || command.is_build);
                (may_be_killed && procfs::oom_kills() != kills).then_some(OomCause::Elsewhere)
            }
        };
        match oom_cause {
            Some(OomCause::OwnCap) => outcome.status = Status::MemoryLimit,
            Some(OomCause::Elsewhere) if outcome.status != Status::MemoryLimit => bail!(
                "the machine ran out of memory, and killed a program that was within its limit. \
                 Lower `sandbox.landlock.concurrency` or `limits.memory_mib`"
            ),
            _ => {}
        }
        Ok(outcome)
    }
}

impl Backend for LandlockBackend {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn run(&self, command: &Command, cancelled: &AtomicBool) -> Result<Outcome> {
        if self.layers.is_none() {
            self.folder.unlock().context("the workspace has been removed")?;
        }
        let mut disk = Disk::new(self.folder.path(), self.space, command, self.slots)?;
        let mut command = Cow::Borrowed(command);
        if disk.file_mib() < command.limits.file_mib {
            command.to_mut().limits.file_mib = disk.file_mib();
        }
        let outcome = self.supervise(&command, &mut disk, cancelled)?;
        if matches!(outcome.status, Status::RuntimeError | Status::Timeout) {
            disk.check()?;
        }
        Ok(outcome)
    }
}

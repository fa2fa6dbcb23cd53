//! Opening workspaces in a pod, and those that run as an unprivileged user.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use rlcore::{Command, Guard, Outcome, Sandbox, SandboxSpec, Workspace, bad_input, ensure_input};
use tokio::task::spawn_blocking;

use super::PodConfig;
use super::root::RootBackend;
use crate::sandbox::process::attributes::WritableRoots;
use crate::sandbox::process::folder::Folder;
use crate::sandbox::process::workspace::{Backend, LocalWorkspace};
use crate::sandbox::process::workspace_user::{self, WorkspaceUser};
use crate::sandbox::process::{filter, group, spawn, supervise};
use crate::sandbox::slots::Slots;
use crate::sandbox::spec::Overrides;

/// The user of a task that has folders of the pod's, and no image.
const TASK_USER: u32 = 61_000;
/// Other workspaces take turns among this many users after that one.
const USERS: u32 = 4000;

pub(super) struct Pod {
    slots: Slots,
    temporary: PathBuf,
    inherited: BTreeMap<String, String>,
    opened: AtomicU32,
    /// Whether a task has had the pod's own files, which cannot be made fresh again.
    is_used: AtomicBool,
    /// Whether that task is root, from whom no other workspace would be safe.
    has_root: AtomicBool,
}

struct UserBackend {
    run_as: WorkspaceUser,
    /// The working folder unless there is `workdir`, and the home in any case.
    folder: Folder,
    workdir: Option<PathBuf>,
    /// The spec's `writable` folders, which are the user's until this is dropped.
    shared: Vec<PathBuf>,
}

impl Pod {
    pub(super) fn new(config: &PodConfig) -> Result<Self> {
        ensure_input!(
            std::env::var_os("TEMPER_DISPOSABLE").is_some_and(|value| value == "1"),
            "the `pod` sandbox gives this machine's files and network to completions. Only in a \
             pod or virtual machine that is thrown away after one task, set TEMPER_DISPOSABLE=1"
        );
        let temporary = std::env::temp_dir().canonicalize().context("set TMPDIR")?;
        group::prepare()?;
        workspace_user::keep_descriptors()?;
        WorkspaceUser::new(TASK_USER, filter::for_unprivileged(false)?).probe().map_err(|error| {
            bad_input!(
                "the `pod` sandbox cannot start a command as another user ({error:#}). Run it as \
                 root, with SETUID, SETGID, KILL, CHOWN, FOWNER and DAC_OVERRIDE"
            )
        })?;
        let inherit = |name: &String| Some((name.clone(), std::env::var(name).ok()?));
        Ok(Self {
            slots: Slots::new(config.concurrency),
            temporary,
            inherited: config.inherit.iter().filter_map(inherit).collect(),
            opened: AtomicU32::new(0),
            is_used: AtomicBool::new(false),
            has_root: AtomicBool::new(false),
        })
    }

    /// The image and the cores are the pod's, and whoever chose the pod has seen to them.
    fn accept(&self, spec: &SandboxSpec) -> Result<Overrides> {
        ensure_input!(spec.build.is_none(), "a pod cannot `build` an image. Name a built one");
        ensure_input!(
            spec.workdir.as_ref().is_none_or(|path| Path::new(path).parent().is_some()),
            "`workdir` is the root, which a pod cannot give to a task. Name a folder"
        );
        let mut spec = spec.clone();
        let inherited =
            if spec.image.is_some() { image_variables() } else { self.inherited.clone() };
        (spec.image, spec.cpus) = (None, None);
        spec.env = inherited.into_iter().chain(spec.env).collect();
        Overrides::new("pod", &spec)
    }
}

#[async_trait]
impl Sandbox for Pod {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let overrides = self.accept(spec)?;
        let is_task = spec.image.is_some() || spec.workdir.is_some() || !spec.folders.is_empty();
        let is_taken = if is_task {
            self.is_used.swap(true, Ordering::Relaxed)
        } else {
            self.has_root.load(Ordering::Relaxed)
        };
        ensure!(
            !is_taken,
            "this pod has had its one task with `image`, `workdir` or `folders`. Start another"
        );
        let mut folder = Folder::new(&self.temporary)?;
        if spec.image.is_some() {
            self.has_root.store(true, Ordering::Relaxed);
            let workdir = make_folders(spec)?;
            folder.serve_in_place(&workdir);
            let workspace = RootBackend::new(folder, workdir)?;
            return Ok(Box::new(LocalWorkspace::new(&self.slots, overrides, workspace)));
        }
        let user = if is_task {
            TASK_USER
        } else {
            TASK_USER + 1 + self.opened.fetch_add(1, Ordering::Relaxed) % USERS
        };
        let run_as =
            WorkspaceUser::new(user, filter::for_unprivileged(spec.network || spec.host_network)?);
        let mut backend = UserBackend { run_as, folder, workdir: None, shared: Vec::new() };
        let spec = spec.clone();
        let backend =
            spawn_blocking(move || backend.prepare(&spec, is_task).map(|()| backend)).await??;
        Ok(Box::new(LocalWorkspace::new(&self.slots, overrides, backend)))
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        self.accept(spec).map(drop)
    }

    fn guards(&self) -> Vec<Guard> {
        vec![
            Guard::new("users", true, "each workspace without an image has its own"),
            Guard::new("seccomp", true, "a command stays in its process group, and cannot trace"),
        ]
    }
}

impl UserBackend {
    fn prepare(&mut self, spec: &SandboxSpec, is_task: bool) -> Result<()> {
        let user = self.run_as.uid;
        self.folder.give_to(user).context("cannot give a workspace to its user")?;
        spec.readable.iter().chain(&spec.writable).for_each(|path| make_reachable(path));
        for path in &spec.writable {
            self.shared.push(path.clone());
            chown_tree(path, user).with_context(|| format!("cannot share {}", path.display()))?;
        }
        if is_task {
            let made = make_folders(spec)?;
            chown_tree(&made, user)
                .with_context(|| format!("cannot give away {}", made.display()))?;
            make_reachable(&made);
            self.folder.serve_in_place(&made);
            self.workdir = Some(made);
        }
        Ok(())
    }
}

impl Backend for UserBackend {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn adapt(&self, command: &Command, overrides: &Overrides) -> Result<Command> {
        let mut command = overrides.apply(command)?;
        for name in ["HOME", "TMPDIR"] {
            let home = || self.folder.path().to_string_lossy().into();
            command.env.entry(name.into()).or_insert_with(home);
        }
        Ok(command)
    }

    fn run(&self, command: &Command, cancelled: &AtomicBool) -> Result<Outcome> {
        self.folder.unlock().context("the workspace has been removed")?;
        // A command that removes the working folder must not make the next one a fault.
        let is_folder = |path: &&Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let folder = self.workdir.as_deref().filter(is_folder).unwrap_or(self.folder.path());
        let mut child = spawn::spawn_as(command, folder, &self.run_as)?;
        supervise::supervise(&mut child, command, &WritableRoots::default(), None, cancelled)
    }
}

impl Drop for UserBackend {
    fn drop(&mut self) {
        for path in &self.shared {
            if let Err(error) = chown_tree(path, 0) {
                tracing::warn!("cannot take back {}: {error}", path.display());
            }
        }
    }
}

/// The worker's variables, which are its image's, but for those that are meant for it. `HOME`
/// follows the user.
fn image_variables() -> BTreeMap<String, String> {
    let text = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    text.filter(|(name, _)| !name.starts_with("TEMPER_") && name != "HOME").collect()
}

/// Makes a task's folders, and returns the canonical path of its working folder.
fn make_folders(spec: &SandboxSpec) -> Result<PathBuf> {
    for folder in &spec.folders {
        let made = fs::create_dir_all(folder).and_then(|()| add_mode(folder.as_ref(), 0o1777));
        made.with_context(|| format!("cannot make {folder}"))?;
    }
    let own = std::env::current_dir().ok().filter(|path| path.parent().is_some());
    let path = spec.workdir.as_ref().map(PathBuf::from).or(own);
    let path = path.unwrap_or_else(|| "/workspace".into());
    let made = fs::create_dir_all(&path).and_then(|()| path.canonicalize());
    made.with_context(|| format!("cannot make {}", path.display()))
}

/// Lets any user reach `path`, which may lie in root's home.
fn make_reachable(path: &Path) {
    for above in path.ancestors().skip(1) {
        let _ = add_mode(above, 0o001);
    }
}

fn add_mode(path: &Path, bits: u32) -> io::Result<()> {
    let mode = path.metadata()?.mode();
    if mode & bits == bits {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode | bits))
}

/// Changes the owner of a tree, through no link and into no other mount's folders.
fn chown_tree(top: &Path, user: u32) -> io::Result<()> {
    let device = top.metadata()?.dev();
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let found = path.symlink_metadata()?;
        if found.is_dir() && found.dev() != device {
            continue;
        }
        // In an image's layers, each change copies the file.
        if found.uid() != user {
            lchown(&path, Some(user), Some(user))?;
        }
        if found.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

//! A mount view: a private mount namespace, for a spec that wants folders at paths of its choosing.
//!
//! The host may have no `/app` to mount over, so the view is a new root: a tree of empty
//! folders, with the workspace's and the readable ones mounted on it. A descriptor keeps its mount
//! namespace alive, and each command joins that. Landlock knows files by inode, so its rules hold.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_ulong};
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use anyhow::{Context as _, Result};
use rlcore::{SandboxSpec, ensure_input};

use super::mount_root::{MountRoot, beneath};
use super::namespaces::Namespaces;
use super::system_paths::{SYSTEM, is_own};
use super::vfork::{self, step};
use crate::sandbox::spec::USE_CONTAINERS;

const DEFAULT_WORKDIR: &str = "/workspace";
/// Mounted too, though Landlock opens little of them. Links to programs lead through the last.
const FURTHER: [&str; 3] = ["/proc", "/dev/null", "/etc/alternatives"];

/// Which paths are the workspace's, and which the host's.
pub(crate) struct Layout {
    pub(crate) workdir: PathBuf,
    folders: BTreeSet<PathBuf>,
    shared: BTreeSet<PathBuf>,
}

pub(crate) struct View {
    pub(crate) layout: Layout,
    pub(crate) namespace: OwnedFd,
    /// The host's folder under which the workspace's lie, each at its own path.
    store: PathBuf,
    pub(crate) mount_root: MountRoot,
}

impl Layout {
    /// `None` if the spec needs no view.
    pub(crate) fn new(spec: &SandboxSpec) -> Result<Option<Self>> {
        if spec.folders.is_empty() && spec.workdir.is_none() {
            return Ok(None);
        }
        let tidy = |path: &str| Path::new(path).components().collect::<PathBuf>();
        let workdir = tidy(spec.workdir.as_deref().unwrap_or(DEFAULT_WORKDIR));
        let folders = spec.folders.iter().map(|folder| tidy(folder)).chain([workdir.clone()]);
        let mut shared: BTreeSet<_> = SYSTEM.iter().chain(&FURTHER).map(PathBuf::from).collect();
        for path in spec.readable.iter().chain(&spec.writable).filter(|path| !is_own(path)) {
            let real =
                path.canonicalize().with_context(|| format!("cannot share {}", path.display()));
            let plain = path.is_absolute() && path.iter().all(|part| part != "..");
            shared.extend([real?].into_iter().chain(plain.then(|| path.clone())));
        }
        let layout = Self { workdir, folders: folders.collect(), shared };
        for folder in &layout.folders {
            let overlaps = |path: &&Path| path.starts_with(folder) || folder.starts_with(path);
            let taken = layout.shared.iter().map(PathBuf::as_path);
            let clash = taken.chain(["/dev", "/etc"].map(Path::new)).find(overlaps);
            ensure_input!(
                clash.is_none(),
                "the `landlock` sandbox cannot have {} in `folders` or as `workdir`, since it \
                 overlaps the host's {}. {USE_CONTAINERS}",
                folder.display(),
                clash.unwrap_or(folder).display()
            );
        }
        Ok(Some(layout))
    }

    /// The folders that are mounted, parents first. A command can neither move nor remove them, so
    /// those on the way to the working folder are among them.
    pub(crate) fn mounted(&self) -> BTreeSet<PathBuf> {
        let private = |path: &&Path| self.folders.iter().any(|folder| path.starts_with(folder));
        let way = self.workdir.ancestors().filter(private);
        highest(&self.folders).chain(way).map(Path::to_owned).collect()
    }

    /// Variables that suit the view, and that a spec or a command may set otherwise.
    pub(crate) fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        let temporary = self.folders.contains(Path::new("/tmp")).then_some(("TMPDIR", "/tmp"));
        // As root, `tar` would fail to give files their owners.
        temporary.into_iter().chain([("TAR_OPTIONS", "--no-same-owner")])
    }
}

impl View {
    /// Keeps the workspace's folders in `store`, and makes the mount root at `root`.
    pub(crate) fn new(
        layout: Layout,
        namespaces: &Namespaces,
        store: &Path,
        root: PathBuf,
    ) -> Result<Self> {
        let mut mount_root = MountRoot::new(root, &layout.workdir)?;
        for folder in &layout.folders {
            fs::create_dir_all(beneath(store, folder))?;
        }
        let mut mounts = Vec::new();
        let host = highest(&layout.shared).filter(|path| path.exists());
        let own = layout.mounted().into_iter().map(|path| (beneath(store, &path), path));
        for (source, path) in host.map(|path| (path.to_owned(), path.to_owned())).chain(own) {
            let target =
                if source.is_dir() { mount_root.folder(&path) } else { mount_root.file(&path, "") };
            mounts.push([c_string(&source)?, c_string(&target?)?]);
        }
        let namespace = mount(namespaces, &c_string(mount_root.root())?, &mounts)?;
        Ok(Self { layout, namespace, store: store.into(), mount_root })
    }

    /// Whether a command finds a file at this absolute path.
    pub(crate) fn has_file(&self, path: &Path) -> bool {
        let shared = self.layout.shared.iter().any(|shared| path.starts_with(shared));
        if shared { path.is_file() } else { beneath(&self.store, path).symlink_metadata().is_ok() }
    }
}

/// The paths that lie in no other.
fn highest(paths: &BTreeSet<PathBuf>) -> impl Iterator<Item = &Path> {
    let inside = |path: &Path| path.ancestors().skip(1).any(|above| paths.contains(above));
    paths.iter().map(PathBuf::as_path).filter(move |path| !inside(path))
}

fn c_string(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Makes a namespace whose root is `root`, with each source mounted on its target.
fn mount(namespaces: &Namespaces, root: &CStr, mounts: &[[CString; 2]]) -> Result<OwnedFd> {
    let mut namespace = None;
    // SAFETY: the body makes only system calls, on live strings. It opens a descriptor in our
    // table, which nothing else owns. It mounts nothing until its mounts are private.
    unsafe {
        let mount = |source: &CStr, target: &CStr, flags: c_ulong| {
            let flags = flags | libc::MS_REC;
            let none = ptr::null();
            step("mount", libc::mount(source.as_ptr(), target.as_ptr(), none, flags, none.cast()))
        };
        vfork::run(0, None, &mut || {
            namespaces.join()?;
            step("unshare", libc::unshare(libc::CLONE_NEWNS))?;
            let flags = libc::O_RDONLY | libc::O_CLOEXEC;
            let fd = step("open", libc::open(c"/proc/self/ns/mnt".as_ptr(), flags))?;
            namespace = Some(OwnedFd::from_raw_fd(fd as RawFd));
            mount(c"none", c"/", libc::MS_PRIVATE)?;
            mount(root, root, libc::MS_BIND)?;
            for [source, target] in mounts {
                mount(source, target, libc::MS_BIND)?;
            }
            step("chdir", libc::chdir(root.as_ptr()))?;
            let here = c".".as_ptr();
            step("pivot_root", libc::syscall(libc::SYS_pivot_root, here, here))?;
            step("umount", libc::umount2(here, libc::MNT_DETACH)).map(drop)
        })?;
    }
    namespace.context("no namespace was made")
}

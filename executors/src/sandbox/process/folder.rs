//! A workspace's folder. Its contents are untrusted once a command has run, so no link is followed.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::sandbox::spec::check_path;

pub(crate) const TMPDIR_ADVICE: &str = "Set TMPDIR to a writable folder on a disk with room";
const PREFIX: &str = "temper-";
/// The file beside `work` that is locked for as long as the workspace's process lives.
const LOCK: &str = "workspace.lock";

pub(crate) struct Folder {
    /// Holds `work`, and is out of the command's reach.
    outer: PathBuf,
    work: PathBuf,
    /// The path from `work` to where files are put and got.
    workdir: Vec<String>,
    /// Whether that path starts at the machine's root instead.
    in_place: bool,
    /// The user who gets what we make.
    owner: Option<u32>,
    _lock: File,
}

/// Removes the workspaces that this user's killed processes have left, and returns their number.
#[allow(unsafe_code)]
pub(crate) fn sweep(temporary: &Path) -> usize {
    // SAFETY: it takes no argument, and cannot fail.
    let user = unsafe { libc::geteuid() };
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == user)
    };
    let is_removed = |outer: &PathBuf| {
        open(&outer.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok() && remove(outer).is_ok())
    };
    let entries = fs::read_dir(temporary).into_iter().flatten().flatten();
    entries.filter(is_ours).map(|entry| entry.path()).filter(is_removed).count()
}

impl Folder {
    pub(crate) fn new(temporary: &Path) -> Result<Self> {
        let advice =
            || format!("cannot make a workspace in {}. {TMPDIR_ADVICE}", temporary.display());
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
        let outer = builder.tempdir_in(temporary).with_context(advice)?;
        let _lock = claim(outer.path()).with_context(advice)?;
        let outer = outer.keep();
        let work = outer.join("work");
        let folder = Self { outer, work, workdir: Vec::new(), in_place: false, owner: None, _lock };
        fs::create_dir(&folder.work).with_context(advice)?;
        Ok(folder)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.work
    }

    /// Makes `work` the store of a view with this working folder, and names a place for its root.
    pub(crate) fn serve_view(&mut self, workdir: &Path) -> PathBuf {
        self.workdir = workdir.iter().skip(1).map(|part| part.to_string_lossy().into()).collect();
        self.outer.join("root")
    }

    /// Puts and gets files in a folder of the machine's, given by its canonical path.
    pub(crate) fn serve_in_place(&mut self, workdir: &Path) {
        self.serve_view(workdir);
        self.in_place = true;
    }

    /// Makes the folder, and all that is put in it, that of `user` alone.
    pub(crate) fn give_to(&mut self, user: u32) -> io::Result<()> {
        self.owner = Some(user);
        self.unlock()?;
        chown(&self.work, self.owner, self.owner)?;
        fs::set_permissions(&self.outer, Permissions::from_mode(0o711))
    }

    /// Undoes a command's locking us out of the folder.
    pub(crate) fn unlock(&self) -> io::Result<()> {
        fs::set_permissions(&self.work, Permissions::from_mode(0o700))
    }

    pub(crate) fn write(&self, path: &str, contents: &[u8], mode: u32) -> Result<()> {
        let (folders, name) = split(path)?;
        let write = || {
            let parent = self.descend(&folders, true)?;
            // Whatever is there may be a link or a FIFO, so it is replaced and never opened.
            let _ = fs::remove_file(within(&parent, name));
            let mut options = OpenOptions::new();
            options.write(true).create_new(true).mode(mode);
            let mut file = options.open(within(&parent, name))?;
            self.owner.map_or(Ok(()), |user| fchown(&file, Some(user), Some(user)))?;
            file.write_all(contents)
        };
        write().map_err(|error| {
            let is_full = error.kind() == io::ErrorKind::StorageFull;
            let advice = if is_full { format!(". {TMPDIR_ADVICE}") } else { String::new() };
            anyhow::Error::new(error)
                .context(format!("cannot write `{path}` in the workspace{advice}"))
        })
    }

    pub(crate) fn read(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let (folders, name) = split(path)?;
        let found = self.descend(&folders, false).and_then(|parent| open(&within(&parent, name)));
        let absent = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP, libc::EACCES].map(Some);
        let file = match found {
            Err(error) if absent.contains(&error.raw_os_error()) => return Ok(None),
            found => found.with_context(|| format!("cannot read `{path}` in the workspace"))?,
        };
        if !file.metadata()?.is_file() {
            return Ok(None);
        }
        let mut contents = Vec::new();
        file.take(max_bytes).read_to_end(&mut contents)?;
        Ok(Some(contents))
    }

    /// Opens one folder at a time, so that no link is followed even while a command runs.
    fn descend(&self, folders: &[&str], create: bool) -> io::Result<File> {
        let mut way = self.workdir.iter().map(String::as_str).chain(folders.iter().copied());
        let start = if self.in_place { Path::new("/") } else { &self.work };
        way.try_fold(open(start)?, |parent, name| {
            let path = within(&parent, name);
            // If it could not be made and is not there, opening it fails.
            if create && fs::create_dir(&path).is_ok() && self.owner.is_some() {
                lchown(&path, self.owner, self.owner)?;
            }
            open(&path)
        })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.outer) {
            tracing::warn!("cannot remove the workspace {}: {error}", self.outer.display());
        }
    }
}

/// The file gets its name only once it is locked, so that no sweep takes it for a dead one.
fn claim(outer: &Path) -> io::Result<File> {
    let lock = tempfile::NamedTempFile::new_in(outer)?;
    // Where there are no locks, no sweep gets one either.
    let _ = lock.as_file().try_lock();
    Ok(lock.persist(outer.join(LOCK))?)
}

/// `remove_dir_all` recurses, and stops at a folder made without permissions. This moves each
/// subfolder up into `outer`, so that depth costs neither stack nor path length. It cannot enter a
/// mount either, since that cannot be moved.
fn remove(outer: &Path) -> io::Result<()> {
    let _ = fs::remove_dir(outer.join("work"));
    let mut pending = vec![outer.to_owned()];
    let mut free = (1_u64..).map(|number| outer.join(number.to_string()));
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let beside = free.find(|path| !path.exists()).unwrap_or_default();
                fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
                fs::rename(entry.path(), &beside)?;
                pending.push(beside);
            } else if entry.path() != outer.join(LOCK) {
                fs::remove_file(entry.path())?;
            }
        }
        if folder != outer {
            fs::remove_dir(folder)?;
        }
    }
    fs::remove_file(outer.join(LOCK))?;
    fs::remove_dir(outer)
}

fn split(path: &str) -> Result<(Vec<&str>, &str)> {
    check_path(path)?;
    let mut parts: Vec<_> = path.split('/').collect();
    let name = parts.pop().unwrap_or_default();
    Ok((parts, name))
}

/// Opens for reading, without following a link or waiting on a FIFO.
fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn within(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

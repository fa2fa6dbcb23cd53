//! Keeping the cache within its limit, by removing what was used longest ago.
//!
//! Each process that uses the cache holds a shared lock, and trimming takes the exclusive one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::location;
use crate::bad_input;

/// Each entry of these folders is made again when it is needed. The others are not ours to remove:
/// task files may point into `tasks`, and `toolchains` is installed.
const RENEWABLE: [&str; 5] = ["executors", "installs", "mine/clones", "mine/recipes", "proofs"];
/// The start of the name of a GPU compiler's output, which is in the cache's own folder.
const KERNELS: &str = "kernels-";
/// The starts of names that only a killed process leaves there.
const LEFTOVERS: [&str; 2] = ["deps-", TRASH];
const TRASH: &str = ".trash-";
const LOCK: &str = ".lock";
const LIMIT_VARIABLE: &str = "TEMPER_CACHE_GIB";
const DEFAULT_GIB: f64 = 20.0;
/// Measuring takes a pass over every file, so a start does it this seldom.
const INTERVAL: Duration = Duration::from_hours(24);

/// What [`trim`] has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trimmed {
    /// The bytes that it removed.
    pub freed: u64,
    /// Those that it could have removed, and did not.
    pub kept: u64,
}

struct Entry {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

/// The size to which the cache is trimmed.
pub fn limit_bytes() -> Result<u64> {
    let stated = std::env::var(LIMIT_VARIABLE).unwrap_or(DEFAULT_GIB.to_string());
    let gib = stated.trim().parse().ok().filter(|gib: &f64| *gib >= 0.0).ok_or_else(|| {
        bad_input!("{LIMIT_VARIABLE} is `{stated}`, but must be a number such as {DEFAULT_GIB}")
    })?;
    Ok((gib * f64::from(1 << 30)) as u64)
}

/// Trims the cache to `limit` bytes. `None` if a process is using it.
pub fn trim(limit: u64) -> Result<Option<Trimmed>> {
    let lock = open_lock().with_context(|| format!("cannot write {}", location().display()))?;
    lock.try_lock().is_ok().then(|| trim_locked(&lock, limit)).transpose()
}

/// Trims the cache if that is due, and returns the shared lock.
pub(super) fn lease() -> io::Result<File> {
    let lock = open_lock()?;
    let is_due = lock.metadata()?.modified()?.elapsed().is_ok_and(|age| age > INTERVAL);
    if is_due && lock.try_lock().is_ok() {
        if let Err(error) = limit_bytes().and_then(|limit| trim_locked(&lock, limit)) {
            tracing::warn!("the cache is not trimmed: {error:#}");
        }
        lock.unlock()?;
    }
    lock.lock_shared()?;
    Ok(lock)
}

/// Its time is that of the last trim.
fn open_lock() -> io::Result<File> {
    let home = location();
    fs::create_dir_all(&home)?;
    File::options().read(true).write(true).create(true).truncate(false).open(home.join(LOCK))
}

fn trim_locked(lock: &File, limit: u64) -> Result<Trimmed> {
    let home = location();
    let named = |start: &'static str| {
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_owned();
        children(&home).filter(move |path| name(path).to_string_lossy().starts_with(start))
    };
    let mut trimmed = Trimmed::default();
    for leftover in Vec::from_iter(LEFTOVERS.into_iter().flat_map(named).map(Entry::measure)) {
        trimmed.freed += leftover.remove(&home)?;
    }
    let paths = RENEWABLE.iter().flat_map(|folder| children(&home.join(folder)));
    let mut entries = Vec::from_iter(paths.chain(named(KERNELS)).map(Entry::measure));
    entries.sort_by_key(|entry| entry.used);
    trimmed.kept = entries.iter().map(|entry| entry.bytes).sum();
    for entry in entries {
        if trimmed.kept > limit {
            trimmed.kept -= entry.bytes;
            trimmed.freed += entry.remove(&home)?;
        }
    }
    lock.set_modified(SystemTime::now())?;
    Ok(trimmed)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn walk(path: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(path).follow_root_links(false).into_iter().flatten()
}

impl Entry {
    fn measure(path: PathBuf) -> Self {
        let mut entry = Self { path, bytes: 0, used: SystemTime::UNIX_EPOCH };
        let files = walk(&entry.path).filter_map(|file| file.metadata().ok());
        for file in Vec::from_iter(files.filter(fs::Metadata::is_file)) {
            entry.bytes += file.len();
            entry.used = file.modified().map_or(entry.used, |time| time.max(entry.used));
        }
        entry
    }

    /// It is moved away first, so that half of it is never taken for the whole. Returns its size.
    fn remove(self, home: &Path) -> Result<u64> {
        let remove = || {
            let trash = tempfile::Builder::new().prefix(TRASH).tempdir_in(home)?;
            fs::rename(&self.path, trash.path().join("entry"))?;
            // Go makes its modules' folders read-only.
            #[cfg(unix)]
            for folder in walk(trash.path()).filter(|entry| entry.file_type().is_dir()) {
                use std::os::unix::fs::PermissionsExt;
                fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700))?;
            }
            trash.close()
        };
        remove().with_context(|| format!("cannot remove {}", self.path.display()))?;
        Ok(self.bytes)
    }
}

//! The run folder. Writes are atomic, so a crash leaves no partial file or checkpoint.

pub(crate) mod ahead;
pub(crate) mod baseline;
pub(crate) mod best;
pub(crate) mod checkpoint;
mod checksums;
pub(crate) mod logs;
pub(crate) mod provenance;
pub(crate) mod resume;
pub(crate) mod scalars;
pub(crate) mod tensorboard;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::run::CONFIG;
use rlcore::{Adapter, Config, bad_input};
use walkdir::WalkDir;

use crate::Policy;

/// A copy of `model.adapter`, which is the reference policy for as long as the run lives.
const INITIAL_ADAPTER: &str = "initial_adapter";
const LOCK: &str = ".lock";
/// Holds what is being written or removed.
const STAGING: &str = ".staging";

/// A run folder that no other process can write while this lives.
pub(crate) struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Creates the first `runs/run-N` that no other process has.
    pub fn claim() -> Result<PathBuf> {
        let mut number = 1;
        loop {
            let path = Path::new("runs").join(format!("run-{number}"));
            match fs::create_dir_all("runs").and_then(|()| fs::create_dir(&path)) {
                Ok(()) => return Ok(path),
                Err(_) if path.exists() => number += 1,
                Err(error) => {
                    return Err(bad_input!(
                        "cannot create {}: {error}. Name a folder with --out",
                        path.display()
                    ));
                }
            }
        }
    }

    /// Creates the folder if need be, and locks it.
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join(LOCK)));
        let lock =
            lock.map_err(|error| bad_input!("cannot write to {}: {error}", path.display()))?;
        let name = path.display();
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(bad_input!("another process is writing to {name}"));
            }
            Err(TryLockError::Error(error)) => {
                tracing::warn!("{name} cannot be locked against a second writer: {error}");
            }
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stores the config. If that starts from an adapter, the run keeps a copy and names it instead.
    pub fn begin(&self, config: &mut Config, policy: &dyn Policy) -> Result<()> {
        let store = |config: &Config| {
            self.publish(&self.path.join(CONFIG), |staged| {
                Ok(fs::write(staged, config.to_toml()?)?)
            })
        };
        // The config first, since a folder without one is no run.
        store(config)?;
        let kept = self.path.join(INITIAL_ADAPTER);
        if config.model.adapter.is_some() && !kept.is_dir() {
            self.publish(&kept, |staged| policy.adapter()?.write(staged))?;
            config.model.adapter = Some(std::path::absolute(kept)?);
            store(config)?;
        }
        Ok(())
    }

    /// Replaces `adapter/`. A run's adapter config never changes, so each file may go by itself.
    pub fn set_adapter(&self, adapter: &Adapter) -> Result<()> {
        let folder = self.path.join("adapter");
        if !folder.is_dir() {
            return self.publish(&folder, |staged| adapter.write(staged));
        }
        let attempt = || {
            let staged = self.staged()?;
            adapter.write(&staged)?;
            sync(&staged)?;
            for file in fs::read_dir(&staged)? {
                let file = file?;
                fs::rename(file.path(), folder.join(file.file_name()))?;
            }
            Ok(fs::remove_dir_all(self.path.join(STAGING))?)
        };
        self.cleaning_up(attempt).with_context(|| format!("cannot write {}", folder.display()))
    }

    /// Atomically creates a file or folder: `write` makes it in the staging folder, and it is
    /// renamed.
    pub fn publish(&self, path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let attempt = || {
            let staged = self.staged()?;
            let parent = path.parent().unwrap_or(&self.path);
            write(&staged)?;
            sync(&staged)?;
            fs::create_dir_all(parent)?;
            fs::rename(staged, path)?;
            sync_entry(parent)?;
            anyhow::Ok(fs::remove_dir(self.path.join(STAGING))?)
        };
        self.cleaning_up(attempt).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Atomically removes a folder: it is renamed first, and then deleted.
    pub fn remove(&self, path: &Path) -> Result<()> {
        fs::rename(path, self.staged()?)
            .and_then(|()| fs::remove_dir_all(self.path.join(STAGING)))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    /// What a failed attempt has staged must not go on filling the disk.
    fn cleaning_up(&self, attempt: impl FnOnce() -> Result<()>) -> Result<()> {
        attempt().inspect_err(|_| drop(fs::remove_dir_all(self.path.join(STAGING))))
    }

    /// A free name in an empty staging folder.
    fn staged(&self) -> Result<PathBuf> {
        let staging = self.path.join(STAGING);
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        fs::create_dir(&staging)?;
        Ok(staging.join("entry"))
    }
}

/// Calls fsync on a file, or on a folder and all that it holds.
fn sync(path: &Path) -> Result<()> {
    WalkDir::new(path).contents_first(true).into_iter().try_for_each(|one| sync_entry(one?.path()))
}

fn sync_entry(path: &Path) -> Result<()> {
    // Windows cannot open a folder, and flushes only what is open for writing.
    if cfg!(unix) || path.is_file() {
        OpenOptions::new().read(true).write(path.is_file()).open(path)?.sync_all()?;
    }
    Ok(())
}

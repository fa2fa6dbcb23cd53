//! The run folder. Whatever stands under its final name there is whole.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::config::Sources;
use rlcore::{Adapter, Config, Json, bad_input, ensure_input, registry};

use crate::Policy;

/// The version of checkpoints, and of the rows of every log.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// The source of a `train.decay_steps` that was worked out, which a resume leaves as it was.
pub const SPANNED: &str = "the span of train.steps";

pub(crate) const CONFIG: &str = "config.toml";
/// A copy of `model.adapter`, which is the reference policy for as long as the run lives.
pub(crate) const INITIAL_ADAPTER: &str = "initial_adapter";
const LOCK: &str = ".lock";
/// Holds what is being written or removed.
const STAGING: &str = ".staging";

/// Keys that a resume may change, because they leave every step's result alone, or in the case of
/// sizes, precision, learners and samplers change only its rounding, and where a spent token budget cuts. The model's
/// name is among them since the checkpoint holds a hash of it. Plugins list their own.
const OPERATIONAL: [&str; 21] = [
    "train.steps",
    "train.micro_batch_tokens",
    "train.save_every",
    "train.keep_checkpoints",
    "train.log_mib",
    "train.tensorboard",
    "train.concurrency",
    "train.max_fault_rate",
    "train.allow_shared_process",
    "shell_tasks.",
    "learners.",
    "sampler.",
    "eval.",
    "sandbox.landlock.",
    "sandbox.container.landlock.",
    "memory.",
    "device",
    "model.precision",
    "model.name",
    "model.revision",
    "oai.",
];

/// A run folder that no other process can write while this lives.
pub(crate) struct RunFolder {
    path: PathBuf,
    _lock: File,
}

/// Refuses a folder in which a run of `config` could neither start nor go on. It touches nothing.
pub fn check_folder(folder: &Path, config: &Config) -> Result<()> {
    RunFolder::admit(folder, true, &mut config.clone()).map(drop)
}

impl RunFolder {
    /// Refuses a folder that this run may not use, and touches nothing. A run that is resumed gets
    /// its own copy of the initial adapter, wherever the original has gone. Returns whether it is one.
    pub fn admit(path: &Path, resume: bool, config: &mut Config) -> Result<bool> {
        let name = path.display();
        if resume && path.join(CONFIG).is_file() {
            let mut stored = Sources::file(&path.join(CONFIG))?.resolve()?;
            if path.join(INITIAL_ADAPTER).is_dir() {
                stored.model.adapter = Some(std::path::absolute(path.join(INITIAL_ADAPTER))?);
                config.model.adapter = None;
            }
            config.model.adapter = config.model.adapter.take().or(stored.model.adapter.clone());
            keep_defaults(&stored, config);
            return refuse_changes(path, &stored, config).map(|()| true);
        }
        ensure_input!(!path.is_file(), "{name} is a file. Name a folder with --out");
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        ensure_input!(
            entries.all(|entry| entry.file_name() == LOCK || entry.file_name() == STAGING),
            "{name} {}. Choose another folder with --out",
            match path.join(CONFIG).is_file() {
                true => "already holds a run, which --resume continues",
                false => "is not empty, and holds no run",
            }
        );
        Ok(false)
    }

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
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(bad_input!("another process is writing to {}", path.display()))
            }
            Err(TryLockError::Error(error)) => {
                tracing::warn!(
                    "{} cannot be locked against a second writer: {error}",
                    path.display()
                );
                Ok(Self { path: path.into(), _lock: lock })
            }
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
        }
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
        self.tidily(attempt).with_context(|| format!("cannot write {}", folder.display()))
    }

    /// Has `write` make a file or folder out of sight, and then gives it its name.
    pub fn publish(&self, path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let attempt = || {
            let (staged, parent) = (self.staged()?, path.parent().unwrap_or(&self.path));
            write(&staged)?;
            sync(&staged)?;
            fs::create_dir_all(parent)?;
            fs::rename(staged, path)?;
            sync_entry(parent)?;
            anyhow::Ok(fs::remove_dir(self.path.join(STAGING))?)
        };
        self.tidily(attempt).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Takes a folder's name away first, and then its contents.
    pub fn remove(&self, path: &Path) -> Result<()> {
        fs::rename(path, self.staged()?)
            .and_then(|()| fs::remove_dir_all(self.path.join(STAGING)))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    /// What a failed attempt has staged must not go on filling the disk.
    fn tidily(&self, attempt: impl FnOnce() -> Result<()>) -> Result<()> {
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

/// Gives a resume the `stored` value of each default that depends on the model, the machine or the
/// number of steps.
pub(crate) fn keep_defaults(stored: &Config, config: &mut Config) {
    if config.is_default("sampling.max_new_tokens") {
        config.sampling.max_new_tokens = stored.sampling.max_new_tokens;
    }
    // It may have been chosen by measuring the sampler.
    if config.is_default("algorithm.importance.mode") && config.train.staleness == 0 {
        config.algorithm.importance.mode = stored.algorithm.importance.mode;
    }
    // A run that has no such key began on tasks that might now be set aside.
    if stored.is_default("shell_tasks.strict") && config.is_default("shell_tasks.strict") {
        config.shell_tasks.strict = false;
    }
    if config.source("train.decay_steps") == SPANNED {
        config.train.decay_steps = stored.train.decay_steps;
    }
}

/// Refuses what is `stored` at `path` if it states a version other than [`FORMAT_VERSION`].
pub(crate) fn check_version(path: &Path, stored: &Json) -> Result<()> {
    ensure_input!(
        stored["version"].as_u64().is_none_or(|version| version == u64::from(FORMAT_VERSION)),
        "{} has format version {}, and this release reads version {FORMAT_VERSION}. Upgrade Temper",
        path.display(),
        stored["version"]
    );
    Ok(())
}

/// Whether a resume may change this key.
pub(crate) fn is_operational(key: &str) -> bool {
    OPERATIONAL.iter().any(|free| key == *free || free.ends_with('.') && key.starts_with(free))
        || registry::is_operational(key)
}

fn refuse_changes(path: &Path, stored: &Config, config: &Config) -> Result<()> {
    let (before, now) = (stored.values()?, config.values()?);
    let show = |value: Option<&Json>| value.map_or("unset".into(), Json::to_string);
    let keys: BTreeSet<_> = before.keys().chain(now.keys()).collect();
    let changes: String = keys
        .into_iter()
        .filter(|key| before.get(*key) != now.get(*key) && !is_operational(key))
        .map(|key| format!("\n  {key}: {} -> {}", show(before.get(key)), show(now.get(key))))
        .collect();
    ensure_input!(
        changes.is_empty(),
        "a resume cannot change settings that decide the result:{changes}\nLeave them as they \
         were, or start a new run from these weights with --from {}",
        path.display()
    );
    Ok(())
}

/// Puts a file, or a folder with all that it holds, on disk.
fn sync(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            sync(&entry?.path())?;
        }
    }
    sync_entry(path)
}

fn sync_entry(path: &Path) -> Result<()> {
    // Windows cannot open a folder, and flushes only what is open for writing.
    if cfg!(unix) || path.is_file() {
        OpenOptions::new().read(true).write(path.is_file()).open(path)?.sync_all()?;
    }
    Ok(())
}

//! Whether a run may start or resume in a folder, and which settings a resume keeps.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rlcore::config::{Sources, is_operational};
use rlcore::run::CONFIG;
use rlcore::{Config, Json, ensure_input};

use super::{INITIAL_ADAPTER, LOCK, STAGING};

/// The source of a `train.decay_steps` that was derived, which a resume leaves as it was.
pub const DERIVED_DECAY: &str = "the span of train.steps";

/// Refuses a folder in which a run of `config` could neither start nor resume. It touches nothing.
pub fn check_folder(folder: &Path, config: &Config) -> Result<()> {
    admit(folder, true, &mut config.clone()).map(drop)
}

/// Refuses a folder that this run may not use, and touches nothing. A run that is resumed gets its
/// own copy of the initial adapter, wherever the original has gone. Returns whether it is one.
pub(crate) fn admit(path: &Path, resume: bool, config: &mut Config) -> Result<bool> {
    let name = path.display();
    if path.join(CONFIG).is_file() {
        ensure_input!(
            resume,
            "{name} already holds a run, which --resume continues. Choose another folder with --out"
        );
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
        "{name} is not empty, and holds no run. Choose another folder with --out"
    );
    Ok(false)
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
    if config.is_default("model.teacher") && !config.names_teacher_server() {
        config.model.teacher.clone_from(&stored.model.teacher);
    }
    // A run that has no such key began on tasks that might now be set aside.
    if stored.is_default("shell_tasks.strict") && config.is_default("shell_tasks.strict") {
        config.shell_tasks.strict = false;
    }
    if config.source("train.decay_steps") == DERIVED_DECAY {
        config.train.decay_steps = stored.train.decay_steps;
    }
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

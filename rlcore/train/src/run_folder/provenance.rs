//! `run.json`: which code, model and data a run had.

use std::fs;

use anyhow::Result;
use rlcore::config::is_operational;
use rlcore::run::{PROVENANCE, VERSION, check_version};
use rlcore::{Config, Json, Task, text};
use serde_json::json;

use super::{INITIAL_ADAPTER, RunFolder, checksums};
use crate::Policy;

/// A hash of tasks as they were read, whatever their file's format.
#[derive(Default)]
pub(crate) struct TaskHash(blake3::Hasher);

impl TaskHash {
    pub fn add(&mut self, tasks: &[Task]) -> Result<()> {
        tasks.iter().try_for_each(|task| Ok(serde_json::to_writer(&mut self.0, task)?))
    }

    /// `None` if there were no tasks.
    pub fn finish(self) -> Option<String> {
        (self.0.count() > 0).then(|| self.0.finalize().to_string())
    }
}

pub(crate) fn short_hash(value: &Json) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

/// Notes the hashes, and the code that takes the steps after `done` if it is not that of the last.
pub(crate) fn record(
    folder: &RunFolder,
    done: u64,
    commit: Option<String>,
    policy: &dyn Policy,
    config: &Config,
    data: [(&str, Option<String>); 3],
) -> Result<()> {
    let path = folder.path().join(PROVENANCE);
    let stored = text::read_json::<Json>(&path).unwrap_or_default();
    check_version(&path, &stored)?;
    // The program's own hash also covers plugins, and changes that were never committed.
    let program = std::env::current_exe().ok().and_then(|path| checksums::hash(&path).ok());
    let mut code = stored["code"].as_array().cloned().unwrap_or_default();
    code.retain(|earlier| earlier["from_step"].as_u64().is_some_and(|step| step <= done));
    if code.last().is_none_or(|last| last["program"] != json!(program)) {
        let temper = env!("CARGO_PKG_VERSION");
        code.push(
            json!({ "from_step": done + 1, "temper": temper, "commit": commit, "program": program }),
        );
    }
    let mut hashes = json!({ "model": policy.fingerprint() });
    let model = policy.hashes().into_iter().map(|(name, hash)| (name, Some(hash)));
    model.chain(data).for_each(|(name, hash)| hashes[name] = hash.into());
    let initial = folder.path().join(INITIAL_ADAPTER).join("adapter_model.safetensors");
    hashes[INITIAL_ADAPTER] = checksums::hash(&initial).ok().into();
    // Runs that share this differ only in their seeds, their data, and what a resume may change.
    let mut settings = config.values()?;
    settings.retain(|key, _| !["seed", "model.adapter"].contains(&&**key) && !is_operational(key));
    hashes["settings"] = short_hash(&json!(settings)).into();
    let record = json!({ "version": VERSION, "code": code, "hashes": hashes });
    folder.publish(&path, |staged| Ok(fs::write(staged, format!("{record:#}\n"))?))
}

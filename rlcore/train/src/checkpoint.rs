//! All that a run needs to go on, bit for bit, in a new process.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rlcore::{Adapter, Config, Json, ensure_input, text};
use serde::{Deserialize, Serialize};

use crate::folder::{CONFIG, FORMAT_VERSION, RunFolder};
use crate::{Policy, logs};

const STATE: &str = "state.json";

/// The states of the plugins, between two steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plugins {
    pub tasks: Json,
    pub algorithm: Json,
}

/// The contents of `state.json`. No random state is in it, since every seed comes from the step.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    version: u32,
    pub step: u64,
    /// The [`Policy::fingerprint`].
    model: String,
    pub plugins: Plugins,
}

/// Writes the checkpoint of `step`, unless it is there, and makes its adapter the run's.
pub(crate) fn save(
    folder: &RunFolder,
    step: u64,
    plugins: &Plugins,
    policy: &dyn Policy,
    config: &Config,
) -> Result<()> {
    let path = folder.path().join("checkpoints").join(format!("step-{step:06}"));
    if path.is_dir() {
        return Ok(());
    }
    logs::sync(folder)?;
    let (model, plugins) = (policy.fingerprint(), plugins.clone());
    let state = State { version: FORMAT_VERSION, step, model, plugins };
    folder.publish(&path, |staged| {
        policy.adapter()?.write(&staged.join("adapter"))?;
        policy.save(staged)?;
        fs::write(staged.join(CONFIG), config.to_toml()?)?;
        Ok(fs::write(staged.join(STATE), serde_json::to_string_pretty(&state)?)?)
    })?;
    folder.set_adapter(&policy.adapter()?)
}

/// Returns the policy to the newest checkpoint, if there is one, and gives the rest of its state.
pub(crate) fn restore(folder: &RunFolder, policy: &mut dyn Policy) -> Result<Option<State>> {
    let Some(path) = list(folder)?.pop() else {
        // A checkpoint is written before its adapter, so this one has been removed since.
        ensure_input!(
            !folder.path().join("adapter").exists(),
            "{0} has an adapter but no checkpoint, and a resume would overwrite it. Start a new run with --from {0}",
            folder.path().display()
        );
        return Ok(None);
    };
    let advice =
        || format!("cannot resume from {}; remove it to use the one before", path.display());
    let stated: Json = text::read_json(&path.join(STATE)).with_context(advice)?;
    ensure_input!(
        stated["version"] == FORMAT_VERSION,
        "{} has format version {}, and this release reads version {FORMAT_VERSION}. Upgrade Temper",
        path.display(),
        stated["version"]
    );
    let state: State = text::read_json(&path.join(STATE)).with_context(advice)?;
    ensure_input!(
        state.model == policy.fingerprint(),
        "the model's weights, tokenizer or chat template are not those that {} was trained with. \
         Name the same model, or start a new run with --from",
        path.display()
    );
    let restored =
        Adapter::read(&path.join("adapter")).and_then(|adapter| policy.restore(&adapter, &path));
    restored.with_context(advice)?;
    Ok(Some(state))
}

/// Removes all but the newest `keep` checkpoints.
pub(crate) fn prune(folder: &RunFolder, keep: usize) -> Result<()> {
    list(folder)?.iter().rev().skip(keep).try_for_each(|path| folder.remove(path))
}

/// The checkpoints, oldest first.
fn list(folder: &RunFolder) -> Result<Vec<PathBuf>> {
    let parent = folder.path().join("checkpoints");
    let mut found = BTreeMap::new();
    for entry in parent.is_dir().then(|| fs::read_dir(&parent)).transpose()?.into_iter().flatten() {
        let entry = entry?;
        let step = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix("step-")?.parse::<u64>().ok());
        found.extend(step.map(|step| (step, entry.path())));
    }
    Ok(found.into_values().collect())
}

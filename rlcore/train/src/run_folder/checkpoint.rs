//! All that a run needs to resume, bit for bit, in a new process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use rlcore::run::{CONFIG, VERSION, check_version};
use rlcore::{Adapter, BadInput, Config, Json, bad_input, ensure_input, text};
use serde::{Deserialize, Serialize};

use super::ahead::{self, DrawnStep};
use super::{RunFolder, checksums, logs};
use crate::Policy;

const STATE: &str = "state.json";

/// A checkpoint whose files are as they were written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its folder, which holds `adapter` and `config.toml`.
    pub path: PathBuf,
    /// Steps finished.
    pub step: u64,
    /// The [`Policy::fingerprint`] of its model.
    pub model: String,
}

/// The states of the plugins, between two steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PluginStates {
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
    pub plugins: PluginStates,
    /// From a folder of its own.
    #[serde(skip)]
    pub ahead: Vec<DrawnStep>,
}

impl Checkpoint {
    /// The checkpoint that `path` is, or the newest undamaged one of the run that it is. `None` if
    /// it is neither, or the run has no checkpoints.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let is_checkpoint = [STATE, checksums::FILE].iter().any(|file| path.join(file).exists());
        let candidates = if is_checkpoint {
            vec![path.to_owned()]
        } else {
            list(path)?.into_values().rev().collect()
        };
        let mut damage = None;
        for path in candidates {
            if let Some(damage) = damage.take() {
                tracing::warn!("{damage}; trying the one before");
            }
            match read(&path)? {
                Ok(State { step, model, .. }) => return Ok(Some(Self { path, step, model })),
                Err(error) => damage = Some(format!("{} is damaged: {error:#}", path.display())),
            }
        }
        damage.map_or(Ok(None), |damage| Err(bad_input!("{damage}")))
    }
}

/// Writes the checkpoint of `step`, unless it is there, and makes its adapter the run's.
pub(crate) fn save(
    folder: &RunFolder,
    step: u64,
    plugins: &PluginStates,
    ahead: &[DrawnStep],
    policy: &dyn Policy,
    config: &Config,
) -> Result<()> {
    let path = folder.path().join("checkpoints").join(format!("step-{step:06}"));
    if path.is_dir() {
        return Ok(());
    }
    logs::sync(folder)?;
    folder.publish(&path, |staged| write(staged, step, plugins, ahead, policy, config))?;
    folder.set_adapter(&policy.adapter()?)
}

/// Fills a new folder.
pub(crate) fn write(
    path: &Path,
    step: u64,
    plugins: &PluginStates,
    ahead: &[DrawnStep],
    policy: &dyn Policy,
    config: &Config,
) -> Result<()> {
    let model = policy.fingerprint();
    let state =
        State { version: VERSION, step, model, plugins: plugins.clone(), ahead: Vec::new() };
    policy.adapter()?.write(&path.join("adapter"))?;
    ahead::write(path, ahead)?;
    policy.save(path)?;
    fs::write(path.join(CONFIG), config.to_toml()?)?;
    fs::write(path.join(STATE), serde_json::to_string_pretty(&state)?)?;
    checksums::write(path)
}

/// Returns the policy to the newest undamaged checkpoint, if the run has any checkpoint, and gives
/// the rest of its state. Newer ones are then set aside.
pub(crate) fn restore(folder: &RunFolder, policy: &mut dyn Policy) -> Result<Option<State>> {
    let run = folder.path().display();
    let mut damaged = Vec::<(u64, PathBuf, String)>::new();
    for (step, path) in list(folder.path())?.into_iter().rev() {
        match load(&path, policy)? {
            Ok(state) => {
                for (step, path, damage) in damaged {
                    let aside = path.with_file_name(format!("damaged-{step:06}"));
                    if aside.exists() {
                        folder.remove(&aside)?;
                    }
                    fs::rename(&path, &aside).with_context(|| damage.clone())?;
                    tracing::warn!("{damage}. It has been moved to {}", aside.display());
                }
                return Ok(Some(state));
            }
            Err(error) => {
                let damage = format!("{} is damaged: {error:#}", path.display());
                damaged.push((step, path, damage));
            }
        }
    }
    let damage: String = damaged.iter().map(|(.., damage)| format!("\n  {damage}")).collect();
    ensure_input!(
        damage.is_empty(),
        "no checkpoint can be resumed:{damage}\nRestore one from a copy, or start a new run from the adapter with --from {run}"
    );
    // A checkpoint is written before its adapter, so this one has been removed since.
    ensure_input!(
        !folder.path().join("adapter").exists(),
        "{run} has an adapter but no checkpoint, and a resume would overwrite it. Start a new run with --from {run}"
    );
    Ok(None)
}

/// Removes all but the newest `keep` checkpoints.
pub(crate) fn prune(folder: &RunFolder, keep: usize) -> Result<()> {
    list(folder.path())?.values().rev().skip(keep).try_for_each(|path| folder.remove(path))
}

/// What a failure after `done` steps has cost.
pub(crate) fn describe_loss(folder: &RunFolder, done: u64, error: &anyhow::Error) -> String {
    let run = folder.path().display();
    let kept = match list(folder.path()).unwrap_or_default().into_keys().next_back() {
        Some(step) if step == done => "a checkpoint of that step".into(),
        Some(step) => format!("a checkpoint of step {step}, so {} lost", steps(step, done)),
        None => "no checkpoint".into(),
    };
    let mut kinds =
        error.chain().filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    let is_full =
        kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded));
    let mut message = format!("the run failed after step {done}, and {run} keeps {kept}");
    if is_full {
        message +=
            &format!(". The disk is full: free some space, and continue with --out {run} --resume");
    }
    message
}

/// The steps after `kept` up to `last`, as the start of a sentence.
pub(crate) fn steps(kept: u64, last: u64) -> String {
    match kept + 1 {
        first if first == last => format!("step {last} is"),
        first => format!("steps {first} to {last} are"),
    }
}

/// The inner error is damage. The outer one is no reason to fall back on an older checkpoint.
fn load(path: &Path, policy: &mut dyn Policy) -> Result<Result<State>> {
    let state = match read(path)? {
        Ok(state) => state,
        damaged => return Ok(damaged),
    };
    ensure_input!(
        state.model == policy.fingerprint(),
        "the model's weights, tokenizer or chat template are not those that {} was trained with. \
         Name the same model, or start a new run with --from",
        path.display()
    );
    match Adapter::read(&path.join("adapter")).and_then(|adapter| policy.restore(&adapter, path)) {
        Err(error) if !error.is::<BadInput>() => {
            Err(error.context(format!("cannot resume from {}", path.display())))
        }
        restored => {
            Ok(restored.and_then(|()| ahead::read(path)).map(|ahead| State { ahead, ..state }))
        }
    }
}

/// Its errors are those of [`load`].
fn read(path: &Path) -> Result<Result<State>> {
    checksums::check_version(path)?;
    let stated =
        match checksums::verify(path).and_then(|()| text::read_json::<Json>(&path.join(STATE))) {
            Ok(stated) => stated,
            Err(damage) => return Ok(Err(damage)),
        };
    check_version(path, &stated)?;
    Ok(State::deserialize(stated).context(STATE))
}

/// A run's checkpoints by step.
fn list(run: &Path) -> Result<BTreeMap<u64, PathBuf>> {
    let parent = run.join("checkpoints");
    let mut found = BTreeMap::new();
    for entry in parent.is_dir().then(|| fs::read_dir(&parent)).transpose()?.into_iter().flatten() {
        let entry = entry?;
        let step = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix("step-")?.parse::<u64>().ok());
        found.extend(step.map(|step| (step, entry.path())));
    }
    Ok(found)
}

//! The settings that an adapter, a checkpoint or a run brings with it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::Adapter;
use rlcore::config::Sources;
use rlcore::run::CONFIG;

use crate::defaults::subject;
use crate::origin::Origin;

/// The settings of a run that its adapter is used with.
const WITH_ADAPTER: [&str; 8] = [
    "model.name",
    "model.revision",
    "model.quant",
    "model.chat_template_kwargs",
    "prompt",
    "limits",
    "executors.use",
    "sampling.stop",
];

/// Adds the defaults for using an adapter: its model, and if a run made it, that run's prompt and
/// the limits of its programs.
pub(crate) fn with_adapter(sources: Sources, adapter: &Path) -> Result<Sources> {
    let sources = suggest_model(sources, adapter)?;
    match stored_config(adapter) {
        Some(stored) => sources.inherit(&stored, &WITH_ADAPTER),
        None => Ok(sources),
    }
}

/// Takes the `stored` settings of the run that a new one starts from. On other tasks, it keeps neither
/// the token limit nor the evaluation of a run on the bundled ones.
pub(crate) fn start_from(
    sources: Sources,
    stored: &Path,
    has_other_tasks: bool,
) -> Result<Sources> {
    let mut sources = sources.default_from(stored)?;
    let is_bundled = |path: &str| path.to_lowercase().starts_with("bundled:");
    let earlier = Sources::file(stored)?.resolve().ok().filter(|_| has_other_tasks);
    let Some(earlier) = earlier.filter(|run| subject(run).1.is_some_and(is_bundled)) else {
        return Ok(sources);
    };
    sources = sources.unset("sampling.max_new_tokens");
    if is_bundled(&earlier.eval.tasks) {
        sources = sources.unset("eval.tasks");
    }
    Ok(sources)
}

/// The config of the run or checkpoint that `folder` is, or is the adapter of.
pub(crate) fn stored_config(folder: &Path) -> Option<PathBuf> {
    Some(holder(folder).join(CONFIG)).filter(|path| path.is_file())
}

/// `folder`, or the run or checkpoint that it is the adapter of.
pub(crate) fn holder(folder: &Path) -> PathBuf {
    let whole = folder.canonicalize().ok().filter(|path| path.ends_with("adapter"));
    let parent = whole.as_deref().and_then(Path::parent).filter(|_| !folder.join(CONFIG).is_file());
    parent.unwrap_or(folder).into()
}

pub(crate) fn suggest_model(mut sources: Sources, folder: &Path) -> Result<Sources> {
    let adapter = Adapter::read(folder)?;
    let source = folder.display().to_string();
    if !adapter.base_model.is_empty() {
        sources = sources.suggest(&source, "model.name", adapter.base_model)?;
    }
    if let Some(origin) = Origin::read(folder)? {
        sources = sources.suggest(&source, "model.quant", origin.quant)?;
    }
    sources.suggest(&source, "model.lora.rank", adapter.rank)?.suggest(
        &source,
        "model.lora.alpha",
        adapter.alpha,
    )
}

//! Making a journal with no student.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use rlcore::{Config, LocalModels, OpenContext, Seed, Toolchains};

use super::generator::Generator;
use super::journal::Journal;
use super::new_curriculum;
use super::producer::{Producer, Surplus};
use super::queue::{Cursor, ProblemQueue};
use super::settings::Settings;
use super::stats::SynthStats;
use super::variations::Originals;
use crate::data::native::write;
use crate::data::source::spool;

/// What [`synth`] has done.
#[derive(Debug)]
#[non_exhaustive]
pub struct SynthReport {
    /// How many the file holds.
    pub tasks: usize,
    /// Of this call's problems.
    pub stats: SynthStats,
    /// Why the teacher stopped, if it did.
    pub failure: Option<anyhow::Error>,
}

/// Adds verified problems to the task file `out` until it holds `count`, with the settings of
/// `tasks.teacher`. `load` is given the teacher to load, if that runs in this process. After each
/// problem, `progress` is told how many it holds.
///
/// The file keeps each problem from the moment that it is proven.
pub async fn synth(
    config: &Config,
    count: usize,
    out: &Path,
    load: impl AsyncFnOnce(Arc<LocalModels>) -> Result<()>,
    progress: impl FnMut(usize, &SynthStats),
) -> Result<SynthReport> {
    let settings = config.plugin("tasks", "teacher").context("`tasks.use` is not `teacher`")?;
    let settings: Settings = serde_json::from_value(settings.clone())?;
    write::check_plain_name(out)?;
    let sets =
        config.eval.sets.values().chain([&config.eval.tasks]).filter(|path| !path.is_empty());
    let held_out = sets.map(|path| spool::read(path)).collect::<Result<Vec<_>>>()?.concat();
    let originals = Originals::new(&settings, &held_out)?;
    let toolchains = Toolchains::new(config)?;
    let curriculum = new_curriculum(&settings);
    let cx = OpenContext::new(&toolchains, &held_out);
    let generator = Generator::new(config, settings, &cx).await?;
    let mut producer = Producer::new(generator, Seed(config.seed));
    // Nothing is drawn, so nothing is trimmed.
    let queue =
        ProblemQueue::new(Journal::open(out)?, 0, count, Cursor::default(), curriculum, originals);
    if queue.lock().ready() < count {
        load(cx.models).await?;
    }
    let failure = producer.fill(&queue, Surplus::Cancelled, progress).await.err();
    if producer.generator.teacher.usage().tokens > 0 {
        producer.unload_teacher().await;
    }
    let state = queue.lock();
    Ok(SynthReport { tasks: state.ready(), stats: state.stats.clone(), failure })
}

//! Making a journal with no student.

use std::path::Path;

use anyhow::{Context as _, Result};
use rlcore::{Config, OpenContext, Seed, Toolchains};

use super::generator::Generator;
use super::journal::Journal;
use super::new_curriculum;
use super::producer::Producer;
use super::queue::{Cursor, ProblemQueue};
use super::settings::Settings;
use super::stats::SynthStats;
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
/// `tasks.teacher`. After each problem, `progress` is told how many it holds.
///
/// The file keeps each problem from the moment that it is proven.
pub async fn synth(
    config: &Config,
    count: usize,
    out: &Path,
    progress: impl FnMut(usize, &SynthStats),
) -> Result<SynthReport> {
    let settings = config.plugin("tasks", "teacher").context("`tasks.use` is not `teacher`")?;
    let settings: Settings = serde_json::from_value(settings.clone())?;
    write::check_plain_name(out)?;
    let held_out = match config.eval.tasks.as_str() {
        "" => Vec::new(),
        path => spool::read(path)?,
    };
    let toolchains = Toolchains::new(config)?;
    let curriculum = new_curriculum(&settings);
    let generator =
        Generator::new(config, settings, &OpenContext::new(&toolchains, &held_out)).await?;
    let mut producer = Producer::new(generator, Seed(config.seed));
    // Nothing is drawn, so nothing is trimmed.
    let queue = ProblemQueue::new(Journal::open(out)?, 0, count, Cursor::default(), curriculum);
    let failure = producer.fill(&queue, progress).await.err();
    if producer.generator.teacher.usage().tokens > 0 {
        producer.unload_teacher().await;
    }
    let state = queue.lock();
    Ok(SynthReport { tasks: state.ready(), stats: state.stats.clone(), failure })
}

//! Making a journal with no student.

use std::path::Path;

use anyhow::{Context as _, Result};
use rlcore::{Config, OpenContext, Seed, Toolchains};

use super::author::Author;
use super::journal::Journal;
use super::maker::Maker;
use super::settings::Settings;
use super::stock::{Place, Stock};
use super::tally::Tally;
use super::{dataset, new_curriculum};

/// What [`synth`] has done.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stocked {
    /// How many the file holds.
    pub tasks: usize,
    /// Of this call's problems.
    pub tally: Tally,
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
    progress: impl FnMut(usize, &Tally),
) -> Result<Stocked> {
    let settings = config.plugin("tasks", "teacher").context("`tasks.use` is not `teacher`")?;
    let settings: Settings = serde_json::from_value(settings.clone())?;
    dataset::check_plain_name(out)?;
    let held_out = match config.eval.tasks.as_str() {
        "" => Vec::new(),
        path => dataset::read(path)?,
    };
    let (toolchains, curriculum) = (Toolchains::new(config)?, new_curriculum(&settings));
    let author = Author::new(config, settings, &OpenContext::new(&toolchains, &held_out)).await?;
    let mut maker = Maker::new(author, Seed(config.seed));
    // Nothing is drawn, so nothing is trimmed.
    let stock = Stock::new(Journal::open(out)?, 0, count, Place::default(), curriculum);
    let failure = maker.fill(&stock, progress).await.err();
    if maker.author.teacher.usage().tokens > 0 {
        maker.make_way().await;
    }
    let shelf = stock.lock();
    Ok(Stocked { tasks: shelf.ready(), tally: shelf.tally.clone(), failure })
}

//! `tasks.use = "teacher"`: problems without end from another model, each proven by execution.
//!
//! The `Maker` has the `Author` ask for problems and verify them. Those that survive go into the
//! `Journal`, and the `Supply` draws from there.

mod author;
mod draft;
mod journal;
mod likeness;
mod loose;
mod maker;
mod novelty;
mod prompt;
mod settings;
mod stock;
mod supply;
mod synth;
mod tally;
mod verify;
mod weakness;

use std::path::Path;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{
    Config, Context, Group, Json, OpenContext, Plugin, Seed, Stateful, Task, TaskSource, bad_input,
};
use serde::{Deserialize, Serialize};

use self::author::Author;
use self::journal::Journal;
use self::maker::Maker;
use self::settings::Settings;
use self::stock::{Place, Stock};
use self::supply::Supply;
pub use self::synth::{Stocked, synth};
pub use self::tally::Tally;
use crate::curriculum::{self, Curriculum, Steering};
use crate::dataset::{self, Spool};

const JOURNAL: &str = "journal.jsonl";
const TALLY: &str = "teacher.json";
/// The problems whose own results the curriculum keeps. Few are ever drawn again.
const REMEMBERED: usize = 128;

struct TeacherSource {
    config: Config,
    settings: Settings,
    replay: Option<Spool>,
    /// These three pass to the supply at the start.
    maker: Option<Maker>,
    place: Place,
    curriculum: Curriculum,
    supply: Option<Supply>,
}

#[derive(Serialize, Deserialize)]
struct State {
    place: Place,
    curriculum: curriculum::State,
}

rlcore::register!(dyn TaskSource, "teacher", Settings);

impl Plugin<dyn TaskSource> for Settings {
    /// All that acts only on problems which are not in the journal yet.
    #[rustfmt::skip]
    const OPERATIONAL: &'static [&'static str] = &[
        "topics", "difficulties", "cases", "prompt", "language", "min_cases", "agreement", "stock",
        "concurrency", "max_misses", "turns", "patience_seconds", "journal_mib", "replay",
    ];

    fn check(&mut self) -> Result<()> {
        if !self.replay.is_empty() {
            dataset::anchor(&mut self.replay)?;
        }
        self.check_ranges()
    }

    fn build(self, cx: &Context) -> Result<Box<dyn TaskSource>> {
        let replay = Some(self.replay.as_str()).filter(|path| !path.is_empty());
        Ok(Box::new(TeacherSource {
            config: cx.config.clone(),
            replay: replay.map(Spool::at).transpose()?,
            maker: None,
            place: Place::default(),
            curriculum: new_curriculum(&self),
            supply: None,
            settings: self,
        }))
    }
}

#[async_trait]
impl TaskSource for TeacherSource {
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>> {
        let supply = self.supply.as_mut().context("the teacher source has not been started")?;
        let returning = {
            let mut shelf = supply.stock.lock();
            shelf.target = target(&self.config, &self.settings, shelf.curriculum.draws());
            let position = shelf.curriculum.begin_draw().and_then(|id| shelf.journal.position(&id));
            position.map(|position| shelf.journal.get(position)).transpose()?
        };
        let mut task = match returning {
            None => supply.draw(&self.settings, seed).await?,
            task => task,
        };
        task.iter_mut().for_each(|task| supply.stock.lock().curriculum.choose_language(task, seed));
        Ok(task)
    }

    fn wants_device(&self) -> bool {
        self.supply.as_ref().is_some_and(Supply::is_teachers_turn)
    }

    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(self.replay.iter().flat_map(Spool::iter))
    }

    fn observe(&mut self, group: &Group) {
        self.supply.iter().for_each(|supply| supply.stock.lock().curriculum.observe(group));
    }

    async fn open(&mut self, cx: &OpenContext<'_>) -> Result<()> {
        self.curriculum.open(cx.toolchains);
        if self.replay.is_some() {
            return Ok(());
        }
        cx.toolchains.check_enabled().await?;
        let author = Author::new(&self.config, self.settings.clone(), cx).await?;
        let maker = self.maker.insert(Maker::new(author, Seed(self.config.seed)));
        // A run that goes on has its journal, and need not wait for the teacher.
        if !cx.resumes {
            tracing::info!("asking {} for a first problem", self.config.oai.model);
            maker.check(&self.curriculum).await?;
        }
        maker.make_way().await;
        Ok(())
    }

    async fn start(&mut self, folder: &Path) -> Result<()> {
        let mut journal = Journal::open(&folder.join(JOURNAL))?;
        if let Some(replay) = self.replay.take() {
            copy_new_rows(&replay, &mut journal)?;
        }
        let used = self.place.last.as_ref().map_or(0, |last| {
            journal.position(last).map(|position| position + 1).unwrap_or_else(|| {
                tracing::warn!(
                    "the checkpoint's place has left the journal, which is taken from its start"
                );
                0
            })
        });
        let target = target(&self.config, &self.settings, self.curriculum.draws());
        let curriculum = std::mem::replace(&mut self.curriculum, new_curriculum(&self.settings));
        let stock = Stock::new(journal, used, target, self.place.clone(), curriculum);
        self.supply = Some(Supply::start(stock, self.maker.take(), &folder.join(TALLY))?);
        Ok(())
    }

    fn metrics(&self) -> Json {
        let Some(supply) = &self.supply else { return Json::Null };
        let shelf = supply.stock.lock();
        serde_json::json!({
            "pass_rates": shelf.curriculum.pass_rates(),
            "stock": shelf.ready(),
            "repeats": shelf.place.repeats,
            "teacher": shelf.tally,
        })
    }
}

impl Stateful for TeacherSource {
    fn save(&self) -> Result<Json> {
        let shelf = self.supply.as_ref().map(|supply| supply.stock.lock());
        let (place, curriculum) =
            shelf.as_ref().map_or((&self.place, &self.curriculum), |s| (&s.place, &s.curriculum));
        Ok(serde_json::to_value(State {
            place: place.clone(),
            curriculum: curriculum.state.clone(),
        })?)
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        anyhow::ensure!(self.supply.is_none(), "the teacher source has started already");
        let state: State = serde_json::from_value(state)
            .map_err(|error| bad_input!("the checkpoint holds no place in a journal: {error}"))?;
        (self.place, self.curriculum.state) = (state.place, state.curriculum);
        Ok(())
    }
}

/// The problems to keep ready after so many draws. A run that ends soon pays for no more than a step
/// may still need.
fn target(config: &Config, settings: &Settings, draws: u64) -> usize {
    let step = config.train.tasks_per_step() as u64;
    let whole_run = u64::try_from(config.train.steps).unwrap_or(u64::MAX).saturating_mul(step);
    whole_run.saturating_sub(draws).max(step).min(settings.stock as u64) as usize
}

fn new_curriculum(settings: &Settings) -> Curriculum {
    let steering = if settings.curriculum { settings.steering.clone() } else { Steering::OFF };
    Curriculum::new(steering, REMEMBERED)
}

/// So the run holds its own problems, and the file may grow between one resume and the next.
fn copy_new_rows(replay: &Spool, journal: &mut Journal) -> Result<()> {
    for task in replay.iter() {
        let task = task?;
        if journal.position(&task.id).is_none() {
            journal.append(&task)?;
        }
    }
    journal.sync()
}

//! `tasks.use = "teacher"`: problems without end from a model, each proven by execution.
//!
//! The `Producer` has the `Generator` ask for problems and verify them. Those that survive go into
//! the `Journal`, and the `Consumer` draws from there.

mod client;
mod consumer;
mod dedup;
mod determinism;
mod function;
mod generator;
mod journal;
mod local;
mod producer;
mod program;
mod queue;
mod request;
mod settings;
mod similarity;
pub(crate) mod stats;
pub(crate) mod synth;
mod variations;
mod weak_tests;

use std::path::Path;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{
    Config, Context, Group, Json, OpenContext, Plugin, Seed, Stateful, Task, TaskSource, bad_input,
};
use serde::{Deserialize, Serialize};

use self::consumer::Consumer;
use self::generator::Generator;
use self::journal::Journal;
use self::producer::Producer;
use self::queue::{Cursor, ProblemQueue};
use self::settings::Settings;
use self::variations::Originals;
use crate::data::curriculum::{self, Curriculum, Steering};
use crate::data::source::{self, Spool};

const JOURNAL: &str = "journal.jsonl";
const STATS: &str = "teacher.json";
/// The problems whose own results the curriculum keeps. Few are ever drawn again.
const REMEMBERED: usize = 128;

struct TeacherSource {
    config: Config,
    settings: Settings,
    replay: Option<Spool>,
    /// These four pass to the consumer at the start.
    producer: Option<Producer>,
    cursor: Cursor,
    curriculum: Curriculum,
    originals: Originals,
    consumer: Option<Consumer>,
}

#[derive(Serialize, Deserialize)]
struct State {
    #[serde(rename = "place")]
    cursor: Cursor,
    curriculum: curriculum::State,
}

rlcore::register!(dyn TaskSource, "teacher", Settings);

impl Plugin<dyn TaskSource> for Settings {
    /// All that acts only on problems which are not in the journal yet.
    #[rustfmt::skip]
    const OPERATIONAL: &'static [&'static str] = &[
        "topics", "difficulties", "cases", "prompt", "language", "min_cases", "agreement", "stock",
        "concurrency", "max_misses", "turns", "patience_seconds", "journal_mib", "replay", "kind",
        "vary", "vary_nearly_solved", "vary_share",
    ];

    fn check(&mut self) -> Result<()> {
        for path in [&mut self.replay, &mut self.vary].into_iter().filter(|path| !path.is_empty()) {
            source::anchor(path)?;
        }
        self.check_ranges()
    }

    fn build(self, cx: &Context) -> Result<Box<dyn TaskSource>> {
        let replay = Some(self.replay.as_str()).filter(|path| !path.is_empty());
        Ok(Box::new(TeacherSource {
            config: cx.config.clone(),
            replay: replay.map(Spool::at).transpose()?,
            producer: None,
            cursor: Cursor::default(),
            curriculum: new_curriculum(&self),
            originals: Originals::default(),
            consumer: None,
            settings: self,
        }))
    }
}

#[async_trait]
impl TaskSource for TeacherSource {
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>> {
        let consumer = self.consumer.as_mut().context("the teacher source has not been started")?;
        let returning = {
            let mut state = consumer.queue.lock();
            state.target = target(&self.config, &self.settings, state.curriculum.draws());
            let position = state.curriculum.begin_draw().and_then(|id| state.journal.position(&id));
            position.map(|position| state.journal.get(position)).transpose()?
        };
        let mut task = match returning {
            None => consumer.draw(&self.settings, seed).await?,
            task => task,
        };
        if let Some(task) = &mut task {
            consumer.queue.lock().curriculum.choose_language(task, seed);
        }
        Ok(task)
    }

    fn wants_device(&self) -> bool {
        self.consumer.as_ref().is_some_and(Consumer::is_teachers_turn)
    }

    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(self.replay.iter().flat_map(Spool::iter))
    }

    fn observe(&mut self, group: &Group) {
        self.consumer.iter().for_each(|consumer| consumer.queue.lock().curriculum.observe(group));
        self.observe_other(group);
    }

    fn observe_other(&mut self, group: &Group) {
        self.consumer.iter().for_each(|consumer| consumer.queue.lock().originals.observe(group));
    }

    async fn open(&mut self, cx: &OpenContext<'_>) -> Result<()> {
        self.curriculum.open(cx.toolchains);
        if self.replay.is_some() {
            return Ok(());
        }
        cx.toolchains.check_enabled().await?;
        self.originals = Originals::new(&self.settings, cx.held_out)?;
        let generator = Generator::new(&self.config, self.settings.clone(), cx).await?;
        let producer = self.producer.insert(Producer::new(generator, Seed(self.config.seed)));
        // A resumed run has its journal, and need not wait for the teacher.
        if !cx.resumes && producer.generator.teacher.server().is_some() {
            tracing::info!("asking {} for a first problem", self.config.oai.model);
            producer.check(&self.curriculum, &self.originals).await?;
        }
        producer.unload_teacher().await;
        Ok(())
    }

    async fn start(&mut self, folder: &Path) -> Result<()> {
        let mut journal = Journal::open(&folder.join(JOURNAL))?;
        if let Some(replay) = self.replay.take() {
            copy_new_rows(&replay, &mut journal)?;
        }
        let used = self.cursor.last.as_ref().map_or(0, |last| {
            journal.position(last).map(|position| position + 1).unwrap_or_else(|| {
                tracing::warn!(
                    "the checkpoint's place has left the journal, which is taken from its start"
                );
                0
            })
        });
        let target = target(&self.config, &self.settings, self.curriculum.draws());
        let curriculum = std::mem::replace(&mut self.curriculum, new_curriculum(&self.settings));
        let originals = std::mem::take(&mut self.originals);
        let queue =
            ProblemQueue::new(journal, used, target, self.cursor.clone(), curriculum, originals);
        self.consumer = Some(Consumer::start(queue, self.producer.take(), &folder.join(STATS))?);
        Ok(())
    }

    fn metrics(&self) -> Json {
        let Some(consumer) = &self.consumer else { return Json::Null };
        let state = consumer.queue.lock();
        serde_json::json!({
            "pass_rates": state.curriculum.pass_rates(),
            "stock": state.ready(),
            "repeats": state.cursor.repeats,
            "teacher": state.stats,
        })
    }
}

impl Stateful for TeacherSource {
    fn save(&self) -> Result<Json> {
        let state = self.consumer.as_ref().map(|consumer| consumer.queue.lock());
        let (cursor, curriculum) =
            state.as_ref().map_or((&self.cursor, &self.curriculum), |s| (&s.cursor, &s.curriculum));
        Ok(serde_json::to_value(State {
            cursor: cursor.clone(),
            curriculum: curriculum.state.clone(),
        })?)
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        anyhow::ensure!(self.consumer.is_none(), "the teacher source has started already");
        let state: State = serde_json::from_value(state)
            .map_err(|error| bad_input!("the checkpoint holds no place in a journal: {error}"))?;
        (self.cursor, self.curriculum.state) = (state.cursor, state.curriculum);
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

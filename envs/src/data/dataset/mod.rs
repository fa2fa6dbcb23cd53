//! `tasks.use = "dataset"`: endless epochs over a set of tasks.

pub(crate) mod overlap;

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{
    Context, Group, Json, OpenContext, Plugin, Seed, Stateful, Task, TaskSource, bad_input,
    ensure_input,
};
use serde::{Deserialize, Serialize};

use crate::data::curriculum::labels::Labels;
use crate::data::curriculum::{self, CANDIDATES, Curriculum, Steering};
use crate::data::source::{Source, Spool, TRAIN, anchor, v1};
use crate::data::spec::question;

/// The tasks whose own results a curriculum keeps. Each step copies them.
const REMEMBERED: usize = 1 << 14;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DatasetConfig {
    /// A file, a folder, a dataset on the Hub, or the name of a bundled set.
    path: String,
    /// Whether a short name stands for its `test` split. Evaluation sets it.
    #[serde(skip_serializing)]
    held_out: bool,
    /// Whether each epoch has a new order. If not, it is the file's.
    shuffle: bool,
    /// Whether draws favour tasks that the model sometimes solves.
    curriculum: bool,
    steering: Steering,
}

struct Dataset {
    path: String,
    tasks: Spool,
    /// The root of the epochs' orders; `None` keeps the file's order.
    shuffle: Option<Seed>,
    state: State,
    /// The order of the epoch that `state.drawn` falls in, once a draw has needed it.
    order: Option<Vec<usize>>,
    steered: Option<Steered>,
    /// How many of the run's evaluation sets are this very set.
    own_sets: usize,
    /// How many of its tasks are in today's evaluation sets.
    overlap: usize,
}

struct Steered {
    curriculum: Curriculum,
    /// Of each task.
    labels: Vec<Labels>,
    indices: HashMap<String, usize>,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    /// Over all epochs, so that a boundary is no special case.
    drawn: u64,
    /// Of the tasks as parsed.
    hash: String,
    /// Of their rows. The first release stored none.
    #[serde(default)]
    rows_hash: Option<String>,
    /// See [`Dataset::drop_questions`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    without_questions: bool,
    /// The tasks that were in an evaluation set when the run began, in order. They are never drawn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<usize>,
    /// Only on its way to a checkpoint or back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    curriculum: Option<curriculum::State>,
}

rlcore::register!(dyn TaskSource, "dataset", DatasetConfig);

impl Default for DatasetConfig {
    fn default() -> Self {
        Self {
            path: TRAIN.into(),
            held_out: false,
            shuffle: true,
            curriculum: false,
            steering: Steering::default(),
        }
    }
}

impl Plugin<dyn TaskSource> for DatasetConfig {
    /// The checkpoint holds a hash of the tasks.
    const OPERATIONAL: &'static [&'static str] = &["path"];

    fn check(&mut self) -> Result<()> {
        anchor(&mut self.path)?;
        self.steering.check()
    }

    fn build(self, cx: &Context) -> Result<Box<dyn TaskSource>> {
        let source = Source::parse(&self.path)?;
        let tasks = Spool::read(&if self.held_out { source.held_out() } else { source })?;
        let rows_hash = Some(tasks.rows_hash());
        let state = State {
            drawn: 0,
            hash: tasks.hash(),
            rows_hash,
            without_questions: false,
            left_out: Vec::new(),
            curriculum: None,
        };
        let shuffle = self.shuffle.then_some(Seed(cx.config.seed));
        let steered = self.curriculum.then(|| Steered::new(&tasks, self.steering)).transpose()?;
        let eval = &cx.config.eval;
        let own_sets =
            eval.sets.values().chain([&eval.tasks]).filter(|set| **set == self.path).count();
        let path = self.path;
        Ok(Box::new(Dataset {
            path,
            tasks,
            shuffle,
            state,
            order: None,
            steered,
            own_sets,
            overlap: 0,
        }))
    }
}

impl Steered {
    fn new(tasks: &Spool, steering: Steering) -> Result<Self> {
        let labels = tasks.iter().map(|task| Ok(Labels::of(&task?))).collect::<Result<Vec<_>>>()?;
        let indices = labels.iter().map(|labels| labels.id.clone()).zip(0..).collect();
        Ok(Self { curriculum: Curriculum::new(steering, REMEMBERED), labels, indices })
    }
}

impl State {
    /// The numbers of the tasks that are drawn, in a set of this many.
    fn kept(&self, tasks: usize) -> impl Iterator<Item = usize> {
        (0..tasks).filter(|number| self.left_out.binary_search(number).is_err())
    }
}

impl Dataset {
    /// The next task in the epochs' order.
    fn advance(&mut self) -> usize {
        let len = self.tasks.len() - self.state.left_out.len();
        let epoch = self.state.drawn / len as u64;
        let position = (self.state.drawn % len as u64) as usize;
        if position == 0 {
            self.order = None;
        }
        let order = self.order.get_or_insert_with(|| {
            let kept = Vec::from_iter(self.state.kept(self.tasks.len()));
            let Some(seed) = self.shuffle else { return kept };
            seed.child("dataset epoch", epoch).permutation(len).iter().map(|at| kept[*at]).collect()
        });
        self.state.drawn += 1;
        order[position]
    }
}

#[async_trait]
impl TaskSource for Dataset {
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>> {
        let wanted = if self.steered.is_some() { CANDIDATES } else { 1 };
        let candidates = Vec::from_iter((0..wanted).map(|_| self.advance()));
        let Some(Steered { curriculum, labels, indices }) = &mut self.steered else {
            return self.tasks.get(candidates[0]).map(Some);
        };
        let returning = curriculum.begin_draw().and_then(|id| indices.get(&id).copied());
        let labels = Vec::from_iter(candidates.iter().map(|index| &labels[*index]));
        let index = returning.unwrap_or_else(|| candidates[curriculum.choose_task(&labels, seed)]);
        let mut task = self.tasks.get(index)?;
        curriculum.choose_language(&mut task, seed);
        Ok(Some(task))
    }

    fn observe(&mut self, group: &Group) {
        self.steered.iter_mut().for_each(|steered| steered.curriculum.observe(group));
    }

    async fn open(&mut self, cx: &OpenContext<'_>) -> Result<()> {
        self.steered.iter_mut().for_each(|steered| steered.curriculum.open(cx.toolchains));
        let overlap = overlap::find(&self.tasks, cx.held_out, self.own_sets)?;
        self.overlap = overlap.len();
        if overlap.len() < self.tasks.len() {
            self.state.left_out = overlap;
        } else {
            ensure_input!(
                cx.resumes,
                "all {} tasks of {} are in an evaluation set too, so none is left to train on. \
                 Make two sets with `temper tasks split`",
                self.overlap,
                self.path
            );
        }
        Ok(())
    }

    async fn start(&mut self, _: &std::path::Path) -> Result<()> {
        let Self { path, overlap, .. } = &*self;
        let left_out = self.state.left_out.len();
        if left_out > 0 {
            let total = self.tasks.len();
            tracing::warn!(
                "{path}: left out {left_out} of {total} tasks that are in an evaluation set too"
            );
        }
        if *overlap > left_out {
            tracing::warn!(
                "{path}: {overlap} tasks are in an evaluation set too, but a resumed run keeps the tasks that it began with"
            );
        }
        Ok(())
    }

    fn metrics(&self) -> Json {
        let rates = self.steered.as_ref().map(|steered| steered.curriculum.pass_rates());
        rates.map_or(Json::Null, |rates| serde_json::json!({ "pass_rates": rates }))
    }

    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(self.state.kept(self.tasks.len()).map(|number| self.tasks.get(number)))
    }
}

impl Stateful for Dataset {
    fn save(&self) -> Result<Json> {
        let curriculum = self.steered.as_ref().map(|steered| steered.curriculum.state.clone());
        Ok(serde_json::to_value(State { curriculum, ..self.state.clone() })?)
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        let mut state: State = serde_json::from_value(state)
            .map_err(|error| bad_input!("the checkpoint holds no dataset position: {error}"))?;
        // The file may be saved another way, or the same rows may be read another way.
        let is_unchanged = state.hash == self.state.hash
            || match &state.rows_hash {
                Some(_) => state.rows_hash == self.state.rows_hash,
                None => v1::hash(&self.path).is_ok_and(|hash| hash == state.hash),
            };
        ensure_input!(
            is_unchanged,
            "the tasks in {} have changed since the checkpoint was saved. Put the old ones back, \
             or start a new run with `--from CHECKPOINT`",
            self.path
        );
        if let Some(steered) = &mut self.steered {
            steered.curriculum.state = state.curriculum.take().unwrap_or_default();
        }
        if state.without_questions || state.rows_hash.is_none() && state.hash != self.state.hash {
            self.drop_questions()?;
        }
        self.state.drawn = state.drawn;
        self.state.left_out = state.left_out;
        self.order = None;
        Ok(())
    }
}

impl Dataset {
    /// The first release left out verl's rows with a final answer. Its runs go on without them, and
    /// so in the same order.
    pub(crate) fn drop_questions(&mut self) -> Result<()> {
        let kept = self.tasks.iter().map(|task| Ok(!question::is_question(&task?)));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        self.state.without_questions |= kept.contains(&false);
        self.tasks.retain(&kept);
        if let Some(steered) = &mut self.steered {
            let mut kept = kept.iter();
            steered.labels.retain(|_| kept.next() == Some(&true));
            steered.indices = steered.labels.iter().map(|one| one.id.clone()).zip(0..).collect();
        }
        Ok(())
    }
}

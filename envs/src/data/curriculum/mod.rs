//! A curriculum that steers away from zero-variance groups, which give no gradient.
//!
//! A logistic model predicts a group's gain, the variance of its results, from a task's topic,
//! difficulty and language, and from the task itself. It learns from each group, and so follows the
//! student.

pub(crate) mod labels;

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use rlcore::{Group, Json, Seed, Status, Task, Toolchains, ensure_input};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::labels::{Facet, Labels};

/// The tasks among which one is chosen.
pub(crate) const CANDIDATES: usize = 16;

/// The model's learning rates. A task is seen seldom, and one group says much about it.
const BIAS_RATE: f64 = 0.1;
const LABEL_RATE: f64 = 0.3;
const TASK_RATE: f64 = 3.0;
/// No weight passes this, so that a few groups can turn it when the student has changed.
const MAX_WEIGHT: f64 = 3.0;
/// A task is chosen by its expected gain to this power, and a label by that gain alone: a weak
/// language or topic still needs its turns.
const TASK_POWER: i32 = 4;
/// The gain of a group whose rewards differ although all completions pass, or none.
const SOME_GAIN: f64 = 0.2;
/// About how many of its last groups a label's pass rate stands for.
const RECENT_GROUPS: u32 = 20;
/// Of each facet. Any further ones count as no label.
const MAX_LABELS: usize = 100;
/// Hard tasks that wait to come back, and the draws from one return to the next. A longer queue
/// would only make each wait past its time.
const MAX_WAITING: usize = 32;
const RETURN_GAP: u64 = 20;

/// The `steering` table of a source.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Steering {
    /// The share of draws that ignore the curriculum.
    explore: f64,
    /// Draws until a task that no completion passed comes back. It doubles each time.
    return_after: u32,
    /// How many times such a task comes back.
    returns: u32,
}

pub(crate) struct Curriculum {
    steering: Steering,
    /// How many tasks it knows by id.
    capacity: usize,
    /// Those that can be drawn, with their weights.
    languages: Vec<(String, f64)>,
    pub state: State,
}

/// All that has been learnt. Checkpoints hold it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    draws: u64,
    last_return: u64,
    bias: f64,
    labels: BTreeMap<Facet, BTreeMap<String, Label>>,
    tasks: BTreeMap<String, Seen>,
    /// The draw from which each is due, and its id, in that order.
    waiting: VecDeque<(u64, String)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Label {
    weight: f64,
    groups: u32,
    pass_rate: f64,
}

/// A task's weight, the draw at which it was last seen or is due, and how often it has been queued
/// to return.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Seen(f64, u64, u32);

impl Default for Steering {
    fn default() -> Self {
        Self { explore: 0.05, return_after: 200, returns: 2 }
    }
}

impl Steering {
    /// Only keeps count.
    pub const OFF: Self = Self { explore: 1.0, return_after: 0, returns: 0 };

    pub fn check(&self) -> Result<()> {
        let Self { explore, returns, .. } = self;
        ensure_input!(
            (0.0..=1.0).contains(explore),
            "`steering.explore` is {explore}, but must be from 0 to 1"
        );
        ensure_input!(*returns <= 16, "`steering.returns` is {returns}, but must be at most 16");
        Ok(())
    }
}

impl Curriculum {
    pub fn new(steering: Steering, capacity: usize) -> Self {
        Self { steering, capacity, languages: Vec::new(), state: State::default() }
    }

    pub fn open(&mut self, toolchains: &Toolchains) {
        self.languages = toolchains.weights().map(|(name, weight)| (name.into(), weight)).collect();
    }

    pub fn draws(&self) -> u64 {
        self.state.draws
    }

    /// Counts a draw, and gives the id of the hard task that should come back in it, if any.
    pub fn begin_draw(&mut self) -> Option<String> {
        let State { draws, last_return, waiting, .. } = &mut self.state;
        *draws += 1;
        let has_room = *draws - *last_return >= RETURN_GAP;
        let (_, id) = waiting.pop_front_if(|(due, _)| has_room && due <= draws)?;
        *last_return = *draws;
        Some(id)
    }

    /// The index of one of these tasks, of which there must be some.
    pub fn choose_task(&self, tasks: &[&Labels], seed: Seed) -> usize {
        let gains = tasks.iter().map(|task| (1.0, self.expected_gain(task).powi(TASK_POWER)));
        self.choose(gains.collect(), seed.child("candidate", 0))
    }

    /// One of these labels, of which there must be some.
    pub fn choose_label<'a>(&self, facet: Facet, labels: &'a [String], seed: Seed) -> &'a str {
        let expected_gain =
            |label: &String| self.expected_gain(&Labels::default().with(facet, label));
        let gains = labels.iter().map(|label| (1.0, expected_gain(label)));
        &labels[self.choose(gains.collect(), seed.child("label", facet as u64))]
    }

    /// Picks the language in which a task that names none is to be asked.
    pub fn choose_language(&self, task: &mut Task, seed: Seed) {
        if self.languages.len() < 2 || task.language().is_some() {
            return;
        }
        let labels = Labels::of(task);
        let gains = self.languages.iter().map(|(name, weight)| {
            (*weight, self.expected_gain(&labels.clone().with(Facet::Language, name)))
        });
        let chosen = self.choose(gains.collect(), seed.child("language", 0));
        task.spec["ask_in"] = self.languages[chosen].0.as_str().into();
    }

    pub fn observe(&mut self, group: &Group) {
        // Faults say nothing about the student.
        if group.peers().iter().all(|set| set.len() < 2) {
            return;
        }
        let verdicts = || group.traces().filter_map(|(_, trace)| trace.verdict.as_ref());
        let passed = verdicts().filter(|verdict| verdict.status == Status::Ok).count();
        let pass_rate = Some(passed as f64 / verdicts().count() as f64).filter(|r| r.is_finite());
        let gain = match (group.has_zero_variance(), pass_rate) {
            (true, _) => 0.0,
            // The variance of the results, as a share of the most that there can be.
            (false, Some(rate)) => (4.0 * rate * (1.0 - rate)).max(SOME_GAIN),
            (false, None) => 1.0,
        };
        self.learn(&Labels::of(&group.task), gain, pass_rate);
    }

    /// Of late, if this label has been seen often enough to say.
    pub fn pass_rate(&self, facet: Facet, label: &str) -> Option<f64> {
        let label = self.state.labels.get(&facet)?.get(&labels::plain(label))?;
        (label.groups >= RECENT_GROUPS / 2).then_some(label.pass_rate)
    }

    /// The recent pass rate of each label, by facet.
    pub fn pass_rates(&self) -> Json {
        let rates = |labels: &BTreeMap<String, Label>| {
            let tested = labels.iter().filter(|(_, label)| label.groups > 0);
            let rounded = |label: &Label| (label.pass_rate * 1e3).round() / 1e3;
            BTreeMap::from_iter(tested.map(|(name, label)| (name.clone(), rounded(label))))
        };
        json!(BTreeMap::from_iter(self.state.labels.iter().map(|(facet, all)| (facet, rates(all)))))
    }

    /// The expected gain of a group of this task, from 0 to 1.
    fn expected_gain(&self, task: &Labels) -> f64 {
        let State { bias, labels, tasks, .. } = &self.state;
        let known = task.iter().filter_map(|(facet, name)| labels.get(&facet)?.get(name));
        let own = tasks.get(&task.id).map_or(0.0, |Seen(weight, ..)| *weight);
        1.0 / (1.0 + (-bias - own - known.map(|label| label.weight).sum::<f64>()).exp())
    }

    /// Each option is a weight of the user's and one of ours.
    fn choose(&self, options: Vec<(f64, f64)>, seed: Seed) -> usize {
        let explores = seed.child("explore", 0).uniform() < self.steering.explore;
        let weights =
            options.iter().map(|(given, ours)| if explores { *given } else { given * ours });
        seed.choose(&Vec::from_iter(weights)).unwrap_or(0)
    }

    fn learn(&mut self, task: &Labels, gain: f64, pass_rate: Option<f64>) {
        let error = gain - self.expected_gain(task);
        let adjust = |weight: &mut f64, rate: f64| {
            *weight = (*weight + rate * error).clamp(-MAX_WEIGHT, MAX_WEIGHT);
        };
        let State { draws, bias, labels, tasks, waiting, .. } = &mut self.state;
        adjust(bias, BIAS_RATE);
        for (facet, name) in task.iter() {
            let labels = labels.entry(facet).or_default();
            if labels.len() < MAX_LABELS || labels.contains_key(name) {
                let label = labels.entry(name.into()).or_default();
                adjust(&mut label.weight, LABEL_RATE);
                if let Some(rate) = pass_rate {
                    label.groups = (label.groups + 1).min(RECENT_GROUPS);
                    label.pass_rate += (rate - label.pass_rate) / f64::from(label.groups);
                }
            }
        }
        if tasks.len() >= self.capacity && !tasks.contains_key(&task.id) {
            let oldest = tasks.iter().min_by_key(|(_, Seen(_, seen, _))| *seen);
            oldest.map(|(id, _)| id.clone()).and_then(|id| tasks.remove(&id));
        }
        let Seen(weight, seen, returns) = tasks.entry(task.id.clone()).or_default();
        adjust(weight, TASK_RATE);
        *seen = *draws;
        waiting.retain(|(_, id)| *id != task.id);
        if pass_rate == Some(0.0) && *returns < self.steering.returns && waiting.len() < MAX_WAITING
        {
            let due = *draws + (u64::from(self.steering.return_after) << *returns);
            waiting.insert(
                waiting.partition_point(|(other, _)| *other <= due),
                (due, task.id.clone()),
            );
            // It must not be forgotten while it waits.
            *seen = due;
            *returns += 1;
        }
    }
}

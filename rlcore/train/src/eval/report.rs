//! An evaluation's result, as JSON and as text.

use std::collections::BTreeMap;
use std::fmt;

use rlcore::run::{EvalMetric, EvalRow, EvalSummary, LanguageSummary, VERSION};
use rlcore::{Flaw, FlawCounts, Json};
use serde_json::Map;

use super::PassRate;

/// The result of an [`Evaluator`](super::Evaluator).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EvalReport {
    /// Its key in `eval.sets`, if it is of one of those.
    pub set: Option<String>,
    /// How many tasks, without those that were set aside.
    pub tasks: usize,
    /// Completions per task.
    pub samples: usize,
    /// Their temperature.
    pub temperature: f64,
    /// One for each `k` that was asked for, over the tasks that give verdicts. Empty if none does.
    pub pass: Vec<PassRate>,
    /// The mean over tasks of their mean reward; `None` if nothing was scored.
    pub reward: Option<f64>,
    /// Each reward's mean score, before its weight.
    pub rewards: BTreeMap<String, f64>,
    /// Tasks that give no verdict. With any, results are compared by `reward`, and not by pass@1.
    pub untested: usize,
    /// The share of completions that were truncated at the token limit.
    pub truncated: f64,
    /// Episodes lost through a failure of ours. They count neither way.
    pub faults: usize,
    /// The tasks that could not be proved.
    pub flaws: Vec<FlawedTask>,
    /// For each task: its id, the completions that passed, and the completions that were tested.
    pub by_task: Vec<(String, usize, usize)>,
    /// For each task that was scored: its id and its mean reward.
    pub reward_by_task: Vec<(String, f64)>,
    /// For each language that tasks were set in: how many, and their pass rates.
    pub by_language: BTreeMap<String, (usize, Vec<PassRate>)>,
}

/// A task whose verdicts cannot be trusted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlawedTask {
    /// Its id.
    pub task_id: String,
    /// What is wrong with it.
    pub flaw: Flaw,
    /// Whether it counts all the same, as a published benchmark's does. If not, it is set aside.
    pub is_scored: bool,
}

impl EvalReport {
    /// Everything but the tasks' own results.
    pub fn summary(&self) -> EvalSummary {
        let languages = self.by_language.iter().map(|(name, (tasks, rates))| {
            (name.clone(), LanguageSummary { tasks: *tasks, pass: by_key(rates) })
        });
        EvalSummary {
            tasks: self.tasks,
            samples: self.samples,
            temperature: self.temperature,
            set: self.set.clone(),
            metric: if self.untested > 0 { EvalMetric::Reward } else { EvalMetric::PassAt1 },
            pass: by_key(&self.pass),
            languages: languages.collect(),
            reward: self.reward,
            rewards: self.rewards.clone(),
            truncated: Some(self.truncated),
            faults: self.faults,
            set_aside: self.flaw_counts(false),
            flawed: self.flaw_counts(true),
        }
    }

    /// Its row of `eval.jsonl`, after `step` steps.
    pub fn to_row(&self, step: u64) -> EvalRow {
        EvalRow {
            summary: self.summary(),
            version: VERSION,
            step,
            by_task: self.by_task.clone(),
            reward_by_task: (self.untested > 0).then(|| self.reward_by_task.clone()),
            measure: None,
        }
    }

    fn flaw_counts(&self, is_scored: bool) -> FlawCounts {
        self.flaws
            .iter()
            .filter(|task| task.is_scored == is_scored)
            .map(|task| &task.flaw)
            .collect()
    }
}

impl fmt::Display for EvalReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pass.iter().try_for_each(|pass| write!(f, "{pass}, "))?;
        self.reward.iter().try_for_each(|reward| write!(f, "reward {reward:.3}, "))?;
        write!(f, "truncated {:.3} ({} tasks, ", self.truncated, self.tasks)?;
        if self.untested > 0 && !self.pass.is_empty() {
            write!(f, "{} with only a reward, ", self.untested)?;
        }
        match self.temperature {
            0.0 => write!(f, "greedy")?,
            temperature => write!(f, "{} samples at temperature {temperature}", self.samples)?,
        }
        if self.faults > 0 {
            write!(f, ", {} lost to faults", self.faults)?;
        }
        write!(f, ")")?;
        for (is_scored, fate) in [(false, "set aside"), (true, "flawed, and scored as published")] {
            let counts = self.flaw_counts(is_scored);
            if counts.total() > 0 {
                write!(f, "\n  {} {fate}: {counts}", counts.total())?;
            }
        }
        for (name, (tasks, rates)) in self.by_language.iter().filter(|_| self.by_language.len() > 1)
        {
            write!(f, "\n  {name}: ")?;
            rates.iter().try_for_each(|pass| write!(f, "{pass}, "))?;
            write!(f, "{tasks} tasks")?;
        }
        Ok(())
    }
}

fn by_key(rates: &[PassRate]) -> Map<String, Json> {
    let mut keys = Map::new();
    for PassRate { k, rate, interval } in rates {
        keys.insert(format!("pass@{k}"), (*rate).into());
        keys.insert(format!("pass@{k}_interval"), interval.as_slice().into());
    }
    keys
}

//! Summing up samples as they arrive, in a few numbers for each task.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rlcore::{FlawCounts, Sampling, ensure_input};

use super::{EvalReport, FlawedTask, PassRate, Sample, check_fault_rate};

#[derive(Default)]
pub(super) struct Tally {
    pub samples: usize,
    pub flaws: Vec<FlawedTask>,
    tasks: Vec<TaskTally>,
    scores: BTreeMap<String, Mean>,
    truncated: usize,
    faults: usize,
    first_fault: String,
}

#[derive(Default)]
struct TaskTally {
    id: String,
    language: Option<String>,
    /// Samples that were not lost.
    finished: usize,
    passed: usize,
    has_verdict: bool,
    reward: Mean,
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: usize,
}

impl Tally {
    /// A task's samples must come together, in order.
    pub fn add(&mut self, sample: Sample) {
        self.samples += 1;
        if sample.index == 0 {
            let (id, language) = (sample.task_id, sample.language);
            self.tasks.push(TaskTally { id, language, ..TaskTally::default() });
        }
        if let Some(fault) = sample.fault {
            self.faults += 1;
            if self.faults == 1 {
                self.first_fault = fault;
            }
        } else if let Some(task) = self.tasks.last_mut() {
            self.truncated += usize::from(sample.truncated);
            task.finished += 1;
            task.passed += usize::from(sample.passed == Some(true));
            task.has_verdict |= sample.passed.is_some();
            sample.reward.into_iter().for_each(|reward| task.reward.add(reward.into()));
            for (name, score) in sample.scores {
                self.scores.entry(name).or_default().add(score.into());
            }
        }
    }

    pub fn check_faults(&self, most: f64) -> Result<()> {
        check_fault_rate(self.faults, self.samples, &self.first_fault, most)
    }

    pub fn report(self, sampling: &Sampling, ks: &[usize]) -> Result<EvalReport> {
        ensure_input!(
            !self.tasks.is_empty(),
            "no task is left to evaluate, since all were set aside: {}",
            FlawCounts::from_iter(self.flaws.iter().map(|task| &task.flaw))
        );
        let by_task = Vec::from_iter(self.tasks.iter().map(TaskTally::counts));
        let is_untested = |task: &&TaskTally| task.finished > 0 && !task.has_verdict;
        let untested = self.tasks.iter().filter(is_untested).count();
        let rate = |k: &usize| {
            PassRate::estimate(&by_task, *k).with_context(|| {
                format!("faults left no task with the {k} completions that pass@{k} needs")
            })
        };
        let pass = match untested {
            0 => ks.iter().map(rate).collect::<Result<_>>()?,
            _ => rates(&by_task, ks),
        };
        let mut languages = BTreeMap::<String, Vec<_>>::new();
        let mut reward = Mean::default();
        let mut reward_by_task = Vec::new();
        for task in &self.tasks {
            if let Some(language) = &task.language {
                languages.entry(language.clone()).or_default().push(task.counts());
            }
            if let Some(mean) = task.reward.value() {
                reward.add(mean);
                reward_by_task.push((task.id.clone(), mean));
            }
        }
        let by_language =
            languages.into_iter().map(|(name, tasks)| (name, (tasks.len(), rates(&tasks, ks))));
        let rewards = self.scores.into_iter().filter_map(|(name, all)| Some((name, all.value()?)));
        Ok(EvalReport {
            set: None,
            tasks: self.tasks.len(),
            samples: sampling.group_size,
            temperature: sampling.temperature,
            pass,
            reward: reward.value(),
            rewards: rewards.collect(),
            untested,
            truncated: self.truncated as f64 / (self.samples - self.faults) as f64,
            faults: self.faults,
            flaws: self.flaws,
            by_task,
            reward_by_task,
            by_language: by_language.collect(),
        })
    }
}

impl TaskTally {
    fn counts(&self) -> (String, usize, usize) {
        (self.id.clone(), self.passed, if self.has_verdict { self.finished } else { 0 })
    }
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

/// Faults, or tasks with no tests, may leave a few tasks without a rate.
fn rates(by_task: &[(String, usize, usize)], ks: &[usize]) -> Vec<PassRate> {
    ks.iter().filter_map(|k| PassRate::estimate(by_task, *k)).collect()
}

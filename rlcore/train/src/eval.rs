//! Held-out evaluation: unbiased pass@k, with intervals.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::{Config, Group, Json, Runner, Seed, Task, TaskSource, ensure_input};
use serde_json::json;

use crate::folder::FORMAT_VERSION;
use crate::progress;

/// Episodes that are held in memory at a time.
const CHUNK_EPISODES: usize = 4096;

/// The result of [`evaluate`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EvalReport {
    /// Its key in `eval.sets`, if it is of one of those.
    pub set: Option<String>,
    /// How many tasks.
    pub tasks: usize,
    /// Answers per task.
    pub samples: usize,
    /// Their temperature.
    pub temperature: f64,
    /// One for each `k` that was asked for.
    pub pass: Vec<PassRate>,
    /// The share of answers that were cut at the token limit.
    pub truncated: f64,
    /// Episodes lost through a failure of ours. They count neither way.
    pub faults: usize,
    /// For each task: its id, the answers that passed, and the answers that were tested.
    pub by_task: Vec<(String, usize, usize)>,
    /// For each language that tasks were set in: how many, and their pass rates.
    pub by_language: BTreeMap<String, (usize, Vec<PassRate>)>,
}

/// The chance that at least one of `k` answers passes every test, averaged over tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PassRate {
    /// How many answers.
    pub k: usize,
    /// The estimate.
    pub rate: f64,
    /// Its 95% interval, with the tasks taken as a sample of such tasks.
    pub interval: [f64; 2],
}

/// All tasks of a task file.
pub fn load_tasks(config: &Config, path: &str) -> Result<Vec<Task>> {
    config.build_named::<dyn TaskSource>("dataset", json!({ "path": path }))?.known().collect()
}

/// Answers each task `samples` times. Other sampling settings, and the seed, come from `config`.
pub async fn evaluate(
    runner: &Runner,
    tasks: &[Task],
    config: &Config,
    (samples, temperature): (usize, f64),
    ks: &[usize],
) -> Result<EvalReport> {
    for k in ks {
        ensure_input!(
            (1..=samples).contains(k),
            "pass@{k} needs k from 1 to the number of samples, {samples}"
        );
    }
    let mut sampling = config.eval.sampling(&config.sampling);
    (sampling.group_size, sampling.temperature) = (samples, temperature);
    let bar = progress::bar("evaluating", Some((tasks.len() * samples) as u64));
    let seeds = (0..).map(|index| Seed(config.seed).child("eval", index));
    let mut waiting = tasks.iter().cloned().zip(seeds).peekable();
    let (mut by_task, mut truncated) = (Vec::new(), 0);
    let mut languages = BTreeMap::<String, Vec<_>>::new();
    while waiting.peek().is_some() {
        let chunk = waiting.by_ref().take(CHUNK_EPISODES.div_ceil(samples)).collect();
        let groups = runner.groups(chunk, &sampling, &|| bar.inc(1)).await?;
        check_faults(&groups, config.train.max_fault_rate)?;
        for group in groups {
            let episodes = || group.episodes.iter().flatten();
            truncated += episodes().filter(|episode| is_truncated(episode)).count();
            let passed = episodes().filter(|episode| has_passed(episode)).count();
            let result = (group.task.id.clone(), passed, episodes().count());
            if let Some(language) = group.task.spec["language"].as_str() {
                let name = runner.toolchains().executor(language)?.names()[0];
                languages.entry(name.into()).or_default().push(result.clone());
            }
            by_task.push(result);
        }
    }
    let tested: usize = by_task.iter().map(|(_, _, tested)| tested).sum();
    // Faults may leave a small language without a rate.
    let rates = |tasks: &[_]| ks.iter().filter_map(|k| pass_rate(tasks, *k).ok()).collect();
    let by_language =
        languages.into_iter().map(|(name, tasks)| (name, (tasks.len(), rates(&tasks))));
    Ok(EvalReport {
        set: None,
        by_language: by_language.collect(),
        tasks: tasks.len(),
        samples,
        temperature,
        pass: ks.iter().map(|k| pass_rate(&by_task, *k)).collect::<Result<_>>()?,
        truncated: truncated as f64 / tested as f64,
        faults: tasks.len() * samples - tested,
        by_task,
    })
}

impl EvalReport {
    /// Everything but the tasks' own results, as one object.
    pub fn to_json(&self) -> Json {
        let mut row = json!({ "tasks": self.tasks, "samples": self.samples, "temperature": self.temperature });
        if let Some(set) = &self.set {
            row["set"] = set.as_str().into();
        }
        add_rates(&mut row, &self.pass);
        for (name, (tasks, rates)) in &self.by_language {
            row["languages"][name]["tasks"] = (*tasks).into();
            add_rates(&mut row["languages"][name], rates);
        }
        row["truncated"] = self.truncated.into();
        row["faults"] = self.faults.into();
        row
    }

    /// Its row of `eval.jsonl`, after `step` steps.
    pub fn to_row(&self, step: u64) -> Json {
        let mut row = self.to_json();
        (row["version"], row["step"]) = (FORMAT_VERSION.into(), step.into());
        row["by_task"] = json!(self.by_task);
        row
    }
}

impl std::fmt::Display for EvalReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pass.iter().try_for_each(|pass| write!(f, "{pass}, "))?;
        write!(f, "truncated {:.3} ({} tasks, ", self.truncated, self.tasks)?;
        match self.temperature {
            0.0 => write!(f, "greedy")?,
            temperature => write!(f, "{} samples at temperature {temperature}", self.samples)?,
        }
        if self.faults > 0 {
            write!(f, ", {} lost to faults", self.faults)?;
        }
        write!(f, ")")?;
        for (name, (tasks, rates)) in self.by_language.iter().filter(|_| self.by_language.len() > 1)
        {
            write!(f, "\n  {name}: ")?;
            rates.iter().try_for_each(|pass| write!(f, "{pass}, "))?;
            write!(f, "{tasks} tasks")?;
        }
        Ok(())
    }
}

impl std::fmt::Display for PassRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { k, rate, interval: [low, high] } = self;
        write!(f, "pass@{k} {rate:.3} [{low:.3}, {high:.3}]")
    }
}

/// Whether the episode was tested, and every tested trace passed.
pub(crate) fn has_passed(episode: &rlcore::Episode) -> bool {
    let mut results = episode.traces.iter().filter_map(rlcore::Trace::passed).peekable();
    results.peek().is_some() && results.all(|passed| passed)
}

pub(crate) fn is_truncated(episode: &rlcore::Episode) -> bool {
    episode.traces.iter().any(|trace| !trace.frozen && trace.truncated())
}

/// Fails when too many episodes were lost for the rest to mean anything.
pub(crate) fn check_faults(groups: &[Group], most: f64) -> Result<()> {
    let episodes = || groups.iter().flat_map(|group| &group.episodes);
    let faults: Vec<_> = episodes().filter_map(|episode| episode.as_ref().err()).collect();
    ensure!(
        faults.len() as f64 <= most * episodes().count() as f64,
        "{} of {} episodes were lost to faults, which is more than `train.max_fault_rate` ({most}). The first: {}",
        faults.len(),
        episodes().count(),
        faults[0].message
    );
    Ok(())
}

fn add_rates(row: &mut Json, rates: &[PassRate]) {
    for pass in rates {
        row[format!("pass@{}", pass.k)] = pass.rate.into();
        row[format!("pass@{}_interval", pass.k)] = pass.interval.as_slice().into();
    }
}

fn pass_rate(by_task: &[(String, usize, usize)], k: usize) -> Result<PassRate> {
    let tested = by_task.iter().filter(|(_, _, tested)| *tested >= k);
    let rates: Vec<f64> =
        tested.map(|(_, passed, tested)| pass_at_k(*tested, *passed, k)).collect();
    ensure!(!rates.is_empty(), "faults left no task with the {k} answers that pass@{k} needs");
    let tasks = rates.len() as f64;
    let rate = rates.iter().sum::<f64>() / tasks;
    let variance = rates.iter().map(|r| (r - rate).powi(2)).sum::<f64>() / tasks;
    // Wilson's interval, for as many coin tosses as would vary this much. Unlike the normal
    // interval, it keeps a width when every task passes or fails.
    let tosses = if variance > 1e-12 { tasks * rate * (1.0 - rate) / variance } else { tasks };
    let pull = 1.96_f64.powi(2) / tosses.min(by_task.iter().map(|task| task.2 as f64).sum());
    let centre = (rate + pull / 2.0) / (1.0 + pull);
    let radius = (pull * rate * (1.0 - rate) + pull * pull / 4.0).sqrt() / (1.0 + pull);
    Ok(PassRate {
        k,
        rate,
        interval: [(centre - radius).clamp(0.0, rate), (centre + radius).clamp(rate, 1.0)],
    })
}

/// Equation 1 of arXiv 2107.03374, as a product so that nothing overflows.
fn pass_at_k(tested: usize, passed: usize, k: usize) -> f64 {
    if tested - passed < k {
        return 1.0;
    }
    1.0 - (tested - passed + 1..=tested).map(|j| 1.0 - k as f64 / j as f64).product::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pass_at_k_has_its_worked_values() {
        assert!((pass_at_k(10, 3, 5) - 0.916_667).abs() < 1e-6);
        assert!((pass_at_k(8, 3, 1) - 0.375).abs() < 1e-12);
        assert_eq!((pass_at_k(8, 0, 4), pass_at_k(8, 5, 4)), (0.0, 1.0));
    }

    #[test]
    fn one_sample_a_task_gives_wilsons_interval() {
        for (passed, expected) in [(0, [0.0, 0.2775]), (8, [0.4902, 0.9433])] {
            let tasks: Vec<_> =
                (0..10).map(|task| (String::new(), usize::from(task < passed), 1)).collect();
            let interval = pass_rate(&tasks, 1).unwrap().interval;
            assert!(
                (interval[0] - expected[0]).abs() + (interval[1] - expected[1]).abs() < 2e-4,
                "{interval:?}"
            );
        }
    }
}

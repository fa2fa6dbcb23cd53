//! Evaluation: rolling out held-out tasks, a few at a time, and summing up their samples.

mod pass_rate;
mod report;
mod sample;
mod tally;

use std::pin::pin;
use std::rc::Rc;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use rlcore::{
    Config, Flaw, Group, Prepared, Purpose, Runner, Sampling, Seed, Task, TaskSize, TaskSource,
    ensure_input,
};
use serde_json::json;
use tokio::sync::OnceCell;

pub use self::pass_rate::PassRate;
pub use self::report::{EvalReport, FlawedTask};
pub use self::sample::Sample;
use self::tally::Tally;
use crate::progress;

/// An evaluation that faults have spoiled ends within this many more samples.
const FAULT_CHECK_SAMPLES: usize = 4096;

/// How tasks are evaluated.
#[non_exhaustive]
pub struct Evaluator<'a> {
    /// How completions are drawn. Its `group_size` is their number for each task.
    pub sampling: Sampling,
    /// The `k` of each pass@k.
    pub ks: &'a [usize],
    /// Changes each task before it is results, as a benchmark's protocol does.
    pub transform: &'a dyn Fn(Task) -> Result<Task>,
    runner: &'a Runner,
    config: &'a Config,
}

/// A task whose samples are being drawn.
struct Entry {
    group: Prepared,
    size: TaskSize,
    /// As it was read, which is how it is proved.
    task: Task,
    flaw: OnceCell<Option<Flaw>>,
}

/// All tasks of a task file.
pub fn load_tasks(config: &Config, path: &str) -> Result<Vec<Task>> {
    config
        .build_named::<dyn TaskSource>("dataset", json!({ "path": path, "held_out": true }))?
        .known()
        .collect()
}

impl<'a> Evaluator<'a> {
    /// Measures pass@1 with the `eval` table's settings.
    pub fn new(runner: &'a Runner, config: &'a Config) -> Self {
        Self {
            sampling: config.eval.sampling(&config.sampling),
            ks: &[1],
            transform: &Ok,
            runner,
            config,
        }
    }

    /// Rolls out the `count` tasks, and shows each sample to `keep`, in their order.
    pub async fn run(
        &self,
        tasks: impl Iterator<Item = Result<Task>>,
        count: usize,
        mut keep: impl FnMut(&Sample) -> Result<()>,
    ) -> Result<EvalReport> {
        let samples = self.sampling.group_size;
        for k in self.ks {
            ensure_input!(
                (1..=samples).contains(k),
                "pass@{k} needs k from 1 to the number of samples, {samples}"
            );
        }
        let bar = &progress::bar("evaluating", Some((count * samples) as u64));
        let entries = tasks.zip(0..).map(|(task, number)| self.enter(task?, number));
        let jobs = entries.flat_map(|entry| match entry {
            Ok(entry) => Vec::from_iter((0..samples).map(|index| Ok((entry.clone(), index)))),
            Err(error) => vec![Err(error)],
        });
        let jobs = jobs.map(|job| {
            let (entry, index) = job?;
            Ok((entry.size, async move {
                self.evaluate_one(&entry, index).await.inspect(|_| bar.inc(1))
            }))
        });
        let mut results = pin!(self.runner.in_order(jobs));
        let mut tally = Tally::default();
        while let Some((flaw, sample)) = results.try_next().await? {
            tally.flaws.extend(flaw);
            let Some(sample) = sample else { continue };
            keep(&sample)?;
            tally.add(sample);
            if tally.samples.is_multiple_of(FAULT_CHECK_SAMPLES) {
                tally.check_faults(self.config.train.max_fault_rate)?;
            }
        }
        tally.check_faults(self.config.train.max_fault_rate)?;
        tally.report(&self.sampling, self.ks)
    }

    fn enter(&self, task: Task, number: u64) -> Result<Rc<Entry>> {
        let size = TaskSize::of(&task);
        let seed = Seed(self.config.seed).child("eval", number);
        let group = self.runner.prepare((self.transform)(task.clone())?, &self.sampling, seed);
        Ok(Rc::new(Entry { group, size, task, flaw: OnceCell::new() }))
    }

    /// The task's flaw, with its first sample, and the sample unless the task is set aside.
    async fn evaluate_one(
        &self,
        entry: &Entry,
        index: usize,
    ) -> Result<(Option<FlawedTask>, Option<Sample>)> {
        // A benchmark's score compares with others only if it covers every task.
        let is_scored = entry.task.benchmark().is_some();
        let is_set_aside = !is_scored && self.prove(entry).await.is_some();
        let sample = if is_set_aside { None } else { Some(self.sample(entry, index).await?) };
        let flaw = if index == 0 { self.prove(entry).await.clone() } else { None };
        let task_id = entry.task.id.clone();
        Ok((flaw.map(|flaw| FlawedTask { task_id, flaw, is_scored }), sample))
    }

    /// A fault says nothing about a task. If it lasts, the task's samples meet it too.
    async fn prove<'e>(&self, entry: &'e Entry) -> &'e Option<Flaw> {
        let prove = async || {
            self.runner.prove(&entry.task, Purpose::Evaluation).await.unwrap_or_else(|error| {
                tracing::warn!("task `{}` could not be proved: {error:#}", entry.task.id);
                None
            })
        };
        entry.flaw.get_or_init(prove).await
    }

    async fn sample(&self, entry: &Entry, index: usize) -> Result<Sample> {
        let task = &entry.group.task;
        let episode = self.runner.eval_episode(&entry.group, &self.sampling, index).await?;
        let mut sample = Sample::new(&task.id, index, episode);
        if let Some(language) = task.language() {
            sample.language = Some(self.runner.toolchains().executor(language)?.names()[0].into());
        }
        Ok(sample)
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
    let first = faults.first().map_or("", |fault| &fault.message);
    check_fault_rate(faults.len(), episodes().count(), first, most)
}

fn check_fault_rate(faults: usize, episodes: usize, first: &str, most: f64) -> Result<()> {
    ensure!(
        faults as f64 <= most * episodes as f64,
        "{faults} of {episodes} episodes were lost to faults, which is more than `train.max_fault_rate` ({most}). The first: {first}"
    );
    Ok(())
}

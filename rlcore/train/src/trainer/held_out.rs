//! A run's evaluations. They draw their own seeds, so they leave training alone.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rlcore::run::{EVAL_SAMPLES, EVALS, EvalRow, VERSION};
use rlcore::{Config, Json, Task};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{Event, Trainer};
use crate::run_folder::logs::{self, RowKey};
use crate::run_folder::provenance::{TaskHash, short_hash};
use crate::run_folder::scalars::Scalars;
use crate::run_folder::{baseline, best, checkpoint};
use crate::{EvalReport, Evaluator, Sample, load_tasks};

/// One set of held-out tasks.
pub(super) struct HeldOut {
    /// Its key in `eval.sets`; `None` for `eval.tasks`.
    name: Option<String>,
    pub tasks: Vec<Task>,
    /// `None` if there are no tasks.
    pub hash: Option<String>,
    /// A hash of the tasks and of how they are sampled. Only results with the same one compare.
    pub measure: String,
}

/// Counts the evaluation tasks that are training tasks too, as the latter go by.
pub(super) struct Overlap<'a> {
    /// The evaluation tasks that have not gone by, under their prompts.
    unseen: HashMap<&'a str, Vec<&'a Task>>,
    total: usize,
}

impl HeldOut {
    /// `eval.tasks`, which may be empty, and then each of `eval.sets`.
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let named = config.eval.sets.iter().map(|(name, path)| (Some(name.clone()), path));
        let sets = [(None, &config.eval.tasks)].into_iter().chain(named);
        sets.map(|(name, path)| Self::load(name, path, config)).collect()
    }

    fn load(name: Option<String>, path: &str, config: &Config) -> Result<Self> {
        let tasks = match (path, &name) {
            ("", _) => Vec::new(),
            (_, None) => load_tasks(config, path)?,
            (_, Some(name)) => load_tasks(config, path).context(format!("`eval.sets.{name}`"))?,
        };
        let mut hash = TaskHash::default();
        hash.add(&tasks)?;
        let hash = hash.finish();
        let mut measured = vec![json!(hash), json!(config.eval.sampling(&config.sampling))];
        measured.extend(name.iter().map(|name| json!(name)));
        Ok(Self { name, tasks, hash, measure: short_hash(&measured.into()) })
    }

    /// A row of `eval_samples.jsonl`, for the evaluation with this `key`.
    fn sample_row(&self, key: &RowKey, sample: &Sample) -> Json {
        let mut row = json!({ "version": VERSION });
        if let Some(name) = &self.name {
            row["set"] = name.as_str().into();
        }
        for part in [json!(key), sample.to_json()] {
            for (name, value) in part.as_object().into_iter().flatten() {
                row[name] = value.clone();
            }
        }
        row
    }
}

impl<'a> Overlap<'a> {
    pub fn new(held_out: &'a [Task]) -> Self {
        let mut unseen = HashMap::<&str, Vec<&Task>>::new();
        for task in held_out {
            unseen.entry(task.prompt.as_str()).or_default().push(task);
        }
        Self { unseen, total: held_out.len() }
    }

    /// An id alone proves nothing, since two sets may both count from 0. Nor does a prompt, which
    /// tasks in different workspaces may share.
    pub fn add(&mut self, training: &[Task]) {
        for task in training {
            if let Some(alike) = self.unseen.get_mut(task.prompt.as_str()) {
                alike.retain(|other| other.id != task.id && other.spec != task.spec);
            }
        }
    }

    pub fn warn(&self) {
        let total = self.total;
        let shared = total - self.unseen.values().map(Vec::len).sum::<usize>();
        if shared > 0 {
            tracing::warn!(
                "the training tasks include {shared} of the {total} evaluation tasks, so the \
                 results may overstate what is learned. Evaluate on other tasks"
            );
        }
    }
}

impl Trainer {
    /// Evaluates at the start and every `eval.every` steps, and returns whether it is such a time.
    pub(super) fn evaluate_if_due(&mut self, runtime: &Runtime) -> Result<bool> {
        let is_due = self.done.is_multiple_of(self.config.eval.every);
        is_due.then(|| self.evaluate(runtime)).transpose()?;
        Ok(is_due)
    }

    pub(super) fn evaluate(&mut self, runtime: &Runtime) -> Result<()> {
        let eval = &self.config.eval;
        let greedy = (eval.greedy && eval.temperature > 0.0).then_some(("eval_greedy", (1, 0.0)));
        let modes = [("eval", (eval.samples, eval.temperature))].into_iter().chain(greedy);
        let sets = self.held_out.iter().filter(|set| !set.tasks.is_empty());
        for (set, (section, mode)) in
            sets.flat_map(|set| modes.clone().map(move |mode| (set, mode)))
        {
            // A resume starts with its checkpoint's evaluation, which may have been finished.
            let key = RowKey {
                step: self.done,
                temperature: Some(mode.1),
                measure: Some(set.measure.clone()),
            };
            if logs::has_evaluation(&self.folder, &key) {
                continue;
            }
            let shared = self.baselines.iter().find_map(|run| baseline::read(run, &key));
            let (row, samples, report) = if let Some((row, samples)) = shared {
                tracing::info!("another run has made this evaluation before training");
                (row, samples, None)
            } else {
                let measuring = self.interrupt.or_cancel(self.measure(set, mode, &key));
                let Some((report, samples)) = runtime.block_on(measuring)? else { break };
                (
                    EvalRow { measure: key.measure, ..report.to_row(self.done) },
                    samples,
                    Some(report),
                )
            };
            let section =
                set.name.iter().fold(section.into(), |all: String, name| all + "/" + name);
            if section == "eval" && eval.every > 0 {
                self.keep_if_best(&row)?;
            }
            // The samples come first, since a resume drops those that have no result.
            self.log(EVAL_SAMPLES, &samples)?;
            self.log(EVALS, std::slice::from_ref(&row))?;
            let scalars = Scalars::of(&section, &json!(row));
            self.trackers.add(&scalars);
            self.tensorboard.add(&scalars)?;
            if let Some(report) = report {
                (self.observer)(Event::Eval(self.done, &report));
            }
        }
        Ok(())
    }

    /// `mode` is the samples to a task, and their temperature. Also returns the samples' rows.
    async fn measure(
        &self,
        set: &HeldOut,
        mode: (usize, f64),
        key: &RowKey,
    ) -> Result<(EvalReport, Vec<Json>)> {
        let mut evaluator = Evaluator::new(&self.runner, &self.config);
        (evaluator.sampling.group_size, evaluator.sampling.temperature) = mode;
        let mut samples = Vec::new();
        let keep = |sample: &Sample| {
            samples.push(set.sample_row(key, sample));
            Ok(())
        };
        let tasks = set.tasks.iter().cloned().map(Ok);
        let mut report = evaluator.run(tasks, set.tasks.len(), keep).await?;
        report.set.clone_from(&set.name);
        Ok((report, samples))
    }

    fn keep_if_best(&self, result: &EvalRow) -> Result<()> {
        let Self { folder, config, policy, plugins, done, .. } = self;
        best::offer(folder, result, |path| {
            checkpoint::write(path, *done, plugins, &[], policy.as_ref(), config)
        })
    }
}

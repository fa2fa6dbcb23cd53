//! A run's evaluations. They draw their own seeds, so they leave training alone.

use anyhow::Result;
use rlcore::{Config, Json, Task};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::logs::{self, EVALS};
use crate::provenance::{TaskHash, short_hash};
use crate::{Event, Trainer, best, checkpoint, evaluate};

pub(crate) struct HeldOut {
    tasks: Vec<Task>,
    /// `None` if there are no tasks.
    pub hash: Option<String>,
    /// A hash of the tasks and of how they are answered. Only results with the same one compare.
    pub measure: String,
}

impl HeldOut {
    pub fn new(tasks: Vec<Task>, config: &Config) -> Result<Self> {
        let mut hash = TaskHash::default();
        hash.add(&tasks)?;
        let hash = hash.finish();
        let measure = short_hash(&json!([hash, config.eval.sampling(&config.sampling)]));
        Ok(Self { tasks, hash, measure })
    }
}

impl Trainer {
    /// Evaluates at the start and every `eval.every` steps, and returns whether it is such a time.
    pub(crate) fn evaluate_if_due(&mut self, runtime: &Runtime) -> Result<bool> {
        let is_due = self.done.is_multiple_of(self.config.eval.every);
        is_due.then(|| self.evaluate(runtime)).transpose()?;
        Ok(is_due)
    }

    pub(crate) fn evaluate(&mut self, runtime: &Runtime) -> Result<()> {
        let (eval, tasks) = (&self.config.eval, &self.held_out.tasks);
        let greedy = (eval.greedy && eval.temperature > 0.0).then_some(("eval_greedy", (1, 0.0)));
        let ways = [("eval", (eval.samples, eval.temperature))].into_iter().chain(greedy);
        for (section, way) in ways.filter(|_| !tasks.is_empty()) {
            // A resume starts with its checkpoint's evaluation, which may have been finished.
            let key = json!({ "step": self.done, "temperature": way.1, "measure": self.held_out.measure });
            if logs::holds(&self.folder, EVALS, &key) {
                continue;
            }
            let evaluation = evaluate(&self.runner, tasks, &self.config, way, &[1]);
            let Some(report) = runtime.block_on(self.interrupt.or_cancel(evaluation))? else {
                break;
            };
            let mut row = report.to_row(self.done);
            row["measure"] = self.held_out.measure.as_str().into();
            if section == "eval" && eval.every > 0 {
                self.keep_if_best(&row)?;
            }
            self.log(EVALS, std::slice::from_ref(&row))?;
            self.board.add(section, &row)?;
            (self.observer)(Event::Eval(self.done, &report));
        }
        Ok(())
    }

    fn keep_if_best(&self, result: &Json) -> Result<()> {
        let Self { folder, config, policy, plugins, done, .. } = self;
        best::offer(folder, result, |path| {
            checkpoint::write(path, *done, plugins, policy.as_ref(), config)
        })
    }
}

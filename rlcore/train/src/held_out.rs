//! A run's evaluations. They draw their own seeds, so they leave training alone.

use anyhow::Result;
use rlcore::Task;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::logs::{self, EVALS};
use crate::provenance::TaskHash;
use crate::{EvalReport, Event, Trainer, best, checkpoint, evaluate};

pub(crate) struct HeldOut {
    tasks: Vec<Task>,
    /// `None` if there are no tasks.
    pub hash: Option<String>,
}

impl HeldOut {
    pub fn new(tasks: Vec<Task>) -> Result<Self> {
        let mut hash = TaskHash::default();
        hash.add(&tasks)?;
        Ok(Self { tasks, hash: hash.finish() })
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
            let evaluation = evaluate(&self.runner, tasks, &self.config, way, &[1]);
            let Some(report) = runtime.block_on(self.interrupt.or_cancel(evaluation))? else {
                break;
            };
            if section == "eval" && eval.every > 0 {
                self.keep_if_best(&report)?;
            }
            let row = report.to_row(self.done);
            // A resume repeats the evaluation of its checkpoint, which may have been cut short.
            if !logs::holds(&self.folder, EVALS, &row) {
                self.log(EVALS, std::slice::from_ref(&row))?;
                self.board.add(section, &row)?;
            }
            (self.observer)(Event::Eval(self.done, &report));
        }
        Ok(())
    }

    fn keep_if_best(&self, report: &EvalReport) -> Result<()> {
        let Self { config, policy, plugins, done, .. } = self;
        let measure = json!({ "tasks": self.held_out.hash, "sampling": config.eval.sampling(&config.sampling) });
        best::offer(&self.folder, report.to_row(*done), measure, |path| {
            checkpoint::write(path, *done, plugins, policy.as_ref(), config)
        })
    }
}

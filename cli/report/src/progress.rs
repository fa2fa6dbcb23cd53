//! What the terminal shows of a run that is going on.

use anyhow::Result;
use rlcore::Verdict;
use rlcore::run::{EvalRow, METRICS, MetricsRow};

use crate::diagnostics::Monitor;
use crate::failures::Failures;
use crate::run::for_each_row;
use crate::trend::Trend;
use crate::{Diagnostic, Run};

/// Follows a run's rows, in their order, in bounded memory.
#[derive(Default)]
pub struct Progress {
    monitor: Monitor,
    reward: Trend,
    held_out: Option<String>,
    failures: Failures,
}

impl Progress {
    /// One that has seen the steps of `run` up to `done`, but not their verdicts.
    pub fn after(run: &Run, done: u64) -> Result<Self> {
        Ok(Self::replay(run, done, |_| {})?.0)
    }

    /// Takes a row of `metrics.jsonl`.
    pub fn step(&mut self, row: &MetricsRow) {
        self.monitor.step(row);
        row.reward.into_iter().for_each(|reward| self.reward.add(reward));
    }

    /// Takes a row of `eval.jsonl`. All must have been sampled alike.
    pub fn evaluation(&mut self, row: &EvalRow) {
        self.monitor.evaluation(row);
        let (metric, step) = (row.summary.metric, row.step);
        self.held_out =
            row.score().map(|score| format!("held-out {metric} {score:.3} at step {step}"));
    }

    /// Takes the verdict on a training completion.
    pub fn verdict(&mut self, verdict: &Verdict) {
        self.failures.add(verdict);
    }

    /// Those that hold after the last step.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.monitor.diagnostics()
    }

    /// The reward's trend with the last held-out result, and the commonest failure.
    pub fn lines(&self) -> Vec<String> {
        let trend = self.reward.is_known().then(|| format!("reward {}", self.reward));
        let results = Vec::from_iter(trend.into_iter().chain(self.held_out.clone())).join(", ");
        let failure = self.failures.commonest().map(|failure| format!("failures: {failure}"));
        [results].into_iter().chain(failure).filter(|line| !line.is_empty()).collect()
    }

    /// Goes through a run up to step `last`, and shows `visit` each step's row. Also returns how many
    /// were unreadable.
    pub(crate) fn replay(
        run: &Run,
        last: u64,
        mut visit: impl FnMut(&MetricsRow),
    ) -> Result<(Self, usize)> {
        let mut progress = Self::default();
        run.evaluation(0).into_iter().for_each(|one| progress.evaluation(one));
        let unreadable = for_each_row(&run.folder, METRICS, |row: MetricsRow| {
            if row.step <= last {
                visit(&row);
                progress.step(&row);
                run.evaluation(row.step).into_iter().for_each(|one| progress.evaluation(one));
            }
        })?;
        Ok((progress, unreadable))
    }
}

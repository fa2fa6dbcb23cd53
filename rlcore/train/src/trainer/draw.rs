//! Drawing a step's tasks, and replacing those that are set aside.
//!
//! Each draw depends only on its seed and on what the earlier ones showed of their tasks, and never
//! on which proofs were cached. So a resumed run draws the same tasks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, stream};
use rlcore::{Flaw, FlawCounts, Purpose, Seed, Task, ensure_input};

use super::Trainer;
use super::rollout::StepRollout;

/// A source that gives this many unusable tasks in a row ends the run.
const MAX_SKIPPED: u64 = 20;
/// And so does one whose tasks are set aside this many times in a row.
const MAX_SET_ASIDE: usize = 1000;
/// How many of the tasks that are set aside get a warning of their own.
const MAX_WARNINGS: usize = 10;

/// The tasks that this process has set aside, by id.
#[derive(Default)]
pub(super) struct SetAside(HashMap<String, Flaw>);

impl Trainer {
    /// Up to `count` proved tasks, for the slots of `step` from `first` on. The time, and the tasks
    /// that are set aside, are added to `rollout`.
    pub(super) async fn draw_all(
        &mut self,
        step: u64,
        first: u64,
        count: usize,
        rollout: &mut StepRollout,
    ) -> Result<Arc<[Task]>> {
        let start = Instant::now();
        let seeds = (first..).take(count).map(|slot| self.seed(step).child("task", slot));
        let mut open_slots = Vec::from_iter(seeds);
        let mut tasks = Vec::new();
        let mut in_a_row = 0;
        while !open_slots.is_empty() {
            let mut drawn = Vec::new();
            for seed in std::mem::take(&mut open_slots) {
                let Some(task) = self.draw(seed).await? else { break };
                drawn.push((task, seed));
            }
            let flaws = self.prove_all(&drawn).await;
            for ((task, seed), flaw) in drawn.into_iter().zip(flaws) {
                let Some(flaw) = flaw else {
                    tasks.push(task);
                    in_a_row = 0;
                    continue;
                };
                rollout.set_aside.add(&flaw);
                self.set_aside.add(task.id, flaw);
                open_slots.push(seed.child("set aside", 0));
                in_a_row += 1;
                ensure_input!(
                    in_a_row < MAX_SET_ASIDE,
                    "no task is left to train on: the last {in_a_row} draws were all set aside. {}",
                    self.set_aside
                );
            }
        }
        rollout.drawing += start.elapsed();
        Ok(tasks.into())
    }

    /// A fault says nothing about a task, which keeps its slot. If the fault lasts, the task's
    /// episodes meet it too, and count against `train.max_fault_rate`.
    async fn prove_all(&self, drawn: &[(Task, Seed)]) -> Vec<Option<Flaw>> {
        let prove = async |(task, _): &(Task, Seed)| {
            self.runner.prove(task, Purpose::Training).await.unwrap_or_else(|error| {
                tracing::warn!("task `{}` could not be proved: {error:#}", task.id);
                None
            })
        };
        stream::iter(drawn).map(prove).buffered(self.config.train.concurrency).collect().await
    }

    /// The next task that can be used. One that was not known ahead is checked only now.
    async fn draw(&mut self, mut seed: Seed) -> Result<Option<Task>> {
        let demonstrates = self.algorithm.needs().demonstrations;
        for skipped in 1.. {
            if self.tasks.wants_device() {
                self.policy.make_room();
            }
            let Some(task) = self.tasks.next(seed).await? else { break };
            let mut checked = self.runner.check_task(&task);
            if demonstrates {
                checked = checked.and_then(|()| self.runner.check_demonstration(&task));
            }
            match checked {
                Ok(()) => return Ok(Some(task)),
                Err(error) if skipped < MAX_SKIPPED => tracing::warn!("skipping {error:#}"),
                Err(error) => {
                    return Err(error.context(format!("{skipped} tasks in a row cannot be used")));
                }
            }
            seed = seed.child("skipped", skipped);
        }
        Ok(None)
    }
}

impl SetAside {
    /// Warns of how many there are, if there are any.
    pub(super) fn report(&self) {
        if !self.0.is_empty() {
            tracing::warn!("{self}");
        }
    }

    fn add(&mut self, id: String, flaw: Flaw) {
        if self.0.len() < MAX_WARNINGS && !self.0.contains_key(&id) {
            tracing::warn!("task `{id}` is set aside: {flaw}");
        }
        self.0.insert(id, flaw);
    }
}

impl std::fmt::Display for SetAside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = FlawCounts::from_iter(self.0.values());
        write!(
            f,
            "Training tasks set aside: {counts}. `temper tasks check` says what is wrong with each"
        )
    }
}

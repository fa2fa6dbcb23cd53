//! Checking and rolling out any number of tasks, with only a few of them in memory.

use std::sync::Arc;

use anyhow::Result;
use futures::{Stream, StreamExt, stream};
use tokio::sync::Semaphore;

use super::{Rollout, Runner, to_fault};
use crate::{Episode, Fault, Json, Purpose, Sampling, Seed, Task};

/// The size of all tasks that are held at once. One task's tests may take megabytes.
const HELD_BYTES: usize = 128 << 20;
/// Tasks in one call of [`Env::check_all`](super::Env::check_all).
const CHECKED_AT_ONCE: usize = 1024;
/// Results that may wait for an earlier, slower one.
const LOOKAHEAD: usize = 4096;

/// A task as all episodes of its group get it.
pub struct Prepared {
    /// The task, after [`Env::prepare`](super::Env::prepare).
    pub task: Task,
    /// The group's seed, unless the task could not be prepared.
    seed: Result<Seed, Fault>,
}

impl Runner {
    /// Like [`Runner::check`], for tasks that need not fit in memory together.
    pub async fn check_each(&self, mut tasks: impl Iterator<Item = Result<Task>>) -> Result<()> {
        let sampling = Sampling::default();
        let cx = self.rollout(&sampling, Seed(0));
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut seen = 0;
        while let Some(task) = tasks.next().transpose()? {
            seen += 1;
            if let Err(first) = self.check_task(&task) {
                return Err(self.count_refused(first, seen, tasks));
            }
            self.toolchains.check_for(&task).await?;
            bytes += size(&task);
            batch.push(task);
            if batch.len() == CHECKED_AT_ONCE || bytes >= HELD_BYTES {
                self.env.check_all(&cx, &std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        if batch.is_empty() { Ok(()) } else { self.env.check_all(&cx, &batch).await }
    }

    /// Settles what the episodes of the group with this seed have in common.
    pub fn prepare(&self, task: Task, sampling: &Sampling, seed: Seed) -> Prepared {
        match self.env.prepare(&self.rollout(sampling, seed), task.clone()) {
            Ok(task) => Prepared { task, seed: Ok(seed) },
            Err(error) => Prepared { seed: Err(to_fault(&task, &error)), task },
        }
    }

    /// Rolls out the group's episode number `index`, as [`Runner::groups`] would, but for an
    /// evaluation.
    pub async fn eval_episode(
        &self,
        group: &Prepared,
        sampling: &Sampling,
        index: usize,
    ) -> Result<Result<Episode, Fault>> {
        self.group_episode(self.sampler.as_ref(), group, sampling, index, Purpose::Evaluation).await
    }

    /// The results of `jobs` in their order, each of which works on the task that comes with it. A
    /// job starts as soon as any other ends, within `train.concurrency` and a bound on memory.
    pub fn in_order<T, F: Future<Output = Result<T>>>(
        &self,
        jobs: impl Iterator<Item = Result<(TaskSize, F)>>,
    ) -> impl Stream<Item = Result<T>> {
        let least = (HELD_BYTES / self.concurrency).max(1);
        let room = Arc::new(Semaphore::new(HELD_BYTES));
        let admit = move |job: Result<(TaskSize, F)>| {
            let room = room.clone();
            async move {
                let (TaskSize(bytes), job) = job?;
                let permit = room.acquire_many_owned(bytes.clamp(least, HELD_BYTES) as u32).await?;
                anyhow::Ok((permit, job))
            }
        };
        let run = async |admitted: Result<(_, F)>| {
            let (_permit, job) = admitted?;
            job.await
        };
        stream::iter(jobs).then(admit).map(run).buffered(LOOKAHEAD.max(self.concurrency))
    }

    pub(super) async fn group_episode(
        &self,
        sampler: &dyn crate::Sampler,
        group: &Prepared,
        sampling: &Sampling,
        index: usize,
        purpose: Purpose,
    ) -> Result<Result<Episode, Fault>> {
        let seed = match &group.seed {
            Ok(seed) => *seed,
            Err(fault) => return Ok(Err(fault.clone())),
        };
        let cx = self.rollout(sampling, seed.child("episode", index as u64));
        self.attempt(&Rollout { sampler, group: Some(seed), purpose, ..cx }, &group.task).await
    }

    /// The error of the `seen`th task, with the count of those in `rest` that have one too.
    fn count_refused(
        &self,
        first: anyhow::Error,
        seen: usize,
        rest: impl Iterator<Item = Result<Task>>,
    ) -> anyhow::Error {
        let mut refused = 1;
        let mut total = seen;
        for task in rest.map_while(Result::ok) {
            refused += usize::from(self.check_task(&task).is_err());
            total += 1;
        }
        match refused {
            1 => first,
            _ => first.context(format!("{refused} of {total} tasks are refused. The first")),
        }
    }
}

/// About how much memory a task takes.
#[derive(Clone, Copy, Debug)]
pub struct TaskSize(usize);

impl TaskSize {
    /// That of `task`.
    pub fn of(task: &Task) -> Self {
        Self(size(task))
    }
}

fn size(task: &Task) -> usize {
    let mut bytes = task.prompt.len();
    let mut open = vec![&task.spec];
    while let Some(value) = open.pop() {
        bytes += size_of::<Json>();
        match value {
            Json::String(text) => bytes += text.len(),
            Json::Array(items) => open.extend(items),
            Json::Object(fields) => open.extend(fields.values()),
            _ => {}
        }
    }
    bytes
}

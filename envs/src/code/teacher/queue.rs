//! The journal between the producer, which fills it, and the learner, which draws from it.
//!
//! What a draw gives depends on the journal, the groups so far and its seed, and never on the clock.
//! Repeats do come from waiting, so the row that ends them records how many there were.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rlcore::{Seed, Task};
use serde::{Deserialize, Serialize};
use temper_model_servers::Outage;
use tokio::sync::Notify;

use super::journal::Journal;
use super::settings::Settings;
use super::stats::SynthStats;
use super::variations::Originals;
use crate::data::curriculum::labels::Labels;
use crate::data::curriculum::{CANDIDATES, Curriculum};

/// The last problems, among which repeats are chosen.
const RECENT: usize = 1024;
const AFTER_REPEATS: &str = "after_repeats";

pub(super) struct ProblemQueue {
    state: Mutex<QueueState>,
    /// Each has one listener, so that no signal is lost.
    pub filled: Notify,
    pub drawn: Notify,
}

pub(super) struct QueueState {
    pub journal: Journal,
    /// The rows that have been drawn.
    pub used: usize,
    /// The problems to keep ready.
    pub target: usize,
    pub cursor: Cursor,
    pub curriculum: Curriculum,
    pub originals: Originals,
    pub stats: SynthStats,
    /// Why no more will be made.
    pub end: Option<anyhow::Error>,
}

/// Where a run stands in its journal. Checkpoints hold it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The id of the newest row that has been drawn. Positions change when the journal is trimmed.
    pub last: Option<String>,
    /// Repeats since then, and in all.
    pub streak: u64,
    pub repeats: u64,
    /// The repeats that are still allowed.
    credit: u64,
}

impl ProblemQueue {
    pub fn new(
        journal: Journal,
        used: usize,
        target: usize,
        cursor: Cursor,
        curriculum: Curriculum,
        originals: Originals,
    ) -> Self {
        let state = QueueState {
            journal,
            used,
            target,
            cursor,
            curriculum,
            originals,
            stats: SynthStats::default(),
            end: None,
        };
        Self { state: Mutex::new(state), filled: Notify::new(), drawn: Notify::new() }
    }

    /// Takes note of why generation has stopped, and returns whether that is for good.
    pub fn fail(&self, failure: anyhow::Error) -> bool {
        let mut state = self.lock();
        let ready = state.ready();
        if ready > 0 {
            tracing::warn!("only {ready} problems are left: {failure:#}");
        }
        // A teacher that is away may be back before it is needed.
        state.end = Some(failure).filter(|failure| ready == 0 || !failure.is::<Outage>());
        self.filled.notify_one();
        state.end.is_some()
    }

    pub fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl QueueState {
    /// The problems that have not been drawn.
    pub fn ready(&self) -> usize {
        self.journal.len() - self.used
    }

    pub fn add(&mut self, mut task: Task, limit_mib: f64) -> Result<()> {
        if self.ready() == 0 && self.cursor.streak > 0 {
            task.spec["extra"][AFTER_REPEATS] = self.cursor.streak.into();
        }
        self.journal.append(&task)?;
        self.journal.sync()?;
        // The last one drawn stays, since the place names it.
        self.used -= self.journal.trim(limit_mib, self.used.saturating_sub(1))?;
        Ok(())
    }

    /// What the journal says comes next, if it says.
    pub fn draw(&mut self, settings: &Settings, seed: Seed) -> Result<Option<Task>> {
        if self.ready() == 0 {
            return Ok(None);
        }
        let task = self.journal.get(self.used)?;
        let repeats = task.spec["extra"][AFTER_REPEATS].as_u64().unwrap_or(0);
        if self.cursor.streak < repeats && self.used > 0 && settings.reuse > 0 {
            return self.repeat(seed).map(Some);
        }
        let reuse = u64::from(settings.reuse);
        self.cursor.credit = (self.cursor.credit + reuse).min(reuse * RECENT as u64);
        self.used += 1;
        self.cursor.last = Some(task.id.clone());
        self.cursor.streak = 0;
        Ok(Some(task))
    }

    pub fn may_repeat(&self) -> bool {
        self.cursor.credit > 0 && self.used > 0
    }

    /// A recent problem again. One must have been drawn.
    pub fn repeat(&mut self, seed: Seed) -> Result<Task> {
        let back = |index| seed.child("repeat", index).0 as usize % self.used.min(RECENT);
        let tasks =
            (0..CANDIDATES as u64).map(|index| self.journal.get(self.used - 1 - back(index)));
        let mut tasks = tasks.collect::<Result<Vec<_>>>()?;
        let labels = Vec::from_iter(tasks.iter().map(Labels::of));
        let Cursor { streak, repeats, credit, .. } = &mut self.cursor;
        *streak += 1;
        *repeats += 1;
        *credit = credit.saturating_sub(1);
        Ok(tasks.swap_remove(self.curriculum.choose_task(&Vec::from_iter(&labels), seed)))
    }
}

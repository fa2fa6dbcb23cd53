//! Back-pressure: so many requests go on at once, so many wait in order, and the rest come back later.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{Reply, until};

pub(super) struct Gate {
    pub capacity: usize,
    turns: Arc<Semaphore>,
    most_waiting: usize,
    running: Arc<AtomicUsize>,
    waiting: Arc<AtomicUsize>,
}

/// The right to go on, until it is dropped.
pub(super) struct Turn {
    _permit: OwnedSemaphorePermit,
    _counted: Counted,
}

/// Is one of a count while it lives.
struct Counted(Arc<AtomicUsize>);

impl Gate {
    pub fn new(capacity: usize, most_waiting: usize) -> Self {
        let (running, waiting) = Default::default();
        Self { capacity, turns: Arc::new(Semaphore::new(capacity)), most_waiting, running, waiting }
    }

    pub async fn enter(&self, deadline: Option<Instant>) -> Result<Turn, Reply> {
        let busy = || Reply::refusal(StatusCode::TOO_MANY_REQUESTS, "the worker is busy");
        let permit = match self.turns.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let (ahead, _counted) = Counted::new(&self.waiting);
                if ahead >= self.most_waiting && !self.is_closed() {
                    return Err(busy());
                }
                let permit = until(deadline, self.turns.clone().acquire_owned()).await;
                permit.ok_or_else(busy)?.map_err(|_| Reply::stopping())?
            }
        };
        Ok(Turn { _permit: permit, _counted: Counted::new(&self.running).1 })
    }

    /// Sends away all who wait, and all who come later.
    pub fn close(&self) {
        self.turns.close();
    }

    pub fn is_closed(&self) -> bool {
        self.turns.is_closed()
    }

    pub fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }
}

impl Counted {
    /// Also gives the count before.
    fn new(count: &Arc<AtomicUsize>) -> (usize, Self) {
        (count.fetch_add(1, Relaxed), Self(count.clone()))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

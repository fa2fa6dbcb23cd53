//! Admission control: so many requests run at once, so many wait in order, and the rest get 429.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};
use tokio::time::Instant;

use super::{Reply, until};

pub(super) struct AdmissionQueue {
    pub capacity: usize,
    running: Arc<Semaphore>,
    max_waiting: usize,
    waiting: Semaphore,
}

/// The right to run, until it is dropped.
pub(super) type Permit = OwnedSemaphorePermit;

impl AdmissionQueue {
    pub fn new(capacity: usize, max_waiting: usize) -> Self {
        let running = Arc::new(Semaphore::new(capacity));
        Self { capacity, running, max_waiting, waiting: Semaphore::new(max_waiting) }
    }

    pub async fn acquire(&self, deadline: Option<Instant>) -> Result<Permit, Reply> {
        let busy = || Reply::error(StatusCode::TOO_MANY_REQUESTS, "the worker is busy");
        match self.running.clone().try_acquire_owned() {
            Ok(permit) => Ok(permit),
            Err(TryAcquireError::Closed) => Err(Reply::stopping()),
            Err(TryAcquireError::NoPermits) => {
                let _queued = self.waiting.try_acquire().map_err(|_| busy())?;
                let permit = until(deadline, self.running.clone().acquire_owned()).await;
                permit.ok_or_else(busy)?.map_err(|_| Reply::stopping())
            }
        }
    }

    /// Refuses the requests that wait, and all later ones.
    pub fn close(&self) {
        self.running.close();
    }

    pub fn is_closed(&self) -> bool {
        self.running.is_closed()
    }

    pub fn running(&self) -> usize {
        self.capacity - self.running.available_permits()
    }

    pub fn waiting(&self) -> usize {
        self.max_waiting - self.waiting.available_permits()
    }
}

//! Measures how long a sampler has work, and holds its requests to the step's budget.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Adapter, Budget, Completion, Request, Sampler};
use tokio::sync::Notify;

/// One step's sampler. It counts the time during which at least one request is open.
pub(super) struct StepSampler {
    pub budget: Arc<Budget>,
    /// Holds a permit once there has been a request.
    pub requested: Notify,
    sampler: Arc<dyn Sampler>,
    clock: Mutex<Clock>,
}

struct Clock {
    open: usize,
    since: Instant,
    busy: Duration,
}

/// Closes a request, also one that is cancelled.
struct Open<'a>(&'a StepSampler);

impl StepSampler {
    pub fn new(sampler: Arc<dyn Sampler>, budget: Budget) -> Self {
        let clock = Mutex::new(Clock { open: 0, since: Instant::now(), busy: Duration::ZERO });
        Self { budget: Arc::new(budget), requested: Notify::new(), sampler, clock }
    }

    /// The time counted since the last call.
    pub fn take(&self) -> Duration {
        std::mem::take(&mut self.updated_clock().busy)
    }

    fn updated_clock(&self) -> MutexGuard<'_, Clock> {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        let since = std::mem::replace(&mut clock.since, Instant::now());
        if clock.open > 0 {
            clock.busy += since.elapsed();
        }
        clock
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.updated_clock().open -= 1;
    }
}

#[async_trait]
impl Sampler for StepSampler {
    async fn sample(&self, mut request: Request) -> Result<Completion> {
        request.budget = Some(self.budget.clone());
        self.updated_clock().open += 1;
        let _open = Open(self);
        self.requested.notify_one();
        self.sampler.sample(request).await
    }

    async fn load(&self, adapter: &Adapter, version: u64) -> Result<()> {
        self.sampler.load(adapter, version).await
    }
}

//! The queue of a sandbox on this machine. Waiting in it is not charged to a command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result};
use rlcore::{Command, Outcome, ensure_input};
use tokio::sync::Semaphore;

use super::meter::cores;

/// Commands that are timed by the clock may sleep for minutes, and so have more slots than cores.
const CLOCKED_PER_CORE: usize = 4;

#[derive(Clone)]
pub(crate) struct Slots {
    metered: Arc<Semaphore>,
    clocked: Arc<Semaphore>,
    /// How many commands that are timed by their CPU time run at once.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) count: usize,
}

/// Tells a command's supervisor when nobody waits for it any more.
struct CancelOnDrop(Arc<AtomicBool>);

pub(crate) fn check_concurrency(concurrency: Option<usize>) -> Result<()> {
    if let Some(count) = concurrency {
        ensure_input!(
            (1..=4096).contains(&count),
            "`concurrency` is {count}, but must be from 1 to 4096"
        );
    }
    Ok(())
}

impl Slots {
    /// One for each core, unless `concurrency` is set.
    pub(crate) fn new(concurrency: Option<usize>) -> Self {
        let slots = |count| Arc::new(Semaphore::new(count));
        let count = concurrency.unwrap_or_else(cores);
        let metered = slots(count);
        let shared = concurrency.map(|_| metered.clone());
        Self {
            count,
            metered,
            clocked: shared.unwrap_or_else(|| slots(CLOCKED_PER_CORE * cores())),
        }
    }

    /// Runs `supervise` on a blocking thread once a slot is free. Its flag is raised if this future
    /// is dropped.
    pub(crate) async fn run(
        &self,
        command: Command,
        supervise: impl FnOnce(&Command, &AtomicBool) -> Result<Outcome> + Send + 'static,
    ) -> Result<Outcome> {
        crate::sandbox::spec::check_seconds(command.limits.seconds)?;
        let slots = if command.clock_seconds.is_some() { &self.clocked } else { &self.metered };
        let slot = slots.clone().acquire_owned().await?;
        let cancel = CancelOnDrop(Arc::default());
        let cancelled = cancel.0.clone();
        let run = move || {
            let _slot = slot;
            supervise(&command, &cancelled)
        };
        tokio::task::spawn_blocking(run).await.context("the sandbox's supervisor failed")?
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

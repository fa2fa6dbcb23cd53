//! How many containers and commands there are, and the containers that are started ahead of need.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::ContainerConfig;
use super::channel::Container;
use super::engine::Engine;
use crate::sync::lock;

/// If nothing has happened for this long, those who hold the slots may all be waiting for another.
const STALL: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    slots: Arc<Semaphore>,
    commands: Semaphore,
    activity: Mutex<Activity>,
    /// Never used, with their options, and oldest first.
    spares: Mutex<VecDeque<(Vec<String>, Container)>>,
    most_spares: usize,
}

/// Work on a container, during which nobody is taken to be stuck.
pub(super) struct Busy<'a>(&'a Pool);

struct Activity {
    busy: usize,
    last: Instant,
}

impl Pool {
    pub(super) fn new(config: &ContainerConfig) -> Self {
        Self {
            slots: Arc::new(Semaphore::new(config.containers)),
            commands: Semaphore::new(config.concurrency.unwrap_or(config.containers)),
            activity: Mutex::new(Activity { busy: 0, last: Instant::now() }),
            spares: Mutex::default(),
            most_spares: config.warm,
        }
    }

    /// Waits for a container slot. We cannot tell who already holds one, so each stall lets one
    /// caller in without.
    pub(super) async fn slot(&self) -> Result<Option<OwnedSemaphorePermit>> {
        let mut free = std::pin::pin!(self.slots.clone().acquire_owned());
        loop {
            if let Ok(slot) = timeout(STALL / 10, &mut free).await {
                return Ok(Some(slot?));
            }
            let mut activity = lock(&self.activity);
            if activity.busy == 0 && activity.last.elapsed() >= STALL {
                activity.last = Instant::now();
                return Ok(None);
            }
        }
    }

    pub(super) async fn command_permit(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.commands.acquire().await?)
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        lock(&self.activity).busy += 1;
        Busy(self)
    }

    /// A container that nobody has used, which may still be starting.
    pub(super) fn take(&self, engine: &Arc<Engine>, options: &[String]) -> Result<Container> {
        let mut spares = lock(&self.spares);
        spares.retain(|(_, spare)| !spare.has_ended());
        let index = spares.iter().position(|(its, _)| its == options);
        let spare = index.and_then(|index| spares.remove(index));
        drop(spares);
        spare.map_or_else(|| Container::start(engine, options), |(_, spare)| Ok(spare))
    }

    /// Starts one for the next episode that wants these options, in place of the oldest other.
    pub(super) fn start_spare(&self, engine: &Arc<Engine>, options: Vec<String>) {
        let mut spares = lock(&self.spares);
        if spares.len() >= self.most_spares {
            let Some(index) = spares.iter().position(|(its, _)| *its != options) else { return };
            spares.remove(index);
        }
        // The episode that needs it will meet the same failure, and report it.
        if let Ok(spare) = Container::start(engine, &options) {
            spares.push_back((options, spare));
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.activity);
        activity.busy -= 1;
        activity.last = Instant::now();
    }
}

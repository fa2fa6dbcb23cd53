//! Sampling and learning take turns on a device. So their activations never add up, and nothing
//! comes into a step that is being recorded.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct Turns {
    /// Whoever is next holds this while it waits for the device.
    next: Mutex<()>,
    device: Mutex<()>,
    /// How many requests the sampler has.
    open: Mutex<usize>,
    closed: Condvar,
}

/// Counts as a request of the sampler's while it lives.
pub(crate) struct Open<'a>(&'a Turns);

impl Turns {
    /// Waits until the device is free.
    pub fn take(&self) -> MutexGuard<'_, ()> {
        let _next = lock(&self.next);
        lock(&self.device)
    }

    /// Also waits until the sampler has no work. Its answers are then in their sandboxes while the
    /// learner computes. `train.staleness` bounds that work.
    pub fn take_last(&self) -> MutexGuard<'_, ()> {
        drop(self.closed.wait_while(lock(&self.open), |open| *open > 0));
        self.take()
    }

    pub fn open(&self) -> Open<'_> {
        *lock(&self.open) += 1;
        Open(self)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        *lock(&self.0.open) -= 1;
        self.0.closed.notify_all();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

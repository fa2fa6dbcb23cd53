//! A lock that gives the device to sampling or to learning. Their activations therefore never add
//! up, and no other launch enters a graph that is being captured.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct DeviceLock {
    /// Held while waiting for `device`, so that a thread that has just unlocked cannot jump the
    /// queue.
    turnstile: Mutex<()>,
    device: Mutex<()>,
    /// How many sampling requests are pending.
    pending: Mutex<usize>,
    finished: Condvar,
}

/// Counts as a pending sampling request until it is dropped.
pub(crate) struct PendingRequest<'a>(&'a DeviceLock);

impl DeviceLock {
    /// Waits until the device is free.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        let _turnstile = lock(&self.turnstile);
        lock(&self.device)
    }

    /// Also waits until the sampler is idle, so that its completions are judged while the learner
    /// computes. `train.staleness` bounds the wait.
    pub fn lock_after_sampling(&self) -> MutexGuard<'_, ()> {
        drop(self.finished.wait_while(lock(&self.pending), |pending| *pending > 0));
        self.lock()
    }

    pub fn track_request(&self) -> PendingRequest<'_> {
        *lock(&self.pending) += 1;
        PendingRequest(self)
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        *lock(&self.0.pending) -= 1;
        self.0.finished.notify_all();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

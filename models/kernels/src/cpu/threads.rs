//! Keeps the kernels' threads awake through a pass over the model.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::Yield;

/// Whether the threads are already spinning for a pass. Two such passes at once could deadlock.
static SPINNING: AtomicBool = AtomicBool::new(false);

/// Clears its flag when dropped, and so also after a panic.
struct ClearOnDrop<'a>(&'a AtomicBool);

/// Runs `work` on one of the kernels' own threads, while the others look for pieces of it.
///
/// Decoding hands out pieces of some tens of microseconds, which is about what it takes to wake a
/// thread that has gone to sleep in between. Wrap a whole pass over the model in this.
pub fn on_all_cores<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if SPINNING.swap(true, Ordering::Acquire) {
        return rayon::scope(|_| work());
    }
    let _spinning = ClearOnDrop(&SPINNING);
    let (work, running) = (Mutex::new(Some(work)), AtomicBool::new(true));
    let arrived = AtomicUsize::new(0);
    let results = rayon::broadcast(|thread| {
        // The last to arrive does the work. A thread that began to wait any later could do so from
        // inside a piece of it, and that piece would never finish.
        if arrived.fetch_add(1, Ordering::AcqRel) + 1 == thread.num_threads() {
            let _running = ClearOnDrop(&running);
            let work = work.lock().unwrap_or_else(PoisonError::into_inner).take();
            return work.map(|work| work());
        }
        while running.load(Ordering::Acquire) {
            if rayon::yield_now() != Some(Yield::Executed) {
                // Programs in the sandbox want these cores too.
                std::thread::yield_now();
            }
        }
        None
    });
    results.into_iter().flatten().next().expect("the last thread to arrive does the work")
}

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

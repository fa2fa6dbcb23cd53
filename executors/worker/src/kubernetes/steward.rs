//! A thread for work that must be finished whatever becomes of its caller's runtime, and for which
//! the process waits as it exits.

use std::io;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// How long an exit waits.
const GRACE: Duration = Duration::from_secs(10);

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(start);
static ENDING: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));
static UNFINISHED: Mutex<usize> = Mutex::new(0);
static FINISHED: Condvar = Condvar::new();

pub(super) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    *unfinished() += 1;
    runtime.spawn(async move {
        if !*ENDING.borrow() {
            work.await;
        }
        *unfinished() -= 1;
        FINISHED.notify_all();
    });
    Ok(())
}

/// Returns once the process has begun to exit.
pub(super) async fn ending() {
    let _ = ENDING.subscribe().wait_for(|ending| *ending).await;
}

#[allow(unsafe_code)]
fn start() -> io::Result<Runtime> {
    // SAFETY: the handler is a plain function, and uses only statics, which are never dropped.
    unsafe { libc::atexit(finish) };
    #[cfg(unix)]
    super::signals::before_dying(finish)?;
    Builder::new_multi_thread().worker_threads(1).thread_name("claims").enable_all().build()
}

extern "C" fn finish() {
    ENDING.send_replace(true);
    drop(FINISHED.wait_timeout_while(unfinished(), GRACE, |count| *count > 0));
}

fn unfinished() -> MutexGuard<'static, usize> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

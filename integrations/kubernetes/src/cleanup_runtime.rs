//! A runtime for cleanup that must finish even if its caller's runtime is dropped or blocked. The
//! process waits for it at exit.

use std::io;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// How long an exit waits.
const GRACE: Duration = Duration::from_secs(10);

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(start);
static EXITING: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));
static UNFINISHED: Mutex<usize> = Mutex::new(0);
static FINISHED: Condvar = Condvar::new();

pub(crate) fn get() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))
}

/// Starts `work`, for which an exit waits.
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let runtime = get()?;
    *unfinished() += 1;
    runtime.spawn(async move {
        if !*EXITING.borrow() {
            work.await;
        }
        *unfinished() -= 1;
        FINISHED.notify_all();
    });
    Ok(())
}

/// Returns once the process has begun to exit.
pub(crate) async fn exiting() {
    let _ = EXITING.subscribe().wait_for(|exiting| *exiting).await;
}

#[allow(unsafe_code)]
fn start() -> io::Result<Runtime> {
    // SAFETY: the handler is a plain function, and uses only statics, which are never dropped.
    unsafe { libc::atexit(wait_for_cleanup) };
    Builder::new_multi_thread().worker_threads(1).thread_name("claims").enable_all().build()
}

extern "C" fn wait_for_cleanup() {
    EXITING.send_replace(true);
    drop(FINISHED.wait_timeout_while(unfinished(), GRACE, |count| *count > 0));
}

fn unfinished() -> MutexGuard<'static, usize> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

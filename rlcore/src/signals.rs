//! Ctrl-C and SIGTERM. No other module installs a signal handler.
//!
//! A handler cannot be removed. So that a command can still be stopped between two waits, as while it
//! loads weights, a first signal that finds no listener ends the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Once, mpsc};

use anyhow::{Result, bail};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
/// Whether a listener has had a signal. The process is then cleaning up, and must not be cut short.
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// Listens for both signals. Neither ends the process while this lives, or after it has had one.
pub struct Signals(Streams);

struct Streams(#[cfg(unix)] (Signal, Signal), #[cfg(windows)] (CtrlC, CtrlBreak));

impl Signals {
    /// Must be called inside a Tokio runtime.
    pub fn listen() -> Result<Self> {
        static WATCHDOG: Once = Once::new();
        let streams = Streams::open()?;
        LISTENERS.fetch_add(1, Ordering::SeqCst);
        WATCHDOG.call_once(|| {
            let (ready, is_ready) = mpsc::channel();
            let _ = std::thread::Builder::new().spawn(|| exit_without_listener(ready));
            let _ = is_ready.recv();
        });
        Ok(Self(streams))
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        self.0.next().await;
        IS_STOPPING.store(true, Ordering::SeqCst);
    }
}

/// The result of `work`, or an error if a signal comes first. Dropping `work` then cleans up.
pub async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = Signals::listen()?;
    tokio::select! {
        result = work => result,
        () = signals.next() => bail!("stopped by a signal"),
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        LISTENERS.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Streams {
    fn open() -> Result<Self> {
        #[cfg(unix)]
        return Ok(Self((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)));
        #[cfg(windows)]
        return Ok(Self((ctrl_c()?, ctrl_break()?)));
    }

    async fn next(&mut self) {
        let (interrupt, terminate) = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Drops `ready` once it is listening.
fn exit_without_listener(ready: mpsc::Sender<()>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut streams = Streams::open()?;
        drop(ready);
        loop {
            streams.next().await;
            if LISTENERS.load(Ordering::SeqCst) == 0 && !IS_STOPPING.load(Ordering::SeqCst) {
                std::process::exit(1);
            }
        }
    })
}

//! Ctrl-C and SIGTERM. No other module installs a signal handler.
//!
//! A handler cannot be removed, so one thread takes every signal and passes it to the listeners. It
//! ends the process if there is none, as while weights load, or if they have ignored an earlier one.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use tokio::sync::watch;

/// Signals this close together are one request: `timeout` sends to the process and to its group.
const DEBOUNCE: Duration = Duration::from_millis(500);

static SENDER: LazyLock<io::Result<watch::Sender<()>>> = LazyLock::new(start);
static WAS_HANDLED: AtomicBool = AtomicBool::new(false);

/// Listens for both signals, from the moment that it is made.
pub struct Signals(watch::Receiver<()>);

impl Signals {
    /// The first call installs the handlers.
    pub fn listen() -> Result<Self> {
        let sender = SENDER.as_ref().map_err(|error| anyhow!("cannot handle signals: {error}"))?;
        Ok(Self(sender.subscribe()))
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        // The sender is never dropped.
        let _ = self.0.changed().await;
        WAS_HANDLED.store(true, Ordering::SeqCst);
    }
}

/// The result of `work`, or an error if a signal comes first. Dropping `work` then cleans up.
pub async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    const STOPPED: &str = "stopped by a signal";
    let mut signals = Signals::listen()?;
    let result = tokio::select! {
        result = work => result,
        () = signals.next() => Err(anyhow!(STOPPED)),
    };
    // It may have come after the last time that `work` waited.
    ensure!(!signals.0.has_changed()?, STOPPED);
    result
}

fn start() -> io::Result<watch::Sender<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let _inside = handle.enter();
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    let sender = watch::Sender::new(());
    let listeners = sender.clone();
    let relay = async move {
        let mut first: Option<Instant> = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            let was_handled = WAS_HANDLED.load(Ordering::SeqCst);
            let has_listener = listeners.send(()).is_ok();
            let is_ignored = match first {
                None => !has_listener,
                Some(first) => first.elapsed() > DEBOUNCE && !(has_listener && was_handled),
            };
            if is_ignored {
                std::process::exit(1);
            }
            first.get_or_insert_with(Instant::now);
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(relay))?;
    Ok(sender)
}

//! Ctrl-C and SIGTERM. No other module installs a signal handler.

use anyhow::{Result, bail};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

/// Both signals, from the moment that this is made. Neither ends the process afterwards.
pub struct Signals(#[cfg(unix)] (Signal, Signal), #[cfg(windows)] (CtrlC, CtrlBreak));

impl Signals {
    /// Must be called inside a Tokio runtime.
    pub fn listen() -> Result<Self> {
        #[cfg(unix)]
        return Ok(Self((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)));
        #[cfg(windows)]
        return Ok(Self((ctrl_c()?, ctrl_break()?)));
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        let (interrupt, terminate) = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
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

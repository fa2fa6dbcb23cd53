//! Ctrl-C and SIGTERM, for commands that have nothing to save. A run has [`rltrain::Interrupt`].

use anyhow::Result;

/// Waits for Ctrl-C or SIGTERM.
pub(crate) async fn stop_signal() -> Result<()> {
    #[cfg(unix)]
    let mut other = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut other = tokio::signal::windows::ctrl_break()?;
    tokio::select! {
        received = tokio::signal::ctrl_c() => Ok(received?),
        _ = other.recv() => Ok(()),
    }
}

/// The result of `work`, or an error if a signal comes first. What it started is then cleared away.
pub(crate) async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        result = work => result,
        stopped = stop_signal() => stopped.and_then(|()| anyhow::bail!("stopped by a signal")),
    }
}

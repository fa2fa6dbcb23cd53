//! Graceful shutdown of a run, on Ctrl-C or SIGTERM.

use anyhow::Result;
use rlcore::signals::Signals;
use tokio::runtime::Runtime;
use tokio::sync::watch;

/// Whether the user has asked the run to stop. A second request ends the process at once, which
/// loses only the steps since the last checkpoint.
#[derive(Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Takes both signals over, for as long as `runtime` lives.
    pub fn listen(runtime: &Runtime) -> Result<Self> {
        let mut signals = Signals::listen()?;
        let (sender, receiver) = watch::channel(false);
        runtime.spawn(async move {
            signals.next().await;
            tracing::info!("saving a checkpoint and stopping; interrupt again to quit at once");
            // With no listener left, the next signal ends the process.
            sender.send_replace(true);
        });
        Ok(Self(receiver))
    }

    /// Whether one has come.
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// The result of `work`, or `None` if the request comes first and cancels it.
    pub async fn or_cancel<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let mut requested = self.0.clone();
        tokio::select! {
            biased;
            Ok(_) = requested.wait_for(|requested| *requested) => Ok(None),
            result = work => result.map(Some),
        }
    }
}

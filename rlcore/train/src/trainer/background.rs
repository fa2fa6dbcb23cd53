//! A rollout on a thread of its own, while the learner does other work.

use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rlcore::Group;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Dropping it cancels the episodes, and waits until they have let go of everything.
pub(super) struct BackgroundRollout {
    groups: oneshot::Receiver<Result<Vec<Group>>>,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundRollout {
    pub fn start(
        runtime: &Handle,
        roll_out: impl AsyncFnOnce() -> Result<Vec<Group>> + Send + 'static,
    ) -> Result<Self> {
        let (mut sender, groups) = oneshot::channel();
        let runtime = runtime.clone();
        let work = move || {
            let result = runtime.block_on(async {
                tokio::select! {
                    () = sender.closed() => None,
                    result = roll_out() => Some(result),
                }
            });
            if let Some(result) = result {
                let _ = sender.send(result);
            }
        };
        // As much stack as a main thread has.
        let thread = std::thread::Builder::new().name("episodes".into()).stack_size(8 << 20);
        Ok(Self { groups, thread: Some(thread.spawn(work)?) })
    }

    pub async fn join(mut self) -> Result<Vec<Group>> {
        (&mut self.groups).await.context("a step's rollout panicked")?
    }
}

impl Drop for BackgroundRollout {
    fn drop(&mut self) {
        self.groups.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

//! Episodes that are played on a thread of their own, while the learner does other work.

use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rlcore::Group;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Dropping it cancels the episodes, and waits until they have let go of everything.
pub(crate) struct Flight {
    groups: oneshot::Receiver<Result<Vec<Group>>>,
    thread: Option<JoinHandle<()>>,
}

impl Flight {
    pub fn start(
        runtime: &Handle,
        play: impl AsyncFnOnce() -> Result<Vec<Group>> + Send + 'static,
    ) -> Result<Self> {
        let ((mut sender, groups), runtime) = (oneshot::channel(), runtime.clone());
        let work = move || {
            let played = runtime.block_on(async {
                tokio::select! {
                    () = sender.closed() => None,
                    played = play() => Some(played),
                }
            });
            if let Some(played) = played {
                let _ = sender.send(played);
            }
        };
        // As much stack as a main thread has.
        let thread = std::thread::Builder::new().name("episodes".into()).stack_size(8 << 20);
        Ok(Self { groups, thread: Some(thread.spawn(work)?) })
    }

    pub async fn land(mut self) -> Result<Vec<Group>> {
        (&mut self.groups).await.context("playing a step's episodes panicked")?
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.groups.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

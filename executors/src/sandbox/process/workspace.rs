//! A workspace on this machine. It queues commands and hands each to a blocking thread.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Command, Outcome, Workspace};
use tokio::task::spawn_blocking;

use super::folder::Folder;
use crate::sandbox::slots::Slots;
use crate::sandbox::spec::Overrides;

/// Where a workspace's commands run, and what confines them there.
pub(crate) trait Backend: Send + Sync + 'static {
    fn folder(&self) -> &Folder;

    /// The command as it is to run.
    fn adapt(&self, command: &Command, overrides: &Overrides) -> Result<Command> {
        overrides.apply(command)
    }

    /// Blocks until the command has ended, or `cancelled` is raised.
    fn run(&self, command: &Command, cancelled: &AtomicBool) -> Result<Outcome>;

    /// Ends the processes that outlived their commands, where any can.
    fn halt(&self) {}
}

pub(crate) struct LocalWorkspace {
    slots: Slots,
    overrides: Overrides,
    /// Shared with running commands, so that the folder outlives them.
    backend: Arc<dyn Backend>,
}

impl LocalWorkspace {
    pub(crate) fn new(slots: &Slots, overrides: Overrides, backend: impl Backend) -> Self {
        Self { slots: slots.clone(), overrides, backend: Arc::new(backend) }
    }
}

#[async_trait]
impl Workspace for LocalWorkspace {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        let backend = self.backend.clone();
        let command = self.backend.adapt(command, &self.overrides)?;
        let run = move |command: &Command, cancelled: &AtomicBool| backend.run(command, cancelled);
        self.slots.run(command, run).await
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.backend.folder().write(path, contents, 0o644)
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.backend.folder().write(path, contents, 0o755)
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.backend.folder().read(path, max_bytes)
    }

    async fn halt(&self) -> Result<()> {
        let backend = self.backend.clone();
        Ok(spawn_blocking(move || backend.halt()).await?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        // A program may have left very many files.
        Ok(spawn_blocking(move || drop(self)).await?)
    }
}

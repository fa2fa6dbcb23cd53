//! A workspace's async face: it queues commands and hands each to a blocking thread.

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
pub(crate) trait Ground: Send + Sync + 'static {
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

pub(crate) struct Opened {
    slots: Slots,
    overrides: Overrides,
    /// Shared with running commands, so that the folder outlives them.
    ground: Arc<dyn Ground>,
}

impl Opened {
    pub(crate) fn new(slots: &Slots, overrides: Overrides, ground: impl Ground) -> Self {
        Self { slots: slots.clone(), overrides, ground: Arc::new(ground) }
    }
}

#[async_trait]
impl Workspace for Opened {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        let ground = self.ground.clone();
        let command = self.ground.adapt(command, &self.overrides)?;
        let run = move |command: &Command, cancelled: &AtomicBool| ground.run(command, cancelled);
        self.slots.run(command, run).await
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.ground.folder().write(path, contents, 0o644)
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.ground.folder().write(path, contents, 0o755)
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.ground.folder().read(path, max_bytes)
    }

    async fn halt(&self) -> Result<()> {
        let ground = self.ground.clone();
        Ok(spawn_blocking(move || ground.halt()).await?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        // A program may have left very many files.
        Ok(spawn_blocking(move || drop(self)).await?)
    }
}

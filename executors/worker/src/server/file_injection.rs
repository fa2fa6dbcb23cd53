//! A sandbox for one `/run_code` request. It puts the request's files in the workspaces that an
//! executor opens, fetches those that are asked for, and records what the executor does not return.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Command, Outcome, Sandbox, SandboxSpec, Status, Workspace, ensure_input};

use super::lock;

/// The most that the fetched files of one response may total.
pub(super) const MAX_FETCHED_MIB: u64 = 16;

pub(super) struct FileInjectingSandbox<'a> {
    pub sandbox: &'a dyn Sandbox,
    pub transfer: Arc<FileTransfer>,
}

/// The files of one request, and what came of running it.
pub(super) struct FileTransfer {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Whether the compiler gets the files too. One that serves many requests at once must not.
    pub for_compiler: bool,
    /// Each path to fetch, by the name that it was asked for.
    pub to_fetch: BTreeMap<String, String>,
    pub observed: Mutex<Observations>,
}

#[derive(Default)]
pub(super) struct Observations {
    pub compile_seconds: f64,
    /// How the first compiler that failed ended, with its exit code.
    pub compile_failure: Option<(Status, Option<i32>)>,
    /// The signal that killed the program.
    pub signal: Option<i32>,
    pub fetched: BTreeMap<String, Vec<u8>>,
    pub too_large: Vec<String>,
}

struct FileInjectingWorkspace {
    workspace: Box<dyn Workspace>,
    transfer: Arc<FileTransfer>,
    /// The paths that the executor has written.
    executor_files: Mutex<Vec<String>>,
}

#[async_trait]
impl Sandbox for FileInjectingSandbox<'_> {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let workspace = self.sandbox.open(spec).await?;
        // It fills a cache that every request shares.
        if !spec.writable.is_empty() {
            return Ok(workspace);
        }
        Ok(Box::new(FileInjectingWorkspace {
            workspace,
            transfer: self.transfer.clone(),
            executor_files: Mutex::default(),
        }))
    }
}

impl FileInjectingWorkspace {
    async fn upload_files(&self) -> Result<()> {
        for (path, contents) in &self.transfer.files {
            let top = path.split('/').next().unwrap_or_default();
            ensure_input!(
                lock(&self.executor_files).iter().all(|path| path != top),
                "`files` has {path:?}, but the program itself needs the name {top:?}. Rename it"
            );
            self.workspace.put(path, contents).await?;
        }
        Ok(())
    }

    async fn compile(&self, command: &Command) -> Result<Outcome> {
        if self.transfer.for_compiler {
            self.upload_files().await?;
        }
        let outcome = self.workspace.exec(command).await?;
        let mut observed = lock(&self.transfer.observed);
        if observed.compile_failure.is_none() {
            observed.compile_seconds += outcome.seconds;
            observed.compile_failure =
                (outcome.status != Status::Ok).then_some((outcome.status, outcome.exit_code));
        }
        Ok(outcome)
    }

    async fn run(&self, command: &Command) -> Result<Outcome> {
        self.upload_files().await?;
        let mut command = command.clone();
        if !self.transfer.files.is_empty() {
            // Python imports from a script's own folder, but our harness does so only if told to.
            let path = command.env.remove("PYTHONPATH");
            let path = path.map_or(".".into(), |packages| format!(".{LIST_SEPARATOR}{packages}"));
            command.env.insert("PYTHONPATH".into(), path);
            command.forkable = false;
        }
        let outcome = self.workspace.exec(&command).await?;
        lock(&self.transfer.observed).signal = outcome.signal;
        let mut room = MAX_FETCHED_MIB << 20;
        for (name, path) in &self.transfer.to_fetch {
            let Some(contents) = self.workspace.get(path, room + 1).await? else { continue };
            match room.checked_sub(contents.len() as u64) {
                Some(left) => {
                    room = left;
                    lock(&self.transfer.observed).fetched.insert(name.clone(), contents);
                }
                None => lock(&self.transfer.observed).too_large.push(name.clone()),
            }
        }
        Ok(outcome)
    }
}

const LIST_SEPARATOR: char = if cfg!(windows) { ';' } else { ':' };

#[async_trait]
impl Workspace for FileInjectingWorkspace {
    /// Executors keep the input of each build step private, and that of no program.
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        if command.private_stdin { self.compile(command).await } else { self.run(command).await }
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        lock(&self.executor_files).push(path.into());
        self.workspace.put(path, contents).await
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        lock(&self.executor_files).push(path.into());
        self.workspace.put_program(path, contents).await
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.workspace.get(path, max_bytes).await
    }

    async fn halt(&self) -> Result<()> {
        self.workspace.halt().await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.workspace.close().await
    }
}

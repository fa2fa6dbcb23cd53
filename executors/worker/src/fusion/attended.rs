//! A sandbox for one `/run_code` request: it brings the request's files to the workspaces that an
//! executor opens, and notes what the executor does not tell.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Command, Outcome, Sandbox, SandboxSpec, Status, Workspace, ensure_input};

/// The files of one reply, together.
pub(super) const FETCHED_MIB: u64 = 16;

pub(super) struct Attended<'a> {
    pub(super) sandbox: &'a dyn Sandbox,
    pub(super) errand: Arc<Errand>,
}

pub(super) struct Errand {
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// Whether the compiler gets the files too. One that serves many requests at once must not.
    pub(super) for_compiler: bool,
    /// Each path to fetch, by the name that it was asked for.
    pub(super) wanted: BTreeMap<String, String>,
    pub(super) notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) compile_seconds: f64,
    /// How the first compiler that failed ended, with its exit code.
    pub(super) compile_failure: Option<(Status, Option<i32>)>,
    /// What killed the program.
    pub(super) signal: Option<i32>,
    pub(super) fetched: BTreeMap<String, Vec<u8>>,
    pub(super) too_large: Vec<String>,
}

struct Watched {
    workspace: Box<dyn Workspace>,
    errand: Arc<Errand>,
    /// What the executor has put here.
    own: Mutex<Vec<String>>,
}

#[async_trait]
impl Sandbox for Attended<'_> {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let workspace = self.sandbox.open(spec).await?;
        // It fills a cache that every request shares.
        if !spec.writable.is_empty() {
            return Ok(workspace);
        }
        Ok(Box::new(Watched { workspace, errand: self.errand.clone(), own: Mutex::default() }))
    }
}

impl Errand {
    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watched {
    fn own(&self) -> MutexGuard<'_, Vec<String>> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn furnish(&self) -> Result<()> {
        for (path, contents) in &self.errand.files {
            let top = path.split('/').next().unwrap_or_default();
            ensure_input!(
                self.own().iter().all(|own| own != top),
                "`files` has {path:?}, but the program itself needs the name {top:?}. Rename it"
            );
            self.workspace.put(path, contents).await?;
        }
        Ok(())
    }

    async fn compile(&self, command: &Command) -> Result<Outcome> {
        if self.errand.for_compiler {
            self.furnish().await?;
        }
        let outcome = self.workspace.exec(command).await?;
        let mut notes = self.errand.notes();
        if notes.compile_failure.is_none() {
            notes.compile_seconds += outcome.seconds;
            notes.compile_failure =
                (outcome.status != Status::Ok).then_some((outcome.status, outcome.exit_code));
        }
        Ok(outcome)
    }

    async fn run(&self, command: &Command) -> Result<Outcome> {
        self.furnish().await?;
        let mut command = command.clone();
        if !self.errand.files.is_empty() {
            // A script imports from its own folder, which ours do not unless they are told to.
            let path = command.env.remove("PYTHONPATH");
            let path = path.map_or(".".into(), |packages| format!(".{LIST_SEPARATOR}{packages}"));
            command.env.insert("PYTHONPATH".into(), path);
            command.forkable = false;
        }
        let outcome = self.workspace.exec(&command).await?;
        self.errand.notes().signal = outcome.signal;
        let mut room = FETCHED_MIB << 20;
        for (name, path) in &self.errand.wanted {
            let Some(contents) = self.workspace.get(path, room + 1).await? else { continue };
            match room.checked_sub(contents.len() as u64) {
                Some(left) => {
                    room = left;
                    self.errand.notes().fetched.insert(name.clone(), contents);
                }
                None => self.errand.notes().too_large.push(name.clone()),
            }
        }
        Ok(outcome)
    }
}

const LIST_SEPARATOR: char = if cfg!(windows) { ';' } else { ':' };

#[async_trait]
impl Workspace for Watched {
    /// Executors keep the input of each build step private, and that of no program.
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        if command.private_stdin { self.compile(command).await } else { self.run(command).await }
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.own().push(path.into());
        self.workspace.put(path, contents).await
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.own().push(path.into());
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

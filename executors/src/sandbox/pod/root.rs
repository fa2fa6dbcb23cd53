//! The workspace of a task with an image, which has the whole pod as it would have a container.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use libc::sock_filter;
use rlcore::{Command, Outcome, Status, bad_input};

use crate::sandbox::process::attributes::WritableRoots;
use crate::sandbox::process::folder::Folder;
use crate::sandbox::process::spawn::{self, Child};
use crate::sandbox::process::workspace::Backend;
use crate::sandbox::process::workspace_user::WorkspaceUser;
use crate::sandbox::process::{filter, supervise};
use crate::sandbox::spec::Overrides;
use crate::sandbox::users::{User, Users};
use crate::sync::lock;

const TICK: Duration = Duration::from_millis(20);
/// The most that is read from a background process's pipe in a tick.
const DRAINED_BYTES: u64 = 1 << 20;

pub(super) struct RootBackend {
    folder: Folder,
    workdir: PathBuf,
    filter: Vec<sock_filter>,
    /// As the image had them, so that a command cannot change who a later one runs as.
    users: Users,
    /// Commands that have ended and left processes behind. Dropping one kills those.
    background: Arc<Mutex<Vec<Child>>>,
}

impl RootBackend {
    pub(super) fn new(folder: Folder, workdir: PathBuf) -> Result<Self> {
        let background = Arc::default();
        let watched = Arc::downgrade(&background);
        thread::Builder::new().spawn(move || reap_background(&watched))?;
        Ok(Self { folder, workdir, filter: filter::for_root()?, users: Users::read(), background })
    }

    fn user(&self, command: &Command) -> Result<User> {
        let name = command.user.as_deref().unwrap_or("root");
        let found = self.users.find(name).or_else(|| Users::read().find(name));
        found.ok_or_else(|| bad_input!("the image has no user `{name}`"))
    }
}

impl Backend for RootBackend {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn adapt(&self, command: &Command, overrides: &Overrides) -> Result<Command> {
        let mut adapted = command.clone();
        let user = adapted.user.take();
        let mut adapted = overrides.apply(&adapted)?;
        adapted.user = user;
        let home = self.user(command)?.home;
        adapted.env.entry("HOME".into()).or_insert(home);
        adapted.env.entry("TMPDIR".into()).or_insert_with(|| "/tmp".into());
        if adapted.clock_seconds.is_some() {
            // A service inherits the kernel's limit on CPU time, and outlives the command.
            adapted.limits.seconds = f64::MAX;
        }
        Ok(adapted)
    }

    fn run(&self, command: &Command, cancelled: &AtomicBool) -> Result<Outcome> {
        let run_as = WorkspaceUser::of(&self.user(command)?, self.filter.clone());
        let folder = if self.workdir.is_dir() { &self.workdir } else { Path::new("/") };
        let mut child = match spawn::spawn_as(command, folder, &run_as) {
            Ok(child) => child,
            // An earlier command may have removed the program, so this is an outcome, as in a shell.
            Err(error) if spawn::is_unrunnable(&error) => return Ok(not_started(&error)),
            Err(error) => return Err(error),
        };
        child.group.outlives_leader = true;
        let outcome =
            supervise::supervise(&mut child, command, &WritableRoots::default(), None, cancelled)?;
        if child.group.is_alive() {
            lock(&self.background).push(child);
        }
        Ok(outcome)
    }

    fn halt(&self) {
        lock(&self.background).clear();
    }
}

fn not_started(error: &anyhow::Error) -> Outcome {
    let mut outcome = Outcome::new(Status::RuntimeError);
    outcome.exit_code = Some(127);
    outcome.stderr = format!("{error:#}\n").into();
    outcome
}

/// Reaps background processes, and drops what they print, until the workspace is gone.
fn reap_background(background: &Weak<Mutex<Vec<Child>>>) {
    while let Some(background) = background.upgrade() {
        lock(&background).retain_mut(|child| {
            for pipe in &child.output {
                let _ = io::copy(&mut pipe.take(DRAINED_BYTES), &mut io::sink());
            }
            child.group.is_alive()
        });
        drop(background);
        thread::sleep(TICK);
    }
}

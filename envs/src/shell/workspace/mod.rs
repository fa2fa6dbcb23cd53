//! An open workspace, and the ways in which the agent, a task's scripts and we run commands in it.

pub(crate) mod agent;
mod attempt;
mod cheats;
pub(crate) mod harness;
pub(crate) mod restore;
mod statement;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Error, Result, anyhow};
use async_trait::async_trait;
use rlcore::{Command, Limits, Outcome, Status, Workspace, text};

use self::agent::Shell;
pub(crate) use self::agent::{Access, Actor, Agent, Baseline, Output, Step};
pub(crate) use self::attempt::{Attempt, FULL_SCORE, Settings, verdict};
pub(crate) use self::cheats::{Cheat, Reach};
pub(crate) use self::harness::{Scope, TestHarness};
pub(crate) use self::restore::Snapshot;
pub(crate) use self::statement::Names;
use crate::data::shell::{TaskFailure, Tree};
use crate::data::spec::MAX_COMMAND_BYTES;

/// The time of a reference solution whose task sets no limit.
pub(crate) const ORACLE_SECONDS: f64 = 1800.0;

/// The most that is copied out of a workspace at once.
pub(crate) const MAX_EXPORT_MIB: u64 = 256;

const SCRIPT_SECONDS: f64 = 600.0;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const SHELL: &str =
    r#"exec 2>&1; command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1""#;

/// Nothing waits for a key or redraws a line.
const QUIET: [(&str, &str); 7] = [
    ("PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("LESS", "-R"),
    ("PIP_PROGRESS_BAR", "off"),
    ("TQDM_DISABLE", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

/// A folder may be a mount point, so it stays. It may also have been locked, or swapped for a link.
const EMPTY: &str = r#"for folder; do
    if [ -L "$folder" ] || [ ! -d "$folder" ]; then rm -f "$folder"; mkdir -p "$folder"; fi
    chmod -R u+rwx "$folder" 2>/dev/null || :
    rm -rf "$folder"/* "$folder"/.[!.]* "$folder"/..?*
    chmod 777 "$folder" 2>/dev/null || :
done"#;

const EXTRACT: &str = r#"mkdir -p "$1"; cd "$1"; tar -xmof -"#;

/// A sandbox's [`Workspace`], with the limits and the user of the task's commands.
pub(crate) struct TaskWorkspace {
    inner: Box<dyn Workspace>,
    limits: Limits,
    /// Who runs our own commands.
    pub admin: Option<String>,
    /// Shell code of ours that comes before each of the task's and the agent's commands.
    pub prelude: &'static str,
}

struct AgentShell<'a> {
    workspace: &'a TaskWorkspace,
    user: Option<&'a str>,
    env: BTreeMap<String, String>,
    seconds: Mutex<f64>,
}

/// `limits` suit one short program. These suit a package manager or a test suite.
pub(crate) fn raised_limits(limits: &Limits) -> Limits {
    let mut limits = limits.clone();
    limits.memory_mib = limits.memory_mib.max(4096);
    limits.processes = limits.processes.max(1024);
    limits.file_mib = limits.file_mib.max(4096);
    limits
}

/// The limit that ended a command, as words that follow its name.
pub(crate) fn exceeded_limit(command: &Command, outcome: &Outcome) -> Option<String> {
    let seconds = command.clock_seconds.unwrap_or_default();
    let limits = &command.limits;
    match outcome.status {
        Status::Timeout => Some(format!("ran for more than {} s", (seconds * 10.0).round() / 10.0)),
        Status::MemoryLimit => Some(format!("used more than {} MiB of memory", limits.memory_mib)),
        Status::OutputLimit => Some("wrote too much".into()),
        _ => None,
    }
}

/// How a command ended, as words that follow its name.
pub(crate) fn how_it_ended(command: &Command, outcome: &Outcome) -> String {
    let exited = || outcome.exit_code.map(|code| format!("exited with {code}"));
    exceeded_limit(command, outcome).or_else(exited).unwrap_or_else(|| "was killed".into())
}

/// What it printed stays out of the outermost message, which may become a verdict's detail.
pub(crate) fn task_failure(what: String, printed: &[u8]) -> Error {
    let end = String::from_utf8_lossy(&printed[printed.len().saturating_sub(200)..]);
    match end.trim() {
        "" => TaskFailure(what).into(),
        end => anyhow!("{}", text::excerpt(end)).context(TaskFailure(what)),
    }
}

/// For an error in a workspace that nothing of the agent's has reached, which cannot be its doing.
pub(crate) fn as_fault(error: Error) -> Error {
    if error.is::<TaskFailure>() { anyhow!("{error:#}") } else { error }
}

impl Deref for TaskWorkspace {
    type Target = dyn Workspace;

    fn deref(&self) -> &Self::Target {
        &*self.inner
    }
}

impl TaskWorkspace {
    pub(crate) async fn close(self) -> Result<()> {
        self.inner.close().await
    }

    /// `script` in a fresh bash, or in sh where there is none, with stderr merged.
    pub(crate) fn command(&self, script: &str, user: Option<&str>, seconds: f64) -> Command {
        let shell = format!("{}{SHELL}", self.prelude);
        let mut command = Command::new(["sh", "-c", &shell, "sh", script], &self.limits);
        command.env.extend(QUIET.map(|(name, value)| (name.into(), value.into())));
        command.user = user.map(String::from);
        command.clock_seconds = Some(seconds);
        command
    }

    /// Runs a script of ours, which must succeed, and returns its stdout.
    pub(crate) async fn run_script(
        &self,
        what: &str,
        script: &str,
        arguments: &[&str],
        stdin: Vec<u8>,
    ) -> Result<Vec<u8>> {
        self.run_script_as(self.admin.as_deref(), what, script, arguments, stdin).await
    }

    async fn run_script_as(
        &self,
        user: Option<&str>,
        what: &str,
        script: &str,
        arguments: &[&str],
        stdin: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let argv = ["sh", "-ec", script, "sh"].into_iter().chain(arguments.iter().copied());
        let mut command = Command::new(argv, &self.limits);
        command.limits.output_kib = MAX_EXPORT_MIB << 10;
        if self.admin.is_some() && user == self.admin.as_deref() {
            // The image's own may start with a folder of the agent's.
            command.env.insert("PATH".into(), SYSTEM_PATH.into());
        }
        command.user = user.map(String::from);
        command.stdin = stdin;
        command.clock_seconds = Some(SCRIPT_SECONDS);
        let outcome = self.exec(&command).await?;
        match outcome.status {
            Status::Ok => Ok(outcome.stdout),
            _ => Err(task_failure(
                format!("{what} {}", how_it_ended(&command, &outcome)),
                &outcome.stderr,
            )),
        }
    }

    /// Leaves each of `folders` there, empty, and open to every user.
    pub(crate) async fn empty(&self, folders: &[&str]) -> Result<()> {
        let what = format!("emptying {}", folders.join(" and "));
        self.run_script(&what, EMPTY, folders, Vec::new()).await.map(drop)
    }

    /// Lays `tree` over `folder`.
    pub(crate) async fn upload(&self, tree: &Tree, folder: &str) -> Result<()> {
        self.upload_as(self.admin.as_deref(), tree, folder).await
    }

    /// Lays `tree` over the working folder, as files of `user` if that user may write there.
    pub(crate) async fn upload_to_workdir(&self, tree: &Tree, user: Option<&str>) -> Result<()> {
        match self.upload_as(user, tree, ".").await {
            Err(error) if error.is::<TaskFailure>() && self.admin.is_some() => {
                self.upload(tree, ".").await
            }
            result => result,
        }
    }

    async fn upload_as(&self, user: Option<&str>, tree: &Tree, folder: &str) -> Result<()> {
        if !tree.0.is_empty() {
            let what = format!("copying files to {folder} with tar");
            self.run_script_as(user, &what, EXTRACT, &[folder], tree.pack()?).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Shell for AgentShell<'_> {
    async fn run(&self, script: &str, seconds: f64) -> Result<Output> {
        if script.len() > MAX_COMMAND_BYTES || script.contains('\0') {
            let text = "bash: the command is too long, or holds a NUL character\n".into();
            return Ok(Output { text, code: 126, exceeded_limit: None, seconds: 0.0 });
        }
        let mut command = self.workspace.command(script, self.user, seconds);
        let start = Instant::now();
        command.env.extend(self.env.clone());
        let outcome = self.workspace.exec(&command).await?;
        *self.seconds.lock().unwrap_or_else(PoisonError::into_inner) +=
            start.elapsed().as_secs_f64();
        let limit = exceeded_limit(&command, &outcome);
        Ok(Output {
            text: String::from_utf8_lossy(&[outcome.stdout, outcome.stderr].concat()).into(),
            code: outcome.exit_code.filter(|_| limit.is_none()).unwrap_or(-1),
            exceeded_limit: limit.map(|limit| format!("The command {limit}, and was stopped.")),
            seconds: outcome.seconds,
        })
    }
}

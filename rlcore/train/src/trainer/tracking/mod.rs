//! W&B and MLflow. Their clients run in one Python process, `trackers.py`, which reads JSON lines.
//!
//! A tracker that cannot start stops the run. After that, none can stop it or slow it down.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rlcore::config::{Sources, Tracker};
use rlcore::{Config, Group, Json, Trace, bad_input, ensure_input};
use serde_json::json;

use crate::run_folder::scalars::Scalars;

/// Steps between sample completions. Each upload is a file of its own.
const SAMPLES_EVERY: u64 = 10;
/// Messages that may wait for a slow server.
const BACKLOG: usize = 4096;
/// How long the end of a run waits for the last uploads.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Trackers(Option<Process>);

struct Process {
    child: Child,
    /// `None` once it is closed, which ends the process.
    messages: Option<SyncSender<Json>>,
    replies: BufReader<ChildStdout>,
    has_warned: bool,
}

impl Trackers {
    /// Imports the clients.
    pub fn start(trackers: &[Tracker]) -> Result<Self> {
        if trackers.is_empty() {
            return Ok(Self(None));
        }
        let mut process = Process::spawn()?;
        process.ask(json!({ "trackers": trackers }))?;
        Ok(Self(Some(process)))
    }

    /// Starts each tracker's run, or resumes the one that `folder` names.
    pub fn open(&mut self, folder: &Path, config: &Config) -> Result<()> {
        let Some(process) = &mut self.0 else { return Ok(()) };
        let folder = std::path::absolute(folder)?;
        process.ask(json!({ "folder": folder.to_string_lossy(), "config": config.values()? }))
    }

    pub fn add(&mut self, Scalars { step, values }: &Scalars) {
        self.send(|| json!({ "step": step, "metrics": Json::from_iter(values.iter().cloned()) }));
    }

    /// Now and then, sends a group that the step learned from.
    pub fn add_samples(&mut self, step: u64, groups: &[Group]) {
        let group = groups.iter().find(|group| !group.has_zero_variance()).or(groups.first());
        if let Some(group) = group.filter(|_| step == 1 || step.is_multiple_of(SAMPLES_EVERY)) {
            let samples = group.traces().map(|(_, trace)| sample(group, trace));
            self.send(|| json!({ "step": step, "samples": Json::from_iter(samples) }));
        }
    }

    /// Without this, the trackers show the run as failed.
    pub fn succeed(&mut self) {
        self.send(|| json!({ "succeeded": true }));
    }

    fn send(&mut self, message: impl FnOnce() -> Json) {
        if let Some(process) = &mut self.0 {
            process.send(message());
        }
    }
}

impl Process {
    fn spawn() -> Result<Self> {
        let is_theirs = |name: &str| {
            ["WANDB_", "MLFLOW_"].iter().any(|prefix| name.starts_with(prefix))
                && std::env::var_os(name).is_none()
        };
        let python = python();
        let mut command = Command::new(&python);
        command.args(["-c", include_str!("trackers.py")]).envs(Sources::dotenv(is_theirs)?);
        command.env("PYTHONUTF8", "1").env("PYTHONSAFEPATH", "1");
        // Ctrl-C is for the trainer, whose last step must still be sent.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| {
            let python = python.display();
            bad_input!(
                "`train.report_to` needs Python: cannot run {python}: {error}. Set TEMPER_PYTHON"
            )
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.context("Python has no pipes")?;
        let (messages, waiting) = mpsc::sync_channel::<Json>(BACKLOG);
        std::thread::spawn(move || {
            waiting
                .iter()
                .try_for_each(|message| stdin.write_all(format!("{message}\n").as_bytes()))
        });
        let replies = BufReader::new(stdout);
        Ok(Self { child, messages: Some(messages), replies, has_warned: false })
    }

    fn send(&mut self, message: Json) {
        let is_sent = self.messages.as_ref().is_some_and(|queue| queue.try_send(message).is_ok());
        if !is_sent && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("the trackers have stopped or fallen behind. The run folder has it all");
        }
    }

    /// The reply is null, or what has gone wrong.
    fn ask(&mut self, message: Json) -> Result<()> {
        self.send(message);
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        let problem: Option<String> =
            serde_json::from_str(&line).context("`train.report_to`: Python ended with no reply")?;
        ensure_input!(problem.is_none(), "`train.report_to`: {}", problem.unwrap_or_default());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.messages = None;
        let start = Instant::now();
        while self.child.try_wait().is_ok_and(|status| status.is_none()) {
            if start.elapsed() > PATIENCE {
                tracing::warn!("the trackers took too long to finish. The run folder has it all");
                let _ = self.child.kill().and_then(|()| self.child.wait());
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// The user's choice, or that of the environment in which pip has installed us, or the one on `PATH`.
fn python() -> PathBuf {
    let name = if cfg!(windows) { "python.exe" } else { "python3" };
    let chosen = std::env::var_os("TEMPER_PYTHON").map(PathBuf::from);
    let beside = || Some(std::env::current_exe().ok()?.with_file_name(name));
    chosen.or_else(|| beside().filter(|path| path.is_file())).unwrap_or(name.into())
}

fn sample(group: &Group, trace: &Trace) -> Json {
    let reply = trace.last_reply();
    json!({
        "task_id": group.task.id,
        "prompt": group.task.prompt,
        "completion": reply.map(|reply| &reply.content),
        "status": trace.verdict.as_ref().map(|verdict| verdict.status),
        "reward": trace.reward,
    })
}

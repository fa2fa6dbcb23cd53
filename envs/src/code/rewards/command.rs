//! The `command` reward: any program that reads and writes JSON lines.
//!
//! It is the user's own, and runs outside the sandbox. When it fails, the episode is a fault.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use rlcore::text::excerpt;
use rlcore::{Context, Episode, Json, Plugin, Reward, Rollout, Task, bad_input, ensure_input};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;

use crate::data::spec::check_seconds;
use crate::data::text::without_bom;

/// The version of a request.
const VERSION: u32 = 1;
const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The program, then its arguments. No shell reads them.
    run: Vec<String>,
    /// Where it runs. The stored config has the whole path, so that a run repeats from anywhere.
    folder: PathBuf,
    /// Whether a process is kept for further completions. It must then flush each line, and repeat
    /// the request's `id` in it.
    persistent: bool,
    /// How many processes run at once.
    processes: usize,
    /// The time for scoring one completion.
    timeout_seconds: f64,
}

struct Command {
    settings: Settings,
    program: PathBuf,
    slots: Semaphore,
    asked: AtomicU64,
    idle: Mutex<Vec<Process>>,
}

/// Dropping it ends it, so one that has failed or was cancelled is never asked again.
struct Process {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
}

rlcore::register!(dyn Reward, "command", Settings);

impl Default for Settings {
    fn default() -> Self {
        let run = Vec::new();
        let folder = ".".into();
        Self { run, folder, persistent: false, processes: 4, timeout_seconds: 60.0 }
    }
}

impl Plugin<dyn Reward> for Settings {
    const OPERATIONAL: &'static [&'static str] =
        &["folder", "persistent", "processes", "timeout_seconds"];

    fn check(&mut self) -> Result<()> {
        let processes = self.processes;
        ensure!(!self.run.is_empty(), r#"`run` is empty. Write it like ["python3", "reward.py"]"#);
        ensure!(
            (1..=1024).contains(&processes),
            "`processes` is {processes}, but must be from 1 to 1024"
        );
        check_seconds("timeout_seconds", self.timeout_seconds)?;
        self.folder = std::path::absolute(&self.folder).context("`folder`")?;
        Ok(())
    }

    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        let name = self.run.first().map_or("", String::as_str);
        let folder = &self.folder;
        ensure_input!(folder.is_dir(), "the reward's `folder`, {}, is missing", folder.display());
        let program = find(name, folder).ok_or_else(|| {
            bad_input!(
                "the reward's program `{name}` was not found. List it and each argument apart in \
                 `run`, and write ./NAME for one in {}",
                folder.display()
            )
        })?;
        let slots = Semaphore::new(self.processes);

        Ok(Box::new(Command {
            settings: self,
            program,
            slots,
            asked: AtomicU64::new(0),
            idle: Mutex::default(),
        }))
    }
}

#[async_trait]
impl Reward for Command {
    async fn score(
        &self,
        _: &Rollout<'_>,
        task: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        let trace = &episode.traces[trace];
        let reply = trace.last_reply();
        let id = self.asked.fetch_add(1, Ordering::Relaxed);
        let request = json!({
            "version": VERSION,
            "id": id,
            "task": task,
            "role": trace.role,
            "messages": trace.messages,
            "completion": reply.map_or("", |reply| &reply.content),
            "verdict": trace.verdict,
            "tokens": trace.turns().map(|turn| turn.sampled.len()).sum::<usize>(),
            "truncated": trace.truncated(),
        });
        let _slot = self.slots.acquire().await?;
        let Settings { persistent, timeout_seconds, .. } = self.settings;
        let kept = self.idle().pop();
        let mut process = kept.map_or_else(|| self.start(), Ok)?;
        let asking = process.ask(format!("{request}\n"), persistent);
        let reply = tokio::time::timeout(Duration::from_secs_f64(timeout_seconds), asking).await;
        let advice = if persistent { ". It must flush each line" } else { "" };
        let reply = reply.map_err(|_| {
            anyhow!("the command took longer than `timeout_seconds` ({timeout_seconds}){advice}")
        })?;
        let score = parse(&reply?, persistent.then_some(id))?;
        self.idle().extend(persistent.then_some(process));
        Ok(score)
    }
}

impl Command {
    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self) -> Result<Process> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.settings.run[1..]).current_dir(&self.settings.folder);
        command.env("PYTHONUNBUFFERED", "1").env("PYTHONUTF8", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        // Ctrl-C is for the trainer, and must not turn the completions in flight into faults.
        #[cfg(unix)]
        command.process_group(0);
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        let stdout = BufReader::new(child.stdout.take().context("the command has no stdout")?);
        Ok(Process { stdin: child.stdin.take(), stdout, child })
    }
}

impl Process {
    /// If it is to `stay`, its next line that is not blank. If not, all that it prints before it
    /// ends.
    async fn ask(&mut self, request: String, stay: bool) -> Result<String> {
        let Self { child, stdin, stdout } = self;
        let write = async {
            // A command that has no use for the request may close its input.
            if let Some(pipe) = stdin.as_mut() {
                let _ = pipe.write_all(request.as_bytes()).await;
            }
            stdin.take_if(|_| !stay);
            anyhow::Ok(())
        };
        let read = async {
            let mut bounded = stdout.take(MAX_REPLY_BYTES);
            let mut reply = Vec::new();
            while (!stay || reply.trim_ascii().is_empty())
                && bounded.read_until(b'\n', &mut reply).await? > 0
            {}
            ensure!(bounded.limit() > 0, "the command printed more than 1 MiB for one completion");
            Ok(without_bom(&String::from_utf8_lossy(&reply)).trim().to_owned())
        };
        let ((), reply) = tokio::try_join!(write, read)?;
        if !stay || reply.is_empty() {
            let status = child.wait().await?;
            ensure!(status.success(), "the command ended with {status}");
        }
        Ok(reply)
    }
}

/// A script's children go with it.
#[cfg(unix)]
impl Drop for Process {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        if let Some(group) = self.child.id() {
            // SAFETY: it takes no pointer. The child has not been reaped, so its group is still ours.
            unsafe { libc::killpg(group as libc::pid_t, libc::SIGKILL) };
        }
    }
}

/// `{"score": X}`, or `X` alone: a number, or null to leave the completion unscored. Without the
/// `id`, one stray line of a process that stays would give each later completion the score of
/// another.
fn parse(reply: &str, id: Option<u64>) -> Result<Option<f32>> {
    let json = serde_json::from_str::<Json>(reply).ok();
    if let Some(id) = id {
        ensure!(
            json.as_ref().is_some_and(|json| json["id"] == id),
            r#"the command printed `{}`, and not a line like {{"id": {id}, "score": 0.5}} with the request's id. Print all else to stderr"#,
            excerpt(reply)
        );
    }
    let score = json.as_ref().and_then(|json| match json {
        Json::Object(keys) => {
            keys.iter().find(|(key, _)| key.eq_ignore_ascii_case("score")).map(|(_, score)| score)
        }
        bare => Some(bare),
    });
    match score {
        Some(Json::Null) => Ok(None),
        Some(Json::Number(score)) => Ok(score.as_f64().map(|score| score as f32)),
        _ => bail!(
            r#"the command printed `{}`, and not one line like {{"score": 0.5}}. Print all else to stderr"#,
            excerpt(reply)
        ),
    }
}

/// A path starts at `folder`, and a bare name is looked for in `PATH`.
fn find(name: &str, folder: &Path) -> Option<PathBuf> {
    let folders = if name.contains(std::path::is_separator) {
        vec![folder.into()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?).collect::<Vec<_>>()
    };
    let names = [name.to_owned(), format!("{name}{}", std::env::consts::EXE_SUFFIX)];
    let paths = folders.iter().flat_map(|within| names.iter().map(|name| within.join(name)));
    paths.map(|path| folder.join(path)).find(|path| path.is_file())
}

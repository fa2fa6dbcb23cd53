//! Runs as processes of their own, so that each starts with a clean device and a crash costs one.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use rltrain::Interrupt;
use sysinfo::{Pid, ProcessesToUpdate, Signal, System};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Command;
use tokio::runtime::Runtime;

use crate::output::log;

const THREADS: &str = "RAYON_NUM_THREADS";

pub(super) struct Job {
    pub name: String,
    pub folder: PathBuf,
    /// For this program.
    pub arguments: Vec<String>,
}

/// A job that has failed, with its exit status unless it was killed.
type Failed = (Job, Option<i32>);

/// Runs the jobs, `at_once` at a time. `None` if Ctrl-C or SIGTERM came, which they are then sent too.
pub(super) fn run(jobs: Vec<Job>, at_once: usize) -> Result<Option<Vec<Failed>>> {
    let runtime = Runtime::new()?;
    let interrupt = Interrupt::listen(&runtime)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (cores / at_once.min(jobs.len()).max(1)).max(1);
    let running = stream::iter(jobs).map(|job| train(job, threads, &interrupt));
    let ended: Vec<_> = runtime.block_on(running.buffer_unordered(at_once).try_collect())?;
    Ok((!interrupt.is_requested()).then(|| ended.into_iter().flatten().collect()))
}

async fn train(job: Job, threads: usize, interrupt: &Interrupt) -> Result<Option<Failed>> {
    if interrupt.is_requested() {
        return Ok(None);
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(&job.arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if std::env::var_os(THREADS).is_none() {
        command.env(THREADS, threads.to_string());
    }
    let mut child = command.spawn().with_context(|| format!("cannot start {}", job.name))?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let name = job.name.clone();
    let relaying =
        tokio::spawn(async move { tokio::join!(relay(&name, stdout), relay(&name, stderr)) });
    if interrupt.or_cancel(async { Ok(child.wait().await?) }).await?.is_none() {
        child.id().into_iter().for_each(ask_to_stop);
    }
    let status = child.wait().await?;
    // Something that a reward has started may keep the pipes open.
    let _ = tokio::time::timeout(Duration::from_secs(2), relaying).await;
    if status.code().is_none() && !interrupt.is_requested() {
        log(format_args!("{}: error: it ended with {status}", job.name));
    }
    Ok((!status.success()).then_some((job, status.code())))
}

async fn relay(name: &str, output: Option<impl AsyncRead + Unpin>) {
    let Some(mut lines) = output.map(|output| BufReader::new(output).split(b'\n')) else { return };
    while let Ok(Some(line)) = lines.next_segment().await {
        log(format_args!("{name}: {}", String::from_utf8_lossy(&line).trim()));
    }
}

/// Windows has no such signal, but its console sends Ctrl-C to all.
fn ask_to_stop(id: u32) {
    let id = Pid::from_u32(id);
    let mut system = System::new();
    system.refresh_processes(ProcessesToUpdate::Some(&[id]), true);
    system.process(id).and_then(|process| process.kill_with(Signal::Term));
}

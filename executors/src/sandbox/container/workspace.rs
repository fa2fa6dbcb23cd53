//! A container as a workspace.
//!
//! An agent must not be able to trade a bad score for a fault. So a container that it has destroyed
//! still replies: commands fail, files are absent, and what is put there is lost.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::{Command, Outcome, SandboxSpec, Status, Workspace, bad_input, ensure_input};
use tokio::sync::OwnedSemaphorePermit;

use super::channel::{Container, End, Reply};
use super::engine::CALL_TIMEOUT;
use super::images::ImageConfig;
use super::pool::Pool;
use super::wire::Kind;
use crate::sandbox::meter::SLEEP_FACTOR;
use crate::sandbox::spec::{check_env, check_path, check_seconds};
use crate::sync::lock;

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What an entry point gets in place of the image's `CMD`.
const SLEEP: [&str; 3] = ["sh", "-c", "sleep infinity"];

pub(super) struct ContainerWorkspace {
    container: Container,
    pool: Arc<Pool>,
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    /// As `NAME=value`, of which the last holds.
    env: Vec<String>,
    user: String,
}

impl ContainerWorkspace {
    pub(super) async fn new(
        container: Container,
        pool: Arc<Pool>,
        slot: Option<OwnedSemaphorePermit>,
        image: &ImageConfig,
        spec: &SandboxSpec,
    ) -> Result<Self> {
        let mut env = vec![PATH.into()];
        env.extend(image.env.iter().flatten().cloned().chain(spec.env.iter().map(variable)));
        let workspace = Self { container, pool, slot: slot.into(), env, user: image.user.clone() };
        let workdir = spec.workdir.as_ref().unwrap_or(&image.working_dir);
        let mut fields = vec![image.user.clone(), format!("/{workdir}")];
        fields.extend(spec.folders.iter().cloned());
        workspace.prepare(Kind::Prepare, &fields).await?;
        if let Some(entrypoint) = image.entrypoint.as_ref().filter(|argv| !argv.is_empty()) {
            let argv = entrypoint.iter().map(String::as_str).chain(SLEEP);
            let command = Command::new(argv, &Default::default());
            workspace.prepare(Kind::Enter, &workspace.run_fields(&command, 0.0)).await?;
        }
        Ok(workspace)
    }

    async fn prepare(&self, kind: Kind, fields: &[String]) -> Result<()> {
        match self.request(kind, fields, &[], 0.0).await?.end {
            End::Done(_) => Ok(()),
            End::Failed(why) => bail!("cannot set up the container's user and folders: {why}"),
            _ => bail!("the container stopped as it started. Is `memory_mib` too low?"),
        }
    }

    /// `seconds` is the time that the request itself may take.
    async fn request(
        &self,
        kind: Kind,
        fields: &[String],
        body: &[u8],
        seconds: f64,
    ) -> Result<Reply> {
        let _busy = self.pool.busy();
        self.container.request(kind, fields, body, seconds + CALL_TIMEOUT.as_secs_f64()).await
    }

    fn run_fields(&self, command: &Command, seconds: f64) -> Vec<String> {
        let mut fields = vec![
            command.user.as_ref().unwrap_or(&self.user).clone(),
            seconds.to_string(),
            command.limits.output_kib.saturating_mul(1024).to_string(),
            command.argv.len().to_string(),
        ];
        fields.extend(command.argv.iter().chain(&self.env).cloned());
        fields.extend(command.env.iter().map(variable));
        fields
    }

    async fn write(&self, path: &str, contents: &[u8], mode: u32) -> Result<()> {
        check_path(path)?;
        match self.request(Kind::Put, &[path.into(), mode.to_string()], contents, 0.0).await?.end {
            End::Failed(why) => bail!("cannot write `{path}` in the workspace: {why}"),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Workspace for ContainerWorkspace {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        let seconds = command.clock_seconds.unwrap_or(SLEEP_FACTOR * command.limits.seconds);
        check_seconds(seconds)?;
        check_env(&command.env)?;
        ensure_input!(!command.argv.is_empty(), "the command is empty");
        ensure_input!(!command.private_stdin, "a container cannot enforce `private_stdin`");
        let _permit = self.pool.command_permit().await?;
        let started = Instant::now();
        let fields = self.run_fields(command, seconds);
        let reply = self.request(Kind::Run, &fields, &command.stdin, seconds).await?;
        let mut outcome = Outcome::new(Status::RuntimeError);
        outcome.stdout = reply.stdout;
        outcome.stderr = reply.stderr;
        outcome.seconds = started.elapsed().as_secs_f64();
        match reply.end {
            End::Done(fields) if fields.first().is_some_and(|reason| reason == "machine") => bail!(
                "the machine ran out of memory, and killed a command that was within its limit. \
                 Lower `sandbox.container.containers`"
            ),
            End::Done(fields) => read_outcome(&mut outcome, &fields),
            End::Failed(why) => return Err(bad_input!("cannot run a command: {why}")),
            End::Silent => outcome.status = Status::Timeout,
            _ if outcome.stderr.is_empty() => {
                outcome.stderr = b"the container has stopped\n".into()
            }
            _ => {}
        }
        Ok(outcome)
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, 0o644).await
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, 0o755).await
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        check_path(path)?;
        let reply =
            self.request(Kind::Get, &[path.into(), max_bytes.to_string()], &[], 0.0).await?;
        Ok(matches!(reply.end, End::Done(found) if !found.is_empty()).then_some(reply.stdout))
    }

    async fn halt(&self) -> Result<()> {
        if let End::Failed(_) = self.request(Kind::Halt, &[], &[], 0.0).await?.end {
            self.container.destroy().await?;
        }
        // It now costs little, and its holder may be about to open a verifier's.
        lock(&self.slot).take();
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let _busy = self.pool.busy();
        let _ = self.container.remove().await;
        Ok(())
    }
}

/// Reads the fields of a `Run`'s `Done`. A command that did not start has only the first two.
fn read_outcome(outcome: &mut Outcome, fields: &[String]) {
    let number = |index: usize| fields.get(index).and_then(|field| field.parse::<f64>().ok());
    let exit = ExitStatus::from_raw(number(1).map_or(libc::SIGKILL, |raw| raw as i32));
    outcome.status = match fields.first().map(String::as_str) {
        Some("time") => Status::Timeout,
        Some("output") => Status::OutputLimit,
        Some("memory") => Status::MemoryLimit,
        _ if exit.success() => Status::Ok,
        _ => Status::RuntimeError,
    };
    outcome.exit_code = exit.code();
    outcome.signal = exit.signal();
    [outcome.seconds, outcome.cpu_seconds, outcome.peak_mib] =
        [number(2), number(3), number(4).map(|kib| kib / 1024.0)].map(Option::unwrap_or_default);
}

fn variable((name, value): (&String, &String)) -> String {
    format!("{name}={value}")
}

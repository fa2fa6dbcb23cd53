//! Our side of `bridge.py`, which describes what the two say to each other.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Shutdown};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use async_trait::async_trait;
use rlcore::bad_input;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::ModalConfig;
use crate::client::{Link, Tenancy};
use crate::token;

/// How long the release of a sandbox is waited for. The bridge goes on trying.
const PATIENCE: Duration = Duration::from_secs(60);

/// The process is started when it is first needed, and again if it has died.
pub(super) struct Bridge {
    pub(super) config: ModalConfig,
    running: Mutex<Option<Running>>,
}

/// What a sandbox is to be.
#[derive(Serialize)]
pub(super) struct Shape {
    pub(super) image: Option<String>,
    /// A folder with a `Dockerfile`, in place of `image`.
    pub(super) context: Option<PathBuf>,
    pub(super) cpus: f64,
    pub(super) memory_mib: u64,
    pub(super) network: bool,
    /// For the worker.
    pub(super) arguments: Vec<String>,
}

/// A sandbox with its worker. It is terminated when this is dropped, or this process ends.
pub(super) struct Lease {
    pub(super) link: Link,
    line: std::net::TcpStream,
}

struct Running {
    /// Dropping it closes its stdin, on which it terminates every sandbox and ends.
    child: Child,
    port: u16,
    /// Keeps this machine's other users from ordering sandboxes.
    key: String,
}

#[derive(Serialize)]
struct Order<'a> {
    key: &'a str,
    env: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    shape: &'a Shape,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Said {
    Port(u16),
    Url(String),
    Error(String),
}

impl Bridge {
    pub(super) fn new(config: ModalConfig) -> Self {
        Self { config, running: Mutex::default() }
    }

    /// Its port and key. It has then reached Modal with the user's credentials.
    pub(super) async fn ready(&self) -> Result<(u16, String)> {
        let mut running = self.running.lock().await;
        running.take_if(|one| !matches!(one.child.try_wait(), Ok(None)));
        let one = match &mut *running {
            Some(one) => one,
            none => {
                let started = timeout(self.patience(0.0), self.start()).await;
                none.insert(started.context("Modal's SDK has not answered in `ready_seconds`")??)
            }
        };
        Ok((one.port, one.key.clone()))
    }

    /// A new sandbox, whose image may take `build_seconds` more.
    pub(super) async fn lease(&self, shape: &Shape, build_seconds: f64) -> Result<Lease> {
        let ((port, key), token) = (self.ready().await?, rlcore::token::fresh()?);
        let env = [(token::VARIABLE, token.as_str()), ("TEMPER_DISPOSABLE", "1")].into();
        let mut line = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        let order = serde_json::to_string(&Order { key: &key, env, shape })?;
        line.write_all(format!("{order}\n").as_bytes()).await?;
        let said = timeout(self.patience(build_seconds), hear(&mut line)).await;
        let url = match said.context("no sandbox has started in `sandbox.modal.ready_seconds`")? {
            Some(Said::Url(url)) => url,
            Some(Said::Error(error)) => return Err(anyhow!(error).context("Modal gave no sandbox")),
            _ => return Err(anyhow!("the bridge to Modal has ended")),
        };
        let link = Link::new(&url, &token, Duration::from_secs_f64(self.config.outage_seconds))?;
        Ok(Lease { link, line: line.into_std()? })
    }

    async fn start(&self) -> Result<Running> {
        let ModalConfig { python, app, registry_secret, worker, timeout_seconds, .. } =
            &self.config;
        let refuse = |reason: String| bad_input!("`sandbox.modal`: {}: {reason}", python.display());
        let mut command = Command::new(python);
        // A folder named `modal` must not be taken for the package.
        command.args(["-c", include_str!("bridge.py")]).env("PYTHONSAFEPATH", "1");
        // It must outlive whatever ends our group, to terminate the sandboxes.
        #[cfg(unix)]
        command.process_group(0);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| refuse(format!("{error}. Set `python`")))?;
        let key = rlcore::token::fresh()?;
        let settings = json!({
            "version": 1, "key": key, "app": app, "registry_secret": registry_secret,
            "worker": worker.as_deref().map(|path| path.to_string_lossy()),
            "timeout_seconds": timeout_seconds,
        });
        let pipes = child.stdin.as_mut().zip(child.stdout.take());
        let (stdin, stdout) = pipes.context("the bridge has no pipes")?;
        // If it has ended, what it printed says why.
        let _ = stdin.write_all(format!("{settings}\n").as_bytes()).await;
        match hear(stdout).await {
            Some(Said::Port(port)) => Ok(Running { child, port, key }),
            Some(Said::Error(error)) => Err(refuse(error)),
            _ => Err(refuse("it is not Python 3.10 or later. Set `python`".into())),
        }
    }

    fn patience(&self, more_seconds: f64) -> Duration {
        Duration::try_from_secs_f64(self.config.ready_seconds + more_seconds).unwrap_or_default()
    }
}

#[async_trait]
impl Tenancy for Lease {
    /// Returns once Modal has been told to terminate the sandbox.
    async fn end(self: Box<Self>) -> Result<()> {
        if self.line.shutdown(Shutdown::Write).is_ok() {
            let mut line = TcpStream::from_std(self.line)?;
            let _ = timeout(PATIENCE, line.read_to_end(&mut Vec::new())).await;
        }
        Ok(())
    }
}

/// The first line that is the bridge's. The SDK may print others.
async fn hear(from: impl AsyncRead + Unpin) -> Option<Said> {
    let mut lines = BufReader::new(from).lines();
    loop {
        if let Ok(said) = serde_json::from_str(&lines.next_line().await.ok()??) {
            return Some(said);
        }
    }
}

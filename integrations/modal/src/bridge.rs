//! Our side of `bridge.py`, which documents the protocol.

use std::net::{Ipv4Addr, Shutdown};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use rlcore::bad_input;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;
use worker::client::{Lease, WorkerClient};

use crate::config::ModalConfig;

/// How long the release of a sandbox is waited for. The bridge goes on trying.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);

/// The process is started when it is first needed, and again if it has died.
pub(crate) struct Bridge {
    pub config: ModalConfig,
    process: Mutex<Option<BridgeProcess>>,
}

/// The arguments of a new sandbox.
#[derive(Serialize)]
pub(crate) struct SandboxOptions {
    pub image: Option<String>,
    /// A folder with a `Dockerfile`, in place of `image`.
    pub context: Option<PathBuf>,
    /// Added to `ready_seconds`, for building `context`.
    pub build_seconds: f64,
    pub cpus: f64,
    pub memory_mib: u64,
    pub network: bool,
    /// For the worker.
    pub arguments: Vec<String>,
}

/// A sandbox with its worker. It is terminated when this is dropped, or this process ends.
pub(crate) struct RunningSandbox {
    pub worker: WorkerClient,
    connection: std::net::TcpStream,
}

struct BridgeProcess {
    /// Dropping it closes its stdin, on which it terminates every sandbox and ends.
    child: Child,
    port: u16,
    /// Keeps this machine's other users from creating sandboxes.
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Port(u16),
    Url(String),
    Error(String),
}

impl Bridge {
    pub fn new(config: ModalConfig) -> Self {
        Self { config, process: Mutex::default() }
    }

    /// Its port and key. It has then reached Modal with the user's credentials.
    pub async fn ready(&self) -> Result<(u16, String)> {
        let mut process = self.process.lock().await;
        process.take_if(|one| !matches!(one.child.try_wait(), Ok(None)));
        let one = match &mut *process {
            Some(one) => one,
            none => {
                let started = timeout(self.ready_timeout(0.0), self.start()).await;
                none.insert(started.context("Modal's SDK has not answered in `ready_seconds`")??)
            }
        };
        Ok((one.port, one.key.clone()))
    }

    pub async fn create_sandbox(&self, options: &SandboxOptions) -> Result<RunningSandbox> {
        let (port, key) = self.ready().await?;
        let token = rlcore::token::fresh()?;
        let mut request = serde_json::to_value(options)?;
        request["key"] = key.into();
        request["env"] = json!({ worker::token::VARIABLE: token, "TEMPER_DISPOSABLE": "1" });
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        connection.write_all(format!("{request}\n").as_bytes()).await?;
        let limit = self.ready_timeout(options.build_seconds);
        let message = timeout(limit, read_message(&mut connection)).await;
        let message = message.context("no sandbox has started in `sandbox.modal.ready_seconds`")?;
        let url = match message {
            Some(Message::Url(url)) => url,
            Some(Message::Error(error)) => bail!("Modal gave no sandbox: {error}"),
            _ => bail!("the bridge to Modal has ended"),
        };
        let outage = Duration::from_secs_f64(self.config.outage_seconds);
        let worker = WorkerClient::new(&url, &token, outage)?;
        Ok(RunningSandbox { worker, connection: connection.into_std()? })
    }

    async fn start(&self) -> Result<BridgeProcess> {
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
            "key": key, "app": app, "registry_secret": registry_secret,
            "worker": worker.as_deref().map(|path| path.to_string_lossy()),
            "timeout_seconds": timeout_seconds,
        });
        let pipes = child.stdin.as_mut().zip(child.stdout.take());
        let (stdin, stdout) = pipes.context("the bridge has no pipes")?;
        // If it has ended, what it printed says why.
        let _ = stdin.write_all(format!("{settings}\n").as_bytes()).await;
        match read_message(stdout).await {
            Some(Message::Port(port)) => Ok(BridgeProcess { child, port, key }),
            Some(Message::Error(error)) => Err(refuse(error)),
            _ => Err(refuse("it is not Python 3.10 or later. Set `python`".into())),
        }
    }

    fn ready_timeout(&self, more_seconds: f64) -> Duration {
        Duration::try_from_secs_f64(self.config.ready_seconds + more_seconds).unwrap_or_default()
    }
}

#[async_trait]
impl Lease for RunningSandbox {
    /// Returns once Modal has been told to terminate the sandbox.
    async fn release(self: Box<Self>) {
        if self.connection.shutdown(Shutdown::Write).is_ok()
            && let Ok(mut connection) = TcpStream::from_std(self.connection)
        {
            let _ = timeout(RELEASE_TIMEOUT, connection.read_to_end(&mut Vec::new())).await;
        }
    }
}

/// The bridge's next message. The SDK may print other lines.
async fn read_message(from: impl AsyncRead + Unpin) -> Option<Message> {
    let mut lines = BufReader::new(from).lines();
    loop {
        if let Ok(message) = serde_json::from_str(&lines.next_line().await.ok()??) {
            return Some(message);
        }
    }
}

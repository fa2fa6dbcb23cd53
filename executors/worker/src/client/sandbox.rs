//! The `remote` sandbox: a fleet of workers that someone else has started.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use axum::body::Bytes;
use rlcore::{Context, Executor, Guard, Plugin, Sandbox, SandboxSpec, Workspace};
use serde::{Deserialize, Serialize};
use temper_http::{Fleet, fleet};

use super::executor::{Dispatcher, RemoteExecutors};
use super::http::{Request, WorkerClient, direct_client};
use super::workspace::RemoteWorkspace;
use crate::{process, token};

/// The `sandbox.remote` table.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RemoteConfig {
    /// The workers, each as `http://HOST:PORT`.
    urls: Vec<String>,
    /// A file with more of them, one to a line. It may change during a run.
    urls_file: Option<PathBuf>,
    /// How long a request waits while no worker answers.
    outage_seconds: f64,
    /// The variable that holds the workers' token.
    token_env: String,
}

rlcore::register!(dyn Sandbox, "remote", RemoteConfig);

struct RemoteSandbox {
    workers: Arc<WorkerFleet>,
    executors: RemoteExecutors,
}

struct WorkerFleet {
    fleet: Fleet,
    token: String,
    outage: Duration,
}

impl Default for RemoteConfig {
    fn default() -> Self {
        let token_env = token::VARIABLE.into();
        Self { urls: Vec::new(), urls_file: None, outage_seconds: 120.0, token_env }
    }
}

impl Plugin<dyn Sandbox> for RemoteConfig {
    const OPERATIONAL: &[&str] = &["urls", "urls_file", "outage_seconds", "token_env"];

    fn check(&mut self) -> Result<()> {
        rlcore::token::check_variable(&self.token_env)?;
        self.urls_file = self.urls_file.take().map(std::path::absolute).transpose()?;
        fleet::check(&self.urls, self.urls_file.as_deref(), self.outage_seconds)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Sandbox>> {
        let Self { urls, urls_file, outage_seconds, token_env } = self;
        let fleet = Fleet::new("sandbox.remote", &urls, urls_file.as_deref(), outage_seconds)?;
        let token = token::read(&token_env)?;
        let outage = Duration::from_secs_f64(outage_seconds);
        process::raise_file_limit();
        let workers = Arc::new(WorkerFleet { fleet, token, outage });
        let executors = RemoteExecutors::new(cx.config, workers.clone());
        Ok(Box::new(RemoteSandbox { workers, executors }))
    }
}

#[async_trait]
impl Sandbox for RemoteSandbox {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let request = Request::with_spec("/v1/workspaces", spec).await?;
        let (worker, response) = self.workers.send(&request).await?;
        RemoteWorkspace::attach(worker, &response, None)
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        self.workers.dispatch(&Request::with_spec("/v1/specs", spec).await?).await.map(drop)
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.wrap(local)
    }

    fn guards(&self) -> Vec<Guard> {
        let guards_of = |url: String| match self.workers.guards(&url) {
            Ok(guards) => [vec![Guard::new("worker", true, url)], guards].concat(),
            Err(error) => vec![Guard::new("worker", false, format!("{error:#}"))],
        };
        self.workers.fleet.urls().into_iter().flat_map(guards_of).collect()
    }
}

impl WorkerFleet {
    /// The worker that served `request`, and its response.
    async fn send(&self, request: &Request) -> Result<(WorkerClient, Bytes)> {
        let attempt = |url: String| async move {
            let worker = WorkerClient::new(&url, &self.token, self.outage)?;
            worker.try_call(request).await.map(|response| (worker, response))
        };
        self.fleet.call(None, attempt).await
    }

    /// Asks on a thread and a connection of its own, since the caller may be blocking a runtime.
    fn guards(&self, url: &str) -> Result<Vec<Guard>> {
        let ask = || {
            let mut worker = WorkerClient::new(url, &self.token, self.outage)?;
            worker.http = direct_client()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(worker.guards())
        };
        let asked = std::thread::scope(|scope| scope.spawn(ask).join());
        asked.unwrap_or_else(|_| Err(anyhow!("cannot ask {url}")))
    }
}

#[async_trait]
impl Dispatcher for WorkerFleet {
    async fn dispatch(&self, request: &Request) -> Result<Bytes> {
        Ok(self.send(request).await?.1)
    }

    fn is_offline(&self) -> bool {
        false
    }
}

//! The `remote` sandbox, and the parts from which any sandbox that talks to workers is made.

mod executor;
mod link;
mod workspace;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use axum::body::Bytes;
use rlcore::{Context, Executor, Guard, Plugin, Sandbox, SandboxSpec, Workspace};
use serde::{Deserialize, Serialize};
use temper_http::{Fleet, fleet};

pub(crate) use self::executor::{Executors, Workers};
pub(crate) use self::link::{Link, Order, new_client};
pub(crate) use self::workspace::Tenancy;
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

struct Remote {
    workers: Arc<Listed>,
    executors: Executors,
}

struct Listed {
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
        token::check_variable(&self.token_env)?;
        self.urls_file = self.urls_file.take().map(std::path::absolute).transpose()?;
        fleet::check(&self.urls, self.urls_file.as_deref(), self.outage_seconds)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Sandbox>> {
        let Self { urls, urls_file, outage_seconds, token_env } = self;
        let fleet = Fleet::new("sandbox.remote", &urls, urls_file.as_deref(), outage_seconds)?;
        let (token, outage) = (token::read(&token_env)?, Duration::from_secs_f64(outage_seconds));
        process::raise_file_limit();
        let workers = Arc::new(Listed { fleet, token, outage });
        Ok(Box::new(Remote { executors: Executors::new(cx.config, workers.clone()), workers }))
    }
}

#[async_trait]
impl Sandbox for Remote {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let (link, reply) = self.workers.place(&Order::open(spec).await?).await?;
        link.hold(&reply, None)
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        self.workers.ask(&Order::check(spec).await?).await.map(drop)
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.executor(local)
    }

    fn guards(&self) -> Vec<Guard> {
        let mut all = Vec::new();
        for url in self.workers.fleet.urls() {
            match self.workers.probe(&url) {
                Ok(guards) => {
                    all.extend([Guard::new("worker", true, url)].into_iter().chain(guards))
                }
                Err(error) => all.push(Guard::new("worker", false, format!("{error:#}"))),
            }
        }
        all
    }
}

impl Listed {
    /// The worker that did `order`, and its reply.
    async fn place(&self, order: &Order) -> Result<(Link, Bytes)> {
        let attempt = |url: String| async move {
            let link = Link::new(&url, &self.token, self.outage)?;
            link.attempt(order).await.map(|reply| (link, reply))
        };
        self.fleet.call(None, attempt).await
    }

    /// Asks on a thread and a connection of its own, since the caller may be holding up a runtime.
    fn probe(&self, url: &str) -> Result<Vec<Guard>> {
        let ask = || {
            let mut link = Link::new(url, &self.token, self.outage)?;
            link.client = link::new_client()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(link.guards())
        };
        let asked = std::thread::scope(|scope| scope.spawn(ask).join());
        asked.unwrap_or_else(|_| Err(anyhow!("cannot ask {url}")))
    }
}

#[async_trait]
impl Workers for Listed {
    async fn ask(&self, order: &Order) -> Result<Bytes> {
        Ok(self.place(order).await?.1)
    }

    fn are_offline(&self) -> bool {
        false
    }
}

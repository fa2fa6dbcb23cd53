//! SandboxFusion's `/run_code`, in both directions: a route of the worker, and a sandbox.

mod attended;
mod client;
mod executor;
pub(crate) mod server;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Executor, Guard, Plugin, Sandbox, SandboxSpec, Workspace};
use rlcore::{bad_input, ensure_input};
use serde::{Deserialize, Serialize};
use temper_http::fleet;

use self::client::Servers;
use self::executor::Sending;

/// The languages that go both ways, each by our name and by SandboxFusion's.
const LANGUAGES: [(&str, &str); 5] = [
    ("python", "python"),
    ("cpp", "cpp"),
    ("javascript", "nodejs"),
    ("go", "go"),
    ("rust", "rust"),
];
/// Those that have a `compile_result`.
const COMPILED: [&str; 3] = ["cpp", "go", "rust"];

/// The `sandbox.sandbox_fusion` table.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FusionConfig {
    /// The servers, each as `http://HOST:PORT`, with or without `/run_code`.
    urls: Vec<String>,
    /// A file with more of them, one to a line. It may change during a run.
    urls_file: Option<PathBuf>,
    /// How long a request waits while no server answers.
    outage_seconds: f64,
    /// The variable that holds a bearer token, if the servers want one.
    token_env: Option<String>,
    /// Requests under way at once. A server starts all that it gets, and times them by the clock.
    concurrency: usize,
    /// Added to each run's time, for the server's start of a process.
    slack_seconds: f64,
}

rlcore::register!(dyn Sandbox, "sandbox_fusion", FusionConfig);

struct Fusion(Arc<Servers>);

impl Default for FusionConfig {
    fn default() -> Self {
        let (urls, urls_file, token_env) = Default::default();
        Self {
            urls,
            urls_file,
            outage_seconds: 120.0,
            token_env,
            concurrency: 8,
            slack_seconds: 1.0,
        }
    }
}

impl Plugin<dyn Sandbox> for FusionConfig {
    const OPERATIONAL: &[&str] =
        &["urls", "urls_file", "outage_seconds", "token_env", "concurrency"];

    fn check(&mut self) -> Result<()> {
        let Self { concurrency, slack_seconds, .. } = *self;
        ensure_input!(
            (1..=4096).contains(&concurrency),
            "`concurrency` is {concurrency}, but must be from 1 to 4096"
        );
        ensure_input!(
            (0.0..=600.0).contains(&slack_seconds),
            "`slack_seconds` is {slack_seconds}, but must be from 0 to 600"
        );
        self.token_env.as_deref().map(crate::token::check_variable).transpose()?;
        self.urls_file = self.urls_file.take().map(std::path::absolute).transpose()?;
        fleet::check(&self.urls, self.urls_file.as_deref(), self.outage_seconds)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(Fusion(Arc::new(Servers::new(&self)?))))
    }
}

#[async_trait]
impl Sandbox for Fusion {
    async fn open(&self, _: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        Err(no_workspaces())
    }

    async fn check(&self, _: &SandboxSpec) -> Result<()> {
        Err(no_workspaces())
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        Box::new(Sending { local, servers: self.0.clone() })
    }

    fn guards(&self) -> Vec<Guard> {
        let advice =
            "SandboxFusion does not tell. It has none unless `sandbox.isolation` is `lite`";
        vec![Guard::new("isolation", false, advice)]
    }
}

fn no_workspaces() -> anyhow::Error {
    bad_input!(
        "SandboxFusion runs single programs, and has no workspace for an agent or a shell. Start \
         `temper worker`, and set `sandbox.use = \"remote\"`"
    )
}

//! The `sandbox.sandbox_fusion` table.

use std::path::PathBuf;

use anyhow::Result;
use rlcore::{ensure_input, token};
use serde::{Deserialize, Serialize};
use temper_http::fleet;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FusionConfig {
    /// The servers, each as `http://HOST:PORT`, with or without `/run_code`.
    pub urls: Vec<String>,
    /// A file with more of them, one to a line. It may change during a run.
    pub urls_file: Option<PathBuf>,
    /// How long a request waits while no server answers.
    pub outage_seconds: f64,
    /// The variable that holds a bearer token, if the servers want one.
    pub token_env: Option<String>,
    /// Requests at once, over all servers. A server queues nothing and uses wall-clock time, so
    /// more than its cores causes false timeouts.
    pub concurrency: usize,
    /// Added to each run's time, for the server's start of a process.
    pub slack_seconds: f64,
}

impl Default for FusionConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            urls_file: None,
            outage_seconds: 120.0,
            token_env: None,
            concurrency: 8,
            slack_seconds: 1.0,
        }
    }
}

impl FusionConfig {
    pub fn validate(&mut self) -> Result<()> {
        let Self { concurrency, slack_seconds, .. } = *self;
        ensure_input!(
            (1..=4096).contains(&concurrency),
            "`concurrency` is {concurrency}, but must be from 1 to 4096"
        );
        ensure_input!(
            (0.0..=600.0).contains(&slack_seconds),
            "`slack_seconds` is {slack_seconds}, but must be from 0 to 600"
        );
        self.token_env.as_deref().map(token::check_variable).transpose()?;
        self.urls_file = self.urls_file.take().map(std::path::absolute).transpose()?;
        fleet::check(&self.urls, self.urls_file.as_deref(), self.outage_seconds)
    }
}

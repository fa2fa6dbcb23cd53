//! What to mine, and how.

use std::path::PathBuf;

use anyhow::Result;
use rlcore::{Json, Limits, ensure_input};

/// The settings of [`mine`](crate::mine()).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// A clone, a git URL, or `OWNER/NAME` on GitHub.
    pub repository: String,
    /// The name of a registered [`Pipeline`](crate::Pipeline).
    pub pipeline: String,
    /// That pipeline's own keys.
    pub settings: Json,
    /// The folder for the tasks.
    pub out: PathBuf,
    /// The branch or tag to mine; `HEAD` by default.
    pub revision: String,
    /// If not empty, the only commits or pull requests to look at.
    pub only: Vec<String>,
    /// How many tasks to keep, those of an earlier run included.
    pub limit: usize,
    /// How many candidates are validated at once.
    pub jobs: usize,
    /// How often the tests run before the fix, and how often after it.
    pub runs: usize,
    /// The time for one run of the tests.
    pub test_seconds: f64,
    /// Whether only the test files that a fix touches run, in place of the whole suite.
    pub touched_only: bool,
    /// A shell command that runs the tests, in place of the usual runner.
    pub test_command: Option<String>,
    /// A Dockerfile that installs what the tests need, in place of the usual commands.
    pub dockerfile: Option<PathBuf>,
    /// How many turns the model of `oai` gets to find a set-up; with 0 it is not asked.
    pub agent_turns: usize,
    /// Whether that model rewrites each statement.
    pub rewrite: bool,
}

impl Options {
    /// The defaults, which use no model.
    pub fn new(repository: &str, pipeline: &str, out: impl Into<PathBuf>) -> Self {
        Self {
            repository: repository.into(),
            pipeline: pipeline.into(),
            settings: serde_json::json!({}),
            out: out.into(),
            revision: "HEAD".into(),
            only: Vec::new(),
            limit: 50,
            jobs: std::thread::available_parallelism().map_or(1, usize::from).min(8),
            runs: 2,
            test_seconds: 300.0,
            touched_only: false,
            test_command: None,
            dockerfile: None,
            agent_turns: 0,
            rewrite: false,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { limit, jobs, runs, test_seconds, .. } = *self;
        ensure_input!(limit > 0, "--limit is 0, but must be at least 1");
        ensure_input!((1..=256).contains(&jobs), "--jobs is {jobs}, but must be from 1 to 256");
        ensure_input!(
            (2..=100).contains(&runs),
            "--runs is {runs}, but must be from 2 to 100, since one run shows no flaky test"
        );
        ensure_input!(
            test_seconds > 0.0 && test_seconds <= Limits::MAX_SECONDS,
            "--test-seconds is {test_seconds}, but must be above 0 and at most {}",
            Limits::MAX_SECONDS
        );
        ensure_input!(
            self.test_command.as_ref().is_none_or(|command| !command.trim().is_empty()),
            "--test-command is empty. Give a shell command, or leave it out"
        );
        Ok(())
    }
}

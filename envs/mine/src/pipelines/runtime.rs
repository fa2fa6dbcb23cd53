//! `commit_runtime` and `pr_runtime`: a commit or a merged pull request, rewarded by its tests.

use anyhow::Result;
use futures::stream::BoxStream;
use rlcore::{Context, Plugin};
use serde::{Deserialize, Serialize};

use crate::pattern::pattern;
use crate::{Candidate, Change, Pipeline, Repository};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The most source files that a candidate may change, not counting tests and documents.
    max_files: usize,
    /// Keeps only the candidates that are described as fixes.
    fixes_only: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Commits(Settings);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct PullRequests(Settings);

struct Runtime {
    settings: Settings,
    source: fn(&Repository) -> BoxStream<'_, Result<Candidate>>,
}

rlcore::register!(dyn Pipeline, "commit_runtime", Commits);
rlcore::register!(dyn Pipeline, "pr_runtime", PullRequests);

pattern!(
    FIX,
    r"(?i)\b(fix|bug|crash|panic|regress|correct|incorrect|wrong|broken|leak|overflow|close[sd])"
);

impl Default for Settings {
    fn default() -> Self {
        Self { max_files: 10, fixes_only: false }
    }
}

impl Plugin<dyn Pipeline> for Commits {
    fn build(self, _: &Context) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Runtime { settings: self.0, source: Repository::commits }))
    }
}

impl Plugin<dyn Pipeline> for PullRequests {
    fn build(self, _: &Context) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Runtime { settings: self.0, source: Repository::pull_requests }))
    }
}

impl Pipeline for Runtime {
    fn candidates<'a>(&'a self, repository: &'a Repository) -> BoxStream<'a, Result<Candidate>> {
        (self.source)(repository)
    }

    fn screen(&self, candidate: &Candidate, change: &Change) -> Option<&'static str> {
        let is_fix = FIX.is_match(&candidate.title) || FIX.is_match(&candidate.body);
        super::first(&[
            super::chore(candidate),
            (self.settings.fixes_only && !is_fix, "not called a fix"),
            (change.sources.is_empty(), "changes no source"),
            (change.tests.is_empty(), "changes no test"),
            (change.sources.len() > self.settings.max_files, "changes too many files"),
        ])
    }
}

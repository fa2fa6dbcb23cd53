//! `pr_diff`: a merged pull request in any language, rewarded by similarity to its diff.

use anyhow::Result;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use rlcore::{Context, Plugin, ensure_input};
use serde::{Deserialize, Serialize};

use crate::{Candidate, Change, Grading, Pipeline, Repository};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PrDiff {
    /// The most files that a pull request may change.
    max_files: usize,
    /// The fewest lines that it must change.
    min_lines: usize,
    /// Rewards only difflib's ratio of the two diffs, with their context lines.
    plain: bool,
    /// Whether a model's score is half of the reward.
    judge: bool,
}

rlcore::register!(dyn Pipeline, "pr_diff", PrDiff);

impl Default for PrDiff {
    fn default() -> Self {
        Self { max_files: 5, min_lines: 3, plain: false, judge: false }
    }
}

impl Plugin<dyn Pipeline> for PrDiff {
    fn check(&mut self) -> Result<()> {
        ensure_input!(!(self.plain && self.judge), "`plain` has no `judge`. Leave one out");
        Ok(())
    }

    fn build(self, _: &Context) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(self))
    }
}

impl Pipeline for PrDiff {
    fn candidates<'a>(&'a self, repository: &'a Repository) -> BoxStream<'a, Result<Candidate>> {
        // The same pull request may be a task of `pr_runtime` too.
        let rename = |one: Candidate| Candidate { name: format!("{}-diff", one.name), ..one };
        repository.pull_requests().map_ok(rename).boxed()
    }

    fn screen(&self, candidate: &Candidate, change: &Change) -> Option<&'static str> {
        super::first(&[
            super::chore(candidate),
            (change.sources.is_empty(), "changes no source"),
            (change.files.len() > self.max_files, "changes too many files"),
            (change.lines < self.min_lines, "changes too few lines"),
        ])
    }

    fn grading(&self) -> Grading {
        Grading::Diff { plain: self.plain, judge: self.judge }
    }
}

//! The plugin that says which changes of a repository may become tasks.

use anyhow::Result;
use futures::stream::BoxStream;
use rlcore::registry::Kind;

use crate::{Candidate, Change, Repository};

/// Draws candidates from a repository; chosen with `--pipeline`.
///
/// ```
/// use futures::stream::BoxStream;
/// use mine::{Candidate, Change, Pipeline, Repository};
///
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Security {}
///
/// rlcore::register!(dyn Pipeline, "security", Security);
///
/// impl rlcore::Plugin<dyn Pipeline> for Security {
///     fn build(self, _: &rlcore::Context) -> anyhow::Result<Box<dyn Pipeline>> {
///         Ok(Box::new(self))
///     }
/// }
///
/// impl Pipeline for Security {
///     fn candidates<'a>(&'a self, of: &'a Repository) -> BoxStream<'a, anyhow::Result<Candidate>> {
///         of.commits()
///     }
///
///     fn screen(&self, candidate: &Candidate, _: &Change) -> Option<&'static str> {
///         (!candidate.body.contains("CVE-")).then_some("names no CVE")
///     }
/// }
/// ```
pub trait Pipeline: Send + Sync {
    /// The candidates, best first. Only as many are taken as are needed.
    fn candidates<'a>(&'a self, repository: &'a Repository) -> BoxStream<'a, Result<Candidate>>;

    /// The name of the filter that drops a candidate, before anything is run.
    fn screen(&self, candidate: &Candidate, change: &Change) -> Option<&'static str>;

    /// How its tasks are rewarded.
    fn grading(&self) -> Grading {
        Grading::Tests
    }
}

/// Where a task's reward comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Grading {
    /// Tests that go from failing to passing, while the rest still pass.
    Tests,
    /// The same, but they must have run and failed: one that did not compile shows no bug.
    FailingTests,
    /// Similarity to the reference diff.
    Diff {
        /// Whether the similarity of the lines is all that counts.
        plain: bool,
        /// Whether the model of `oai` gives half of the reward.
        judge: bool,
    },
}

impl Kind for dyn Pipeline {
    const TABLE: &'static str = "pipeline";
}

//! What every stage of a run reads.

use std::path::PathBuf;

use rlcore::{Config, Toolchains};
use temper_model_servers::Teacher;

use crate::dockerfile::Dockerfile;
use crate::{Candidate, Grading, Options, Repository};

/// One run's repository, settings and tools.
pub(crate) struct RunContext<'a> {
    pub config: &'a Config,
    pub options: &'a Options,
    pub toolchains: Toolchains,
    pub repository: Repository,
    pub grading: Grading,
    pub dockerfile: Option<Dockerfile>,
    pub model: Option<Teacher>,
    /// Holds the drafts, on the file system of the tasks.
    pub scratch: PathBuf,
}

impl RunContext<'_> {
    pub(crate) fn task_name(&self, candidate: &Candidate) -> String {
        let name = candidate.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        format!("{}-{name}", self.repository.name.replace('/', "__"))
    }
}

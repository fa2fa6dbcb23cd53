//! A commit, a pull request or a planted bug, before any filter.

/// A change that may become a task.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Candidate {
    /// Ends the name of the task's folder, and is the same in every run.
    pub name: String,
    /// The commit or tree to start from. `None` if the repository lacks it.
    pub base: Option<String>,
    /// The commit that solves the task.
    pub fixed: String,
    /// The first line of its message.
    pub title: String,
    /// The rest of its message.
    pub body: String,
    /// Its pull request.
    pub number: Option<u64>,
}

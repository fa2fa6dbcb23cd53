//! The error that a task or an agent is to blame for, as opposed to the sandbox.

use std::fmt;

/// The sandbox did its job, but what ran in it gave no result. The task or the actor is at fault.
#[derive(Debug)]
pub(crate) struct TaskFailure(pub String);

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TaskFailure {}

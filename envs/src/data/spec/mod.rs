//! The typed [`rlcore::Task::spec`] of each kind of task.

pub(crate) mod code;
pub(crate) mod limits;
pub(crate) mod question;
pub(crate) mod shell;

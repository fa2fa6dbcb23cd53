//! The readers of shell tasks: Harbor folders, SWE-bench rows and terminal rows.

mod failure;
pub(crate) mod harbor;
pub(crate) mod swe;
pub(crate) mod task_store;
pub(crate) mod terminal;
pub(crate) mod tree;

pub(crate) use self::failure::TaskFailure;
pub(crate) use self::terminal::TerminalSpec;
pub(crate) use self::tree::{Entry, Tree};

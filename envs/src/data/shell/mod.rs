//! The readers of shell tasks: Harbor folders, SWE-bench rows and terminal rows.

pub(crate) mod failure;
pub(crate) mod harbor;
pub(crate) mod swe;
pub(crate) mod task_store;
pub(crate) mod terminal;
pub(crate) mod tree;

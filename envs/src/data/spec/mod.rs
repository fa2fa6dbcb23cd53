//! The typed [`rlcore::Task::spec`] of each kind of task.

pub(crate) mod code;
pub(crate) mod limits;
pub(crate) mod question;
pub(crate) mod shell;

pub(crate) use self::code::{Checker, CodeSpec, Harness, as_whole_program};
pub(crate) use self::limits::{MAX_COMMAND_BYTES, MAX_MEMORY_MIB, MAX_SECONDS, check_seconds};
pub(crate) use self::question::Question;
pub(crate) use self::shell::{HARBOR, Prompts, SWE, TERMINAL, spec, spread};

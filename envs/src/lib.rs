//! Temper's task sources, environments and rewards.
//!
//! This crate never depends on burn or on a tokenizer, and holds no server. A binary links it with
//! `use envs as _;`, and the config picks from it by name. [`convert`], [`split`], [`find_flaw`] and
//! [`synth`] work on task files, and [`trial`] runs a shell task with no model. For plugins of your
//! own, [`task`] makes a task, [`CodeSpec`] reads a code task, and [`CodeSpec::extract_code`] finds
//! the code in a completion.
//!
//! Its folders depend one way: `shell` on `code`, and `code` on `data`.
//!
//! | Table | Plugins |
//! |---|---|
//! | `tasks` | `dataset`, `teacher`, `mix`, `bench` |
//! | `env` | `single_turn`, `repair`, `bash`, `planner`, `bench` |
//! | `rewards` | `pass`, `compile`, `format`, `verifier`, `speed`, `memory`, `length`, `random`, `command` |

mod check;
mod code;
mod data;
mod shell;

pub use check::find_flaw;
pub use code::extract::completion::ExtractedCode;
pub use code::teacher::stats::SynthStats;
pub use code::teacher::synth::{SynthReport, synth};
pub use data::convert::convert;
pub use data::source::reader::task;
pub use data::spec::code::{Checker, CodeSpec};
pub use data::split::{HeldOut, Manifest, SplitOptions, Subset, split};
pub use shell::runner::{Trial, trial};
pub use shell::workspace::agent::Baseline;
// For Temper's own commands, and no part of the API.
#[doc(hidden)]
pub use {
    code::env::plans::write_plans, code::protocol::Protocol, data::completions::Completions,
    data::spec::shell::is_shell_task, shell::harbor::authoring::AuthoringWorkspace,
};

/// What an agent's env in another of Temper's crates builds on. No part of the API.
#[doc(hidden)]
pub mod agent {
    pub use crate::code::prompt::is_context_full;
    pub use crate::data::spec::limits::check_seconds;
    pub use crate::data::text::reasoning::after_leading as after_reasoning;
    pub use crate::shell::runner::ShellTaskRunner;
    pub use crate::shell::workspace::agent::{Access, Actor, Agent, SUBMITTED, Step, record_exit};
}

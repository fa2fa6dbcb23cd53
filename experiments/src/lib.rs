//! The [`temper`] command, and what every experiment binary shares: flags, logs and exit statuses.
//!
//! It links Temper's own plugins. An experiment is a profile and a few lines:
//!
//! ```no_run
//! use clap::Parser;
//!
//! fn main() -> std::process::ExitCode {
//!     let profile = "[default.train]\nsteps = 100";
//!     experiments::main(|| experiments::TrainArgs::parse().run(profile, |trainer| trainer))
//! }
//! ```

mod allocator;
mod commands;
mod flags;
mod observer;
mod origin;
mod process;

pub use commands::{planner_coder, temper};
pub use flags::{ConfigArgs, TrainArgs, adapter_sources};
pub use process::{main, print};
use {algos as _, envs as _, executors as _, models as _, remote as _, worker as _};

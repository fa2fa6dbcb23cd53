//! The [`temper`] command, and what every experiment binary shares: flags, logs and exit statuses.
//!
//! It links Temper's own plugins. An experiment is a profile and a few lines:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let profile = "[default.train]\nsteps = 100";
//!     experiments::main_with(|flags: experiments::TrainArgs| flags.run(profile, |trainer| trainer))
//! }
//! ```

pub use temper_cli::{TrainArgs, main, main_with, planner_coder, temper};
use {algos as _, envs as _, executors as _, models as _, worker as _};
use {temper_endpoint as _, temper_kubernetes as _, temper_modal as _};
use {temper_model_servers as _, temper_sandbox_fusion as _};

//! The [`temper`] command, and what every experiment binary shares: flags, logs and exit statuses.
//!
//! It links Temper's own plugins. An experiment names its parts, and hands them to the flags:
//!
//! ```no_run
//! use experiments::{Experiment, TrainArgs, json};
//!
//! fn main() -> std::process::ExitCode {
//!     let experiment = Experiment::new("[default.train]\nsteps = 100")
//!         .algorithm("dapo", json!({ "clip_high": 0.3 }))
//!         .tasks("dataset", json!({ "path": "tasks.jsonl" }));
//!     experiments::main_with(|flags: TrainArgs| flags.run(&experiment.to_toml()?, |trainer| trainer))
//! }
//! ```

pub use serde_json::json;
pub use temper_cli::{Experiment, TrainArgs, main, main_with, planner_coder, temper};
use {algos as _, envs as _, executors as _, models as _, worker as _};
use {temper_endpoint as _, temper_kubernetes as _, temper_modal as _};
use {temper_model_servers as _, temper_sandbox_fusion as _};

//! Temper's commands, and what every experiment binary shares: flags, logs and exit statuses.

mod allocator;
mod commands;
mod defaults;
mod experiment;
mod flags;
mod inherited;
mod observer;
mod origin;
mod output;
mod process;

pub use commands::{main_with, planner_coder, temper};
pub use experiment::Experiment;
use flags::ConfigArgs;
pub use flags::TrainArgs;
pub use process::main;

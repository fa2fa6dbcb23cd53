//! Temper's commands, and what every experiment binary shares: flags, logs and exit statuses.

mod allocator;
mod commands;
mod defaults;
mod flags;
mod inherited;
mod observer;
mod origin;
mod process;

#[doc(hidden)]
pub use commands::planner_coder;
pub use commands::{main_with, temper};
use flags::ConfigArgs;
pub use flags::TrainArgs;
pub use process::main;
use process::print;

//! Trains Qwen2.5-Coder-7B-Instruct in NF4 as a shell agent, on Harbor tasks or SWE-bench rows.
//!
//! ```sh
//! cargo run -p experiments --bin repo_agent -- --tasks TASKS
//! ```
//!
//! Every setting stands in `profiles/repo_agent.toml`, and the flags are those of `temper train`.

use std::process::ExitCode;

use clap::Parser;
use experiments::TrainArgs;

const PROFILE: &str = include_str!("../../profiles/repo_agent.toml");

/// Trains Qwen2.5-Coder-7B-Instruct in NF4 as a shell agent, on one card of 24 GB.
#[derive(Parser)]
#[command(name = "repo_agent", version)]
struct Command {
    #[command(flatten)]
    train: TrainArgs,
}

fn main() -> ExitCode {
    experiments::main_with(|command: Command| command.train.run(PROFILE, |trainer| trainer))
}

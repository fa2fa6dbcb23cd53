//! Trains Qwen2.5-Coder-7B-Instruct in NF4 with GRPO, on one card of 24 GB, until it is stopped. A
//! teacher writes the problems, and they are answered in six languages.
//!
//! ```sh
//! cargo run -p experiments --bin qwen7b_grpo
//! cargo run -p experiments --bin qwen7b_grpo -- --profile smoke
//! cargo run -p experiments --bin qwen7b_grpo -- --model MODEL --tasks tasks.jsonl
//! ```
//!
//! Every setting stands in `profiles/qwen7b_grpo.toml`, and the flags are those of `temper train`. To
//! start an experiment of your own, copy both files.

use std::process::ExitCode;

use clap::Parser;
use experiments::TrainArgs;

const PROFILE: &str = include_str!("../../profiles/qwen7b_grpo.toml");

/// Trains Qwen2.5-Coder-7B-Instruct in NF4 with GRPO, on one card of 24 GB.
#[derive(Parser)]
#[command(name = "qwen7b_grpo", version)]
struct Command {
    #[command(flatten)]
    train: TrainArgs,
}

fn main() -> ExitCode {
    // The closure may give the trainer parts of its own, as in `trainer.algorithm(Box::new(Mine))`.
    experiments::main_with(|command: Command| command.train.run(PROFILE, |trainer| trainer))
}

//! Trains Qwen2.5-Coder-7B-Instruct in NF4 as a shell agent, on Harbor tasks or SWE-bench rows.
//!
//! ```sh
//! cargo run -p experiments --bin repo_agent -- --tasks TASKS
//! ```
//!
//! The flags are those of `temper train`, and the profile has the hyperparameters.

use clap::Parser;
use experiments::{Experiment, TrainArgs, json};
use rlcore::config::Quant;

/// Trains Qwen2.5-Coder-7B-Instruct in NF4 as a shell agent, on one GPU of 24 GB.
#[derive(Parser)]
#[command(name = "repo_agent", version)]
struct Command {
    #[command(flatten)]
    train: TrainArgs,
}

fn main() -> std::process::ExitCode {
    let experiment = Experiment::new(include_str!("../../profiles/repo_agent.toml"))
        .policy("Qwen/Qwen2.5-Coder-7B-Instruct", Quant::Nf4)
        .lora(64, 128.0)
        .algorithm("grpo", json!({ "kl_coef": 0.0 }))
        .tasks("dataset", json!({ "path": "bundled:terminal" }))
        .env("bash", json!({ "turns": 50, "tokens": 8192 }))
        .sandbox("container", json!({}))
        .reward("pass", 1.0);
    experiments::main_with(|command: Command| {
        command.train.run(&experiment.to_toml()?, |trainer| trainer)
    })
}

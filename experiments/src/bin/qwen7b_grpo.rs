//! Trains Qwen2.5-Coder-7B-Instruct in NF4 with GRPO, on one GPU of 24 GB, until it is stopped. It
//! writes its own problems, unless a server does, and solves them in six languages.
//!
//! ```sh
//! cargo run -p experiments --bin qwen7b_grpo -- --profile smoke
//! cargo run -p experiments --bin qwen7b_grpo -- --model MODEL --tasks tasks.jsonl
//! ```
//!
//! The flags are those of `temper train`. To start an experiment of your own, copy this file and its
//! profile, which has the batch sizes, the learning rate and the sampling settings.

use clap::Parser;
use experiments::{Experiment, TrainArgs, json};
use rlcore::config::Quant;

/// Trains Qwen2.5-Coder-7B-Instruct in NF4 with GRPO, on one GPU of 24 GB.
#[derive(Parser)]
#[command(name = "qwen7b_grpo", version)]
struct Command {
    #[command(flatten)]
    train: TrainArgs,
}

fn main() -> std::process::ExitCode {
    let experiment = Experiment::new(include_str!("../../profiles/qwen7b_grpo.toml"))
        .policy("Qwen/Qwen2.5-Coder-7B-Instruct", Quant::Nf4)
        .lora(64, 128.0)
        .algorithm("grpo", json!({ "kl_coef": 0.04, "clip_eps": 0.2 }))
        .tasks("teacher", json!({}))
        .env("single_turn", json!({}))
        .executors(&["python", "go", "javascript", "csharp", "cpp", "rust"])
        .reward("pass", 1.0)
        .reward("compile", 0.3)
        .reward("format", 0.1);
    experiments::main_with(|command: Command| {
        // The closure may add parts of your own, as in `trainer.algorithm(Box::new(Mine))`.
        command.train.run(&experiment.to_toml()?, |trainer| trainer)
    })
}

//! Trains a planner against a frozen coder, and then the coder on its plans.
//!
//! ```sh
//! cargo run -p experiments --bin planner_coder
//! cargo run -p experiments --bin planner_coder -- --model MODEL --tasks tasks.jsonl --thrifty
//! ```
//!
//! The profile has the hyperparameters, and the coder's further rewards.

use experiments::{Experiment, json};
use rlcore::config::Quant;

fn main() -> std::process::ExitCode {
    let experiment = Experiment::new(include_str!("../../profiles/planner_coder.toml"))
        .policy("HuggingFaceTB/SmolLM2-135M-Instruct", Quant::None)
        .algorithm("grpo", json!({ "kl_coef": 0.01 }))
        .tasks("dataset", json!({ "path": "bundled:train" }))
        .reward("pass", 1.0)
        .reward("compile", 0.1)
        .in_profile("planner")
        .env("planner", json!({ "programs": 2 }))
        .in_profile("coder")
        .env("single_turn", json!({}));
    experiments::planner_coder(&experiment)
}

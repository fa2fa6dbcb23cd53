//! Trains a planner against a frozen coder, and then the coder on its plans.
//!
//! ```sh
//! cargo run -p experiments --bin planner_coder
//! cargo run -p experiments --bin planner_coder -- --model MODEL --tasks tasks.jsonl --thrifty
//! ```
//!
//! Every setting stands in `profiles/planner_coder.toml`.

fn main() -> std::process::ExitCode {
    experiments::planner_coder(include_str!("../../profiles/planner_coder.toml"))
}

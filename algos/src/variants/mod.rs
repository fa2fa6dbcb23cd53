//! One file for each algorithm. Defaults are those of its paper, or else TRL's.

mod cispo;
mod dapo;
mod distill;
mod dr_grpo;
mod grpo;
mod gspo;
mod reinforce_pp;
mod rft;
mod rloo;
mod sapo;
mod sft;

/// Added to a group's standard deviation.
const STD_EPS: f64 = 1e-4;

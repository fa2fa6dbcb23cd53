//! Temper's reinforcement learning algorithms, and the parts that they are made of.
//!
//! This crate knows no model and no kind of episode: it sees rewards and log-probs alone.

mod advantage;
mod grpo;
mod objective;
mod reduction;

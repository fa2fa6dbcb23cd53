//! Temper's clients for models behind an HTTP API.
//!
//! This crate never depends on burn or on a tokenizer, and knows nothing of tasks.
//!
//! Only Temper's own crates call this one, so its API may change in any release.
#![doc(hidden)]

mod http;
mod sampler;
mod scorer;
mod teacher;

pub use teacher::{BudgetSpent, Outage, Question, Refusal, Reply, Teacher, Usage};

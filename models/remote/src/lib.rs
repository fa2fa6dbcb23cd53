//! Temper's clients for models behind an HTTP API.
//!
//! This crate never depends on burn or on a tokenizer, and knows nothing of tasks.

mod sampler;
mod teacher;

pub use teacher::{BudgetSpent, Outage, Question, Refusal, Reply, Teacher, Usage};

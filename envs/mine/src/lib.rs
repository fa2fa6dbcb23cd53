//! Turns the history of a repository into Harbor tasks, and validates each one.
//!
//! A [`Pipeline`] draws [`Candidate`]s from a [`Repository`], and `temper mine` makes a task of each
//! that survives its filters and validation. This crate never depends on burn or on a tokenizer, and
//! runs the repository's code only in the sandbox.

mod bootstrap;
mod candidate;
mod change;
mod context;
mod dockerfile;
mod generate;
mod journal;
mod language;
mod miner;
mod options;
mod paths;
mod pattern;
mod pipeline;
mod pipelines;
mod recipe;
mod repository;
mod statement;
mod task;
mod test_runner;
mod validation;

pub use candidate::Candidate;
pub use change::Change;
#[doc(hidden)]
pub use journal::Summary;
#[doc(hidden)]
pub use miner::mine;
#[doc(hidden)]
pub use options::Options;
pub use pipeline::{Grading, Pipeline};
pub use repository::Repository;

//! Turns the history of a repository into Harbor tasks, and proves each one.
//!
//! A [`Pipeline`] draws [`Candidate`]s from a [`Repository`], and `temper mine` makes a task of each
//! that survives its filters and the proof. This crate never depends on burn or on a tokenizer, and
//! runs the repository's code only in the sandbox.

mod bootstrap;
mod change;
mod journal;
mod language;
mod maker;
mod miner;
mod observer;
mod options;
mod paths;
mod pipeline;
mod pipelines;
mod proof;
mod repository;
mod statement;
mod task;

pub use change::Change;
#[doc(hidden)]
pub use journal::Summary;
#[doc(hidden)]
pub use miner::mine;
#[doc(hidden)]
pub use options::Options;
pub use pipeline::{Candidate, Grading, Pipeline};
pub use repository::Repository;

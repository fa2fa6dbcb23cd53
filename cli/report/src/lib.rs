//! What run folders show: comparisons over seeds, explanations, and one HTML page.
//!
//! This crate reads files alone. It never depends on burn or on a plugin, so it opens any run, made
//! by any binary, also while that is being written.
//!
//! Only Temper's own crates call it, so any release may change it.

#![doc(hidden)]

mod comparison;
mod curves;
mod groups;
mod page;
mod paired;
mod puzzles;
mod run;
mod study;

pub use comparison::{ArmResult, Comparison, Difference};
pub use puzzles::{Puzzle, Watch};
pub use run::{Evaluation, Run};
pub use study::Study;

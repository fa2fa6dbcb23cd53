//! What run folders show: comparisons over seeds, explanations, and one HTML page.
//!
//! This crate reads files alone. It never depends on burn or on a plugin, so it opens any run, made
//! by any binary, also while that is being written.
//!
//! Only Temper's own crates call it, so any release may change it.

#![doc(hidden)]

mod comparison;
mod completion;
mod curves;
mod diagnostics;
mod groups;
mod page;
mod paired;
mod run;
mod study;

pub use comparison::{ArmResult, Comparison, Difference};
pub use diagnostics::{Diagnostic, Monitor};
pub use run::Run;
pub use study::Study;

//! What run folders show: comparisons over seeds, explanations, and one HTML page.
//!
//! This crate reads files alone. It never depends on burn or on a plugin, so it opens any run, made
//! by any binary, also while that is being written.
//!
//! Only Temper's own crates call it, so any release may change it.

#![doc(hidden)]

mod comparison;
mod completion;
mod conclusion;
mod curves;
mod diagnostics;
mod failures;
mod groups;
mod page;
mod paired;
mod progress;
mod run;
mod study;
mod timings;
mod trend;

pub use comparison::{ArmResult, Comparison, Difference};
pub use diagnostics::Diagnostic;
pub use progress::Progress;
pub use run::Run;
pub use study::Study;

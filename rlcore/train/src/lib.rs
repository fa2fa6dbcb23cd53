//! Temper's training loop, checkpoints and the traits that touch tensors.
//!
//! This crate knows no model, algorithm or kind of episode by name. A step draws tasks, plays and
//! scores them, asks the [`Algorithm`] for credit, and has the [`Policy`] follow its loss.

mod algorithm;
mod batch;
mod checkpoint;
mod clock;
mod eval;
mod folder;
mod interrupt;
mod learner;
mod logs;
mod policy;
pub mod progress;
mod records;
mod setup;
mod trainer;

pub use algorithm::{Algorithm, Datum, Loss, LossInputs, Needs, SegmentId, Step};
pub use batch::{Batch, Sequence, Span};
pub use eval::{EvalReport, PassRate, evaluate, load_tasks};
pub use learner::{Metrics, accumulate};
pub use policy::{AdamW, OutOfMemory, Policy, Scores};
pub use setup::TrainerBuilder;
pub use trainer::{Event, Outcome, Trainer};

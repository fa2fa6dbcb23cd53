//! Temper's training loop, checkpoints and the traits that touch tensors.
//!
//! This crate knows no model, algorithm or kind of episode by name. A step draws tasks, rolls them
//! out, scores them, asks the [`Algorithm`] for credit, and has the [`Policy`] follow its loss.

mod algorithm;
mod batch;
mod eval;
mod interrupt;
pub mod kit;
mod learner;
mod micro_batch;
mod policy;
#[doc(hidden)]
pub mod progress;
mod run_folder;
mod scorer;
mod trainer;

pub use algorithm::{Algorithm, Datum, Loss, LossInputs, Needs, Step, Teacher, TeacherInputs};
pub use batch::{Batch, Sequence, Span};
/// burn's tensors, so that an algorithm's crate need not name burn's version and features.
pub use burn::tensor;
pub use eval::{EvalReport, Evaluator, FlawedTask, PassRate, Sample, load_tasks};
#[doc(hidden)]
pub use interrupt::Interrupt;
pub use learner::{Metrics, accumulate};
pub use micro_batch::SegmentId;
pub use policy::{AdamW, OutOfMemory, Policy, Scores};
pub use run_folder::checkpoint::Checkpoint;
#[doc(hidden)]
pub use run_folder::resume::{DERIVED_DECAY, check_folder};
#[doc(hidden)]
pub use trainer::load_teacher;
pub use trainer::{Event, Outcome, Trainer, TrainerBuilder};

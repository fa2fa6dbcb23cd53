//! Temper's training loop, checkpoints and the traits that touch tensors.
//!
//! This crate knows no model, algorithm or kind of episode by name. A step draws tasks, plays and
//! scores them, asks the [`Algorithm`] for credit, and has the [`Policy`] follow its loss.

mod ahead;
mod algorithm;
mod batch;
mod best;
mod board;
mod checkpoint;
mod checksums;
mod clock;
mod draw;
mod eval;
mod exposure;
mod flight;
mod folder;
mod held_out;
mod interrupt;
pub mod kit;
mod learner;
mod learners;
mod logs;
mod metrics;
mod mismatch;
mod objective;
mod play;
mod policy;
#[doc(hidden)]
pub mod progress;
mod provenance;
mod records;
mod setup;
mod trainer;

pub use algorithm::{Algorithm, Datum, Loss, LossInputs, Needs, SegmentId, Step};
pub use batch::{Batch, Sequence, Span};
/// burn's tensors, so that an algorithm's crate need not name burn's version and features.
pub use burn::tensor;
pub use checkpoint::Checkpoint;
pub use eval::{EvalReport, Evaluator, FlawedTask, PassRate, Sample, evaluate, load_tasks};
#[doc(hidden)]
pub use folder::{SPANNED, check_folder};
#[doc(hidden)]
pub use interrupt::Interrupt;
pub use learner::accumulate;
pub use metrics::Metrics;
pub use policy::{AdamW, OutOfMemory, Policy, Scores};
pub use setup::TrainerBuilder;
pub use trainer::{Event, Outcome, Trainer};

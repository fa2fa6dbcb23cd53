//! Tests that cross crates, on real models.

mod golden;
mod layering;
mod learner;
mod loading;
mod reference;
mod sampler;
mod scripted;
mod template;
mod training;

use experiments as _;

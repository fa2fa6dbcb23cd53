//! Tests that cross crates, on real models.

mod api;
mod golden;
mod kit;
mod layering;
mod learner;
mod loading;
mod reference;
mod sampler;
mod scripted;
mod staleness;
mod template;
mod training;
mod turns;
mod variants;

use experiments as _;

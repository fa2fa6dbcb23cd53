//! Tests that cross crates, on real models.

mod control_tokens;
mod distill;
mod embeddings;
mod golden;
mod grammar;
mod kit;
mod layering;
mod learner;
mod loading;
mod reasoning;
mod reference;
mod sampler;
mod scripted;
mod staleness;
mod template;
mod training;
mod turns;
mod variants;

use experiments as _;

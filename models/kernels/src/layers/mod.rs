//! What a model is built from. Each layer takes the tensor-core kernels or the portable ones.

mod embedding;
#[cfg_attr(not(feature = "gpu"), path = "no_graph.rs")]
mod graph;
mod linear;
mod parameters;
mod self_attention;
#[cfg(feature = "gpu")]
mod tensor_core;

pub use embedding::Embedding;
pub use graph::DecodeGraph;
pub use linear::{Linear, Part, Projections, Scored, Stored, linear};
pub use parameters::{Parameters, Update};
pub use self_attention::{Attended, Placement, SelfAttention, self_attention};

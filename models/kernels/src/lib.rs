//! Temper's fused tensor operations, as a burn backend extension for the CPU, CUDA and wgpu.
//!
//! This crate knows tensors and nothing of models, tasks or config. Each differentiable operation
//! works under burn's autodiff, and also has an explicit backward function, for a caller that
//! recomputes a block and controls what stays in memory.
//!
//! A model is built from [`Linear`], [`SelfAttention`] and [`Norm`]. The first two use the
//! tensor-core kernels where the [`Processor`] allows, and the portable operations elsewhere.
//!
//! On the CPU every operation is batch-invariant: **a row's result depends neither on the other
//! rows in the batch nor on the number of threads**, bit for bit. Each sum runs in one fixed order,
//! however the work is tiled. Continuous batching and exact resume rest on that.
//!
//! Activations are matrices with a row per token, of the [`Processor`]'s type. Shapes that do not fit
//! are a bug in the caller, and panic.
//!
//! Only Temper's own crates call this one, so it is no part of the public API.
#![doc(hidden)]

mod attention;
mod autodiff;
mod backend;
pub mod checks;
mod cpu;
mod error;
#[cfg(feature = "gpu")]
mod gpu;
mod layers;
mod layout;
mod nf4;
#[cfg(not(feature = "gpu"))]
mod no_gpu;
mod processor;
mod rows;
mod weight;

pub use attention::{KvCache, attention, attention_backward};
pub use backend::{AdamStep, Draw, Targets};
pub use cpu::{Distribution, each_distribution, instruction_set, on_all_cores, peak_gflops};
pub use error::DeviceError;
pub use layers::*;
pub use layout::{GraphCapacity, Heads, Layout, PAGE, Page, Run};
pub use nf4::{NF4_BLOCK, NF4_LEVELS, NestedScales, Nf4};
pub use processor::{
    MAX_GPU_VALUES, Processor, TENSOR_CORE_BATCH_SIZES, check, read, suits_tensor_cores,
};
pub use rows::{
    Norm, chunk_rows, in_chunks, rms_norm, rms_norm_backward, rope, rope_backward, sample, swiglu,
    swiglu_backward,
};
pub use weight::{LowRank, Weight};

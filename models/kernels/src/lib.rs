//! Temper's fused tensor operations, as a burn backend extension.
//!
//! This crate knows tensors and nothing of models, tasks or config. Each differentiable operation
//! comes with its backward half, which the caller runs when it replays a block.
//!
//! Every operation keeps one promise: **a row's result depends neither on the other rows in the
//! batch nor on the number of threads**, bit for bit. Each sum runs in one fixed order, however the
//! work is tiled. Continuous batching and exact resume rest on that.
//!
//! Activations are f32 matrices with a row per token. Shapes that do not fit are a bug in the
//! caller, and panic.

mod cpu;
mod layout;
mod nf4;
mod ops;

pub use cpu::{instruction_set, on_all_cores, peak_gflops};
pub use layout::{Layout, PAGE, Page, Run};
pub use nf4::{NF4_BLOCK, NF4_LEVELS, NestedScales, Nf4};
pub use ops::{
    Draw, Heads, KvCache, LowRank, Scores, Weight, attention, attention_backward, rms_norm,
    rms_norm_backward, rope, rope_backward, sample, swiglu, swiglu_backward,
};

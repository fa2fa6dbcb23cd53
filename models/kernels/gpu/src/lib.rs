//! Temper's CubeCL kernels for CUDA and wgpu, and GPU discovery. In CubeCL's terms a cube is a
//! thread block, and a unit is a thread.
//!
//! This crate knows buffers, and nothing of burn's dispatch or of models. The kernels in
//! [`tensor_core`] are the fast ones. The others are portable: they are generic over the activations'
//! type, do their arithmetic in f32 and use no warp operation, so they serve wgpu and older GPUs, and a
//! software device runs them.
//!
//! A launch only queues work. If it fails, so does each one that reads its result, and [`failure`]
//! says why.
//!
//! Only `kernels` calls this crate, so it is no part of the public API.

#![doc(hidden)]

mod attention;
mod buffer;
mod copy;
mod cuda;
mod device;
mod draw;
mod graph;
mod linear;
mod memory;
mod nf4;
mod nvrtc;
mod paged;
mod parameters;
mod product;
mod reduce;
mod rows;
mod scores;
mod tables;
pub mod tensor_core;
mod thin;

pub use attention::{attend, attend_backward};
pub use buffer::{dense, empty, overwrite, upload, view};
pub use burn_cubecl::tensor::CubeTensor;
pub use copy::{add_at, set_rows};
pub use device::Gpu;
pub use draw::draw;
pub use graph::Graph;
pub use linear::{Frozen, adapted_linear, adapted_linear_backward, linear, linear_backward};
pub use memory::{DeviceError, failure};
pub use nf4::Quantized;
pub use parameters::{FactorCopy, Strided, adamw, partial_norms, rearrange};
pub use rows::{norm, rotate, swiglu};
pub use scores::Output;
pub use tables::{Heads, Tables, store};

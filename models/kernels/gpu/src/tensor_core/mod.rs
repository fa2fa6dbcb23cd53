//! Kernels for NVIDIA's tensor cores, from sm_80 on: bf16 inputs, and sums in f32.
//!
//! They are built from `mma.sync`, `ldmatrix` and `cp.async`, so they speak of warps and threads, and
//! run on CUDA alone. No index is clamped for them: each kernel masks its own edges, and its launch
//! checks whatever an index is read from.

#![expect(clippy::collapsible_if, reason = "the outer condition is known when a kernel is made")]

mod attention;
mod fragments;
mod gate;
mod linear;
mod nf4;
mod product;
mod ptx;
mod scores;

pub use attention::{Attended, Page, Rotary, Schedule, Sequence, attend, attend_backward};
pub use gate::{swiglu, swiglu_backward};
pub use linear::{Gradients, Linear, Update};
pub use scores::{KeptLogits, Output};

use cubecl::prelude::Client;

/// The widest head whose queries and sums fit a thread's registers.
pub const MAX_HEAD_SIZE: usize = 128;

fn multiprocessors(client: &Client) -> usize {
    client.properties().hardware.num_streaming_multiprocessors.unwrap_or(1) as usize
}

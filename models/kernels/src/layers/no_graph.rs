//! Stands in for `graph.rs` in a build without the feature `gpu`.

use std::convert::Infallible;

use burn::tensor::{Tensor, TensorData};

use crate::no_gpu::CPU_ONLY;
use crate::{DeviceError, Draw, GraphCapacity, Layout, Placement, Processor};

/// A captured decoding step. Without a GPU none can be made.
pub struct DecodeGraph(Infallible);

impl DecodeGraph {
    /// Fails.
    pub fn capture(
        _: &Processor,
        _: GraphCapacity,
        _: impl FnMut(Tensor<2>, &Placement) -> Tensor<2> + Send,
    ) -> Result<Self, DeviceError> {
        Err(DeviceError::Other(CPU_ONLY.into()))
    }

    /// Whether it has room for this step.
    pub fn fits(&self, _: &Layout) -> bool {
        match self.0 {}
    }

    /// Takes a step.
    pub fn replay(
        &self,
        _: [TensorData; 2],
        _: &Layout,
        _: &[Draw],
    ) -> Result<Vec<(u32, f32)>, DeviceError> {
        match self.0 {}
    }
}

impl Layout {
    /// Without a GPU there are no tiles.
    pub fn tiles(&self) -> usize {
        0
    }
}

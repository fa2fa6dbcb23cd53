//! Stands in for `graph.rs` in a build without the feature `gpu`.

use std::convert::Infallible;

use burn::tensor::{Tensor, TensorData};

use crate::no_gpu::CPU_ONLY;
use crate::{Draw, Failure, Layout, Placement, Processor, StepRoom};

/// A decoding step that a card repeats without the host.
pub struct Recording(Infallible);

impl Recording {
    /// Fails.
    pub fn new(
        _: &Processor,
        _: StepRoom,
        _: impl FnMut(Tensor<2>, &Placement) -> Tensor<2> + Send,
    ) -> Result<Self, Failure> {
        Err(Failure::Other(CPU_ONLY.into()))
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
    ) -> Result<Vec<(u32, f32)>, Failure> {
        match self.0 {}
    }
}

impl Layout {
    /// With no card, it takes none.
    pub fn tiles(&self) -> usize {
        0
    }
}

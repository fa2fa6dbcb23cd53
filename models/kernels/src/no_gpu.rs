//! Stands in for the cards' types in a build without the feature `gpu`. None of them can be made.

use std::convert::Infallible;

use burn::tensor::{Device, Tensor, TensorData};

use crate::{Draw, Failure, Layout, Placement, Processor, StepRoom};

const CPU_ONLY: &str = "this build is for the CPU alone. Build without --no-default-features";

#[derive(Clone)]
pub(crate) struct Gpu {
    pub device: Device,
    pub name: String,
    pub bf16: bool,
    pub software: bool,
    never: Infallible,
}

/// A decoding step that a card repeats without the host.
pub struct Recording(Infallible);

impl Gpu {
    pub fn cuda() -> Result<Self, String> {
        Err(CPU_ONLY.into())
    }

    pub fn wgpu(_: bool) -> Result<Self, String> {
        Self::cuda()
    }

    pub fn lasting<R>(&self, _: impl FnOnce() -> R) -> R {
        match self.never {}
    }

    pub fn passing<R>(&self, _: impl FnOnce() -> R) -> R {
        match self.never {}
    }

    pub fn release(&self) {}

    pub fn make_room(&self) {}

    pub fn free_bytes(&self) -> Option<u64> {
        match self.never {}
    }

    pub fn peak_bytes<R>(&self, _: impl FnOnce() -> R) -> (R, u64) {
        match self.never {}
    }
}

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

pub(crate) fn check_raw(
    _: impl IntoIterator<Item = burn::backend::DispatchTensor>,
) -> Result<(), Failure> {
    Ok(())
}

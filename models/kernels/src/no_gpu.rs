//! Stands in for the GPU in a build without the feature `gpu`. It cannot be constructed.

use std::convert::Infallible;

use burn::tensor::Device;

use crate::DeviceError;

pub(crate) const CPU_ONLY: &str =
    "this build is for the CPU alone. Build without --no-default-features";

#[derive(Clone)]
pub(crate) struct Gpu {
    pub device: Device,
    pub name: String,
    pub bf16: bool,
    pub software: bool,
    never: Infallible,
}

impl Gpu {
    pub fn cuda() -> Result<Self, String> {
        Err(CPU_ONLY.into())
    }

    pub fn wgpu(_: bool) -> Result<Self, String> {
        Self::cuda()
    }

    pub fn persistent<R>(&self, _: impl FnOnce() -> R) -> R {
        match self.never {}
    }

    pub fn transient<R>(&self, _: impl FnOnce() -> R) -> R {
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

pub(crate) fn check_raw(
    _: impl IntoIterator<Item = burn::backend::DispatchTensor>,
) -> Result<(), DeviceError> {
    Ok(())
}

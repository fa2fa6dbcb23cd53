//! Where the kernels run, and how their memory is taken.

use std::fmt;

use burn::tensor::{DType, Device, Tensor, TensorData};
#[cfg(feature = "gpu")]
use cubes::Gpu;
use sysinfo::System;

use crate::backend::raw;
#[cfg(feature = "gpu")]
pub(crate) use crate::gpu::check_raw;
#[cfg(not(feature = "gpu"))]
pub(crate) use crate::no_gpu::{Gpu, check_raw};
use crate::{instruction_set, on_all_cores};

/// The CPU or a card, and the type of the activations there.
#[derive(Clone)]
pub struct Processor {
    /// burn's name for it.
    pub device: Device,
    dtype: DType,
    gpu: Option<Gpu>,
}

/// Why a device has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// Less work at a time may succeed.
    OutOfMemory,
    /// The device's message.
    Other(String),
}

impl Processor {
    /// All cores, in f32.
    pub fn cpu() -> Self {
        Self { device: Device::flex(), dtype: DType::F32, gpu: None }
    }

    /// The first NVIDIA card, in bf16 if its tensor cores take that. The error says what to do.
    pub fn cuda() -> Result<Self, String> {
        Gpu::cuda().map(Self::on)
    }

    /// The best card that wgpu has, in f32. It takes a software device only if `software` allows.
    pub fn wgpu(software: bool) -> Result<Self, String> {
        Gpu::wgpu(software).map(Self::on)
    }

    /// The same with activations of another type, if it has that.
    pub fn with_dtype(self, dtype: DType) -> Option<Self> {
        self.holds(dtype).then_some(Self { dtype, ..self })
    }

    /// The type of activations.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether this is a card, or plays the part of one.
    pub fn is_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    /// The memory that is left, if the device tells.
    pub fn free_bytes(&self) -> Option<u64> {
        match &self.gpu {
            Some(gpu) if !gpu.software => gpu.free_bytes(),
            _ => {
                let mut system = System::new();
                system.refresh_memory();
                // A container's own count of free memory leaves out the file cache, which would yield.
                let allowed = system
                    .cgroup_limits()
                    .map(|limits| limits.total_memory.saturating_sub(limits.rss));
                Some(system.available_memory().min(allowed.unwrap_or(u64::MAX)))
                    .filter(|bytes| *bytes > 0)
            }
        }
    }

    /// Copies values to the device, as `dtype`. Unlike burn's own, the rows are not padded.
    pub fn upload<const D: usize>(&self, data: TensorData, dtype: DType) -> Tensor<D> {
        let (bytes, shape, stored) = data.into_parts();
        let flat = TensorData::from_bytes(bytes, [shape.num_elements()], stored);
        Tensor::<1>::from_data(flat, (&self.device, dtype)).reshape(shape.dims::<D>())
    }

    /// Runs work that makes tensors which stay, such as weights.
    pub fn lasting<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.gpu {
            Some(gpu) => gpu.lasting(work),
            None => work(),
        }
    }

    /// Runs a pass over many rows. Its tensors hold memory only while they live.
    pub fn pass<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.gpu {
            Some(gpu) => gpu.passing(work),
            None => on_all_cores(work),
        }
    }

    /// Runs a pass over few rows. Its tensors come from a pool that stays until [`Processor::release`].
    pub fn quick_pass<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        if self.is_gpu() { work() } else { on_all_cores(work) }
    }

    /// Hands back memory that is reserved and not in use.
    pub fn release(&self) {
        self.gpu.iter().for_each(Gpu::release);
    }

    /// On a card, the most bytes that were reserved during `work`. Counting them slows it down.
    pub fn peak_bytes<R>(&self, work: impl FnOnce() -> R) -> (R, Option<u64>) {
        let Some(gpu) = &self.gpu else { return (work(), None) };
        let (result, bytes) = gpu.peak_bytes(work);
        (result, Some(bytes))
    }

    /// Whether its kernels compute with activations of this type.
    pub(crate) fn holds(&self, dtype: DType) -> bool {
        match (&self.gpu, dtype) {
            (_, DType::F32) => true,
            (Some(gpu), DType::BF16) => gpu.bf16,
            (Some(gpu), DType::F16) => gpu.device.supports_dtype(dtype),
            _ => false,
        }
    }

    fn on(gpu: Gpu) -> Self {
        let dtype = if gpu.bf16 { DType::BF16 } else { DType::F32 };
        Self { device: gpu.device.clone(), dtype, gpu: Some(gpu) }
    }
}

/// Waits for a tensor's values.
pub fn read<const D: usize>(tensor: &Tensor<D>) -> Result<Vec<f32>, Failure> {
    tensor
        .try_to_vec_as()
        .map_err(|error| check([tensor]).err().unwrap_or(Failure::Other(error.to_string())))
}

/// Fails if any work that these tensors come from could not start. It does not wait for a card.
pub fn check<'a, const D: usize>(
    tensors: impl IntoIterator<Item = &'a Tensor<D>>,
) -> Result<(), Failure> {
    check_raw(tensors.into_iter().map(raw))
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gpu {
            Some(gpu) => write!(f, "{} in {}", gpu.name, self.dtype.name()),
            None => write!(f, "the CPU ({})", instruction_set()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("the device ran out of memory"),
            Self::Other(message) => write!(f, "the device failed: {message}"),
        }
    }
}

impl std::error::Error for Failure {}

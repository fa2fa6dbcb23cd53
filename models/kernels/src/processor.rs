//! The device that the kernels run on, and its allocation modes.

use std::fmt;

use burn::tensor::{DType, Device, Tensor, TensorData};
use sysinfo::System;
#[cfg(feature = "gpu")]
use temper_gpu::Gpu;

use crate::backend::raw;
#[cfg(feature = "gpu")]
pub(crate) use crate::gpu::check_raw;
#[cfg(not(feature = "gpu"))]
pub(crate) use crate::no_gpu::{Gpu, check_raw};
use crate::{DeviceError, Heads, NF4_BLOCK, instruction_set, on_all_cores};

/// The limits of the tensor cores' attention, which a plan must know even in a build without them.
const MAX_HEAD_SIZE: usize = 128;
const MAX_GROUP: usize = 64;
#[cfg(feature = "gpu")]
const _: () = assert!(
    MAX_HEAD_SIZE == temper_gpu::tensor_core::MAX_HEAD_SIZE
        && MAX_GROUP == temper_gpu::tensor_core::Schedule::MAX_GROUP
);

/// [`Processor::graph_batch_sizes`] for the tensor-core kernels.
pub const TENSOR_CORE_BATCH_SIZES: [usize; 5] = [16, 32, 64, 128, 256];
/// A GPU's kernels index a buffer with 32 bits. This leaves some for padding.
pub const MAX_GPU_VALUES: usize = 4_200_000_000;

/// The CPU or a GPU, and the type of the activations there.
#[derive(Clone)]
pub struct Processor {
    /// burn's name for it.
    pub device: Device,
    dtype: DType,
    tensor_cores: bool,
    gpu: Option<Gpu>,
}

impl Processor {
    /// All cores, in f32.
    pub fn cpu() -> Self {
        Self { device: Device::flex(), dtype: DType::F32, tensor_cores: false, gpu: None }
    }

    /// The first NVIDIA GPU, in bf16 if its tensor cores take that. The error says what to do.
    pub fn cuda() -> Result<Self, String> {
        Gpu::cuda().map(Self::on)
    }

    /// The best GPU that wgpu has, in f32. It takes a software device only if `software` allows.
    pub fn wgpu(software: bool) -> Result<Self, String> {
        Gpu::wgpu(software).map(Self::on)
    }

    /// This processor with activations of another type, if it supports that type.
    pub fn with_dtype(self, dtype: DType) -> Option<Self> {
        self.holds(dtype).then_some(Self { dtype, tensor_cores: false, ..self })
    }

    /// This processor with the tensor-core kernels, if they [suit](suits_tensor_cores) such a
    /// model.
    pub fn with_tensor_cores_for(self, widths: [usize; 2], heads: Heads) -> Self {
        Self { tensor_cores: suits_tensor_cores(self.dtype, widths, heads), ..self }
    }

    /// Whether layers that are made for it have the tensor cores' kernels.
    pub fn uses_tensor_cores(&self) -> bool {
        self.tensor_cores
    }

    /// The batch sizes that decoding graphs are captured for, in ascending order. A step is padded
    /// to the next one.
    pub fn graph_batch_sizes(&self) -> &'static [usize] {
        match (&self.gpu, self.tensor_cores) {
            (None, _) => &[],
            (_, true) => &TENSOR_CORE_BATCH_SIZES,
            // With more rows, the portable product takes large buffers.
            (_, false) => &[1, 4, 16, 32],
        }
    }

    /// How many rows a decoding step of `rows` can add for free: its padding, as long as the step
    /// is memory-bound.
    pub fn spare_rows(&self, rows: usize) -> usize {
        const MEMORY_BOUND_ROWS: usize = 32;
        let padded = self.graph_batch_sizes().iter().find(|padded| **padded >= rows);
        padded
            .filter(|padded| self.tensor_cores && **padded <= MEMORY_BOUND_ROWS)
            .map_or(0, |all| all - rows)
    }

    /// The type of activations.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether this is a GPU, which may be a software one.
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

    /// Runs work that allocates long-lived tensors, such as weights.
    pub fn persistent<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.gpu {
            Some(gpu) => gpu.persistent(work),
            None => work(),
        }
    }

    /// Runs a pass over many rows. Its tensors hold memory only while they live.
    pub fn pass<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.gpu {
            Some(gpu) => gpu.transient(work),
            None => on_all_cores(work),
        }
    }

    /// Runs a pass over few rows. Its tensors come from a pool that stays until [`Processor::release`].
    pub fn pooled_pass<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        if self.is_gpu() { work() } else { on_all_cores(work) }
    }

    /// Hands back memory that is reserved and not in use.
    pub fn release(&self) {
        self.gpu.iter().for_each(Gpu::release);
    }

    /// Also returns that memory to the driver, for other processes. Reallocating it costs time.
    pub fn make_room(&self) {
        self.gpu.iter().for_each(Gpu::make_room);
    }

    /// On a GPU, the most bytes that were reserved during `work`. Counting them slows it down.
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
        Self { device: gpu.device.clone(), dtype, tensor_cores: false, gpu: Some(gpu) }
    }
}

/// Whether the tensor cores' kernels take a model with these hidden and intermediate sizes. Only CUDA
/// GPUs from sm_80 on have bf16.
pub fn suits_tensor_cores(dtype: DType, widths: [usize; 2], heads: Heads) -> bool {
    let Heads { queries, keys, size } = heads;
    dtype == DType::BF16
        && widths.iter().chain([&(queries * size)]).all(|inputs| inputs.is_multiple_of(NF4_BLOCK))
        && size.is_multiple_of(16)
        && size <= MAX_HEAD_SIZE
        && queries / keys <= MAX_GROUP
}

/// Waits for a tensor's values.
pub fn read<const D: usize>(tensor: &Tensor<D>) -> Result<Vec<f32>, DeviceError> {
    tensor
        .try_to_vec_as()
        .map_err(|error| check([tensor]).err().unwrap_or(DeviceError::Other(error.to_string())))
}

/// Fails if any work that these tensors come from could not start. It does not wait for a GPU.
pub fn check<'a, const D: usize>(
    tensors: impl IntoIterator<Item = &'a Tensor<D>>,
) -> Result<(), DeviceError> {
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

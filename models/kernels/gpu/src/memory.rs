//! Allocation modes, peak memory, and out-of-memory errors.
//!
//! CubeCL's usual pool is made of pages as large as the largest buffer so far, so what it reserves is
//! hard to foresee. Only a few small buffers of the sampler's are left to it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use burn_cubecl::tensor::CubeTensor;
use cubecl::MemoryScope;
use cubecl::prelude::*;
use cubecl::server::{IoError, LaunchError, ServerError};

use crate::Gpu;
use crate::cuda::CudaDevice;

static WATCHING: AtomicBool = AtomicBool::new(false);
static PEAK: AtomicU64 = AtomicU64::new(0);

/// Why a result was never written.
#[derive(Debug)]
pub enum DeviceError {
    /// Less work at a time may succeed.
    OutOfMemory,
    /// The device's message.
    Other(String),
}

impl Gpu {
    /// Gives the buffers of `work` exactly their size, and keeps freed ones for others of that size.
    pub fn persistent<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.client.memory_persistent_allocation((), |()| work())
    }

    /// Gives the buffers of `work` exactly their size, and hands each back as soon as it is freed.
    pub fn transient<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.client.memory_dedicated_allocation((), |()| work())
    }

    /// Hands back all that is reserved and not in use.
    pub fn release(&self) {
        // Only a graph capture refuses this.
        let _ = self.client.memory_cleanup();
    }

    /// [`Gpu::release`], and returns the memory to the driver for other processes.
    pub fn make_room(&self) {
        self.release();
        // This waits until the frees have reached the driver.
        reserved(&self.client);
        // A GPU that refuses has no pool.
        let _ = self.cuda.as_ref().map(CudaDevice::trim);
    }

    /// The memory that is left, where the device tells.
    pub fn free_bytes(&self) -> Option<u64> {
        self.make_room();
        match &self.cuda {
            Some(cuda) => cuda.free_bytes(),
            None => Some(
                self.client
                    .properties()
                    .memory
                    .max_memory()?
                    .saturating_sub(reserved(&self.client)),
            ),
        }
    }

    /// The most bytes that CubeCL had reserved during `work`. Counting them slows it down.
    pub fn peak_bytes<R>(&self, work: impl FnOnce() -> R) -> (R, u64) {
        PEAK.store(reserved(&self.client), Ordering::Relaxed);
        WATCHING.store(true, Ordering::Relaxed);
        let result = work();
        WATCHING.store(false, Ordering::Relaxed);
        (result, PEAK.load(Ordering::Relaxed))
    }
}

/// What went wrong on the way to any of these tensors. It does not wait for the device.
pub fn failure(tensors: &[CubeTensor]) -> Option<DeviceError> {
    let error = tensors.first()?.client.check(tensors.iter().map(|tensor| &tensor.handle)).err()?;
    Some(cause(&error))
}

/// Called after each allocation.
pub(crate) fn watch(client: &Client) {
    if WATCHING.load(Ordering::Relaxed) {
        PEAK.fetch_max(reserved(client), Ordering::Relaxed);
    }
}

fn reserved(client: &Client) -> u64 {
    client.memory_report(MemoryScope::Device).usage().bytes_reserved
}

pub(crate) fn cause(error: &ServerError) -> DeviceError {
    match error {
        ServerError::Unwritten { root, .. } => cause(root),
        ServerError::Several { errors, .. } => {
            let other =
                errors.iter().map(cause).find(|cause| matches!(cause, DeviceError::Other(_)));
            other.unwrap_or(DeviceError::OutOfMemory)
        }
        ServerError::Io(IoError::OutOfMemory { .. } | IoError::BufferTooBig { .. })
        | ServerError::Launch(LaunchError::OutOfMemory { .. }) => DeviceError::OutOfMemory,
        // An upload to a buffer that found no memory hides that first failure.
        ServerError::Io(IoError::NotFound { reason, .. })
            if reason.to_string().contains("never initialized") =>
        {
            DeviceError::OutOfMemory
        }
        // A compiler's message ends with the kernel's whole source.
        other => DeviceError::Other(
            other.to_string().split("[Source]").next().unwrap_or("").trim().into(),
        ),
    }
}

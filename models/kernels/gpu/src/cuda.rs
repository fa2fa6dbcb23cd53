//! The NVIDIA driver. CubeCL panics on a worker thread if anything is missing, so this looks first.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUmemPool_attribute};
use cudarc::driver::{CudaContext, DriverError, result};

use crate::nvrtc;

/// The first GPU, with a compiler that its driver accepts.
#[derive(Clone)]
pub(crate) struct CudaDevice {
    context: Arc<CudaContext>,
    /// 86 for sm_86.
    pub capability: i32,
    /// The versions in use.
    pub software: String,
    /// Where the kernels that this compiler makes are kept.
    pub cache: PathBuf,
}

impl CudaDevice {
    pub fn open() -> Result<Self, String> {
        static DEVICE: OnceLock<Result<CudaDevice, String>> = OnceLock::new();
        DEVICE.get_or_init(probe).clone()
    }

    /// What neither this process nor another has taken.
    pub fn free_bytes(&self) -> Option<u64> {
        self.context.bind_to_thread().ok()?;
        Some(result::mem_get_info().ok()?.0 as u64)
    }

    /// Hands the freed memory that the driver's pool holds back to the GPU.
    pub fn trim(&self) -> Result<(), DriverError> {
        self.context.synchronize()?;
        // SAFETY: the device is the context's own, and its default pool lives as long as it does.
        unsafe {
            let pool = result::device::get_default_mem_pool(self.context.cu_device());
            let _ = pool.and_then(|pool| result::mem_pool::trim_to(pool, 0));
        }
        Ok(())
    }

    /// By default the driver hands freed memory back at every wait, and maps it again for the next
    /// pass. A GPU without pools is served by plain allocations.
    fn keep_freed_memory(&self) -> Result<(), DriverError> {
        let key = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut threshold = u64::MAX;
        // SAFETY: the device is the context's own, and this attribute is a u64.
        unsafe {
            let pool = result::device::get_default_mem_pool(self.context.cu_device())?;
            result::mem_pool::set_attribute(pool, key, (&raw mut threshold).cast())
        }
    }
}

fn probe() -> Result<CudaDevice, String> {
    // SAFETY: this only loads the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(
            "there is no NVIDIA driver (libcuda.so.1). Install one for CUDA 12 or later; a \
                    container also needs `--gpus all`"
                .into(),
        );
    }
    let mut version = 0;
    // SAFETY: the library is there, and writes one integer.
    let asked = unsafe { sys::cuDriverGetVersion(&raw mut version) };
    let refused = |error: DriverError| {
        format!(
            "the NVIDIA driver gives no GPU ({:?}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            error.0
        )
    };
    asked.result().map_err(refused)?;
    let driver = nvrtc::Version(version / 1000, version % 1000 / 10);
    if driver < nvrtc::OLDEST {
        return Err(format!(
            "the NVIDIA driver is for CUDA {driver}. Install one for {} or later",
            nvrtc::OLDEST
        ));
    }
    let context = CudaContext::new(0).map_err(refused)?;
    let (major, minor) = context.compute_capability().map_err(refused)?;
    let (compiler, cache) = nvrtc::load(driver)?;
    let software = format!("sm_{major}{minor}, CUDA {driver}, NVRTC {compiler}");
    let found = CudaDevice { context, capability: 10 * major + minor, software, cache };
    let _ = found.keep_freed_memory();
    Ok(found)
}

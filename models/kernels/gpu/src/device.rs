//! Opening a GPU.

use std::path::Path;

use burn::tensor::Device;
use cubecl::config::cache::CacheConfig;
use cubecl::config::memory::CudaAllocator;
use cubecl::config::streaming::StreamPolicy;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::device::WgpuDeviceKind;
use cubecl::prelude::*;
use cubecl::records::RecordLevel;

use crate::cuda;

/// A GPU that is ready for work.
#[derive(Clone)]
pub struct Gpu {
    /// burn's name for it.
    pub device: Device,
    /// For messages.
    pub name: String,
    /// Whether its tensor cores take bf16.
    pub bf16: bool,
    /// Whether it is a software device, which runs on the CPU.
    pub software: bool,
    pub(crate) cuda: Option<cuda::CudaDevice>,
    pub(crate) client: Client,
}

impl Gpu {
    /// The first GPU that the NVIDIA driver shows, or what to do about there being none.
    pub fn cuda() -> Result<Self, String> {
        let found = cuda::CudaDevice::open()?;
        configure(Some(&found.cache));
        let gpu = Self::open(cubecl::Device::cuda(0).map_err(|error| error.to_string())?);
        let name = format!("{} ({})", gpu.name, found.software);
        Ok(Self { name, bf16: found.capability >= 80, cuda: Some(found), ..gpu })
    }

    /// A discrete GPU, else an integrated one, else if `software` allows it a software one.
    pub fn wgpu(software: bool) -> Result<Self, String> {
        // Asking would load Mesa's software device, where that is installed: 80 MB, for nothing.
        let nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
        if cfg!(target_os = "linux")
            && !software
            && !nodes.iter().any(|node| Path::new(node).exists())
        {
            return Err("wgpu finds no GPU".into());
        }
        configure(None);
        let find = |kind: WgpuDeviceKind| cubecl::Device::wgpu(kind).ok();
        let real =
            find(WgpuDeviceKind::DiscreteGpu(0)).or_else(|| find(WgpuDeviceKind::IntegratedGpu(0)));
        let gpu = match (real, find(WgpuDeviceKind::Cpu)) {
            (Some(device), _) => Self::open(device),
            (None, Some(device)) if software => Self { software, ..Self::open(device) },
            (None, Some(_)) => return Err("wgpu finds only a software device".into()),
            (None, None) => return Err("wgpu finds no GPU. Install its Vulkan driver".into()),
        };
        Ok(Self { name: format!("{} (wgpu)", gpu.name), ..gpu })
    }

    fn open(device: cubecl::Device) -> Self {
        let client = device.client();
        let name = client.properties().identity.name.clone();
        Self { device: Device::new(device), name, bf16: false, software: false, cuda: None, client }
    }
}

/// Only the first call counts. Compiled kernels are kept in `cache`, by GPU and by build of the program.
fn configure(cache: Option<&Path>) {
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    // Each stream has memory of its own, and learning must get what sampling has freed.
    config.streaming.policy = StreamPolicy::Single;
    config.memory.cuda.allocator = CudaAllocator::Async;
    config.compilation.cache = cache.is_some();
    config.environment.path =
        cache.map_or(CacheConfig::Global, |at| CacheConfig::Directory(at.into()));
    config.environment.records.level = RecordLevel::Off;
    CubeClRuntimeConfig::try_set(config);
}

//! The names that `cubecl-cuda` takes from `cubecl-llvm`, with no LLVM behind them.
//!
//! The real crate downloads LLVM while it builds. Temper compiles its kernels as CUDA C++ with
//! NVRTC, so the workspace patches this one in, and it refuses any kernel that reaches it.

use std::convert::Infallible;

use cubecl_core::CompilationError;
use cubecl_core::environment::backtrace::BackTrace;
use cubecl_core::ir::nvidia::SmArch;
use cubecl_core::prelude::KernelDefinition;
use cubecl_runtime::kernel::BufferIOAttr;

pub mod nvptx {
    pub mod ptx_version {
        pub use crate::PtxVersion;
    }
}

pub mod shared {
    pub mod lowered_features {
        pub use crate::LlvmTarget as GpuTarget;

        pub fn restrict_features<Properties>(_: &mut Properties, _: GpuTarget) {}
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Clone, Copy, Debug)]
pub enum PtxVersion {}

#[derive(Clone, Debug)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

#[derive(Default)]
pub struct PlironOptions {
    pub arch: Option<Infallible>,
    pub sm_arch: Option<SmArch>,
    pub ptx_version: Option<PtxVersion>,
    pub grid_constants: bool,
}

#[non_exhaustive]
pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Debug)]
pub struct NvptxModule {
    pub ir: String,
    pub ptx: Vec<std::ffi::c_char>,
    pub io: Vec<BufferIOAttr>,
    pub shared_memory_size: usize,
}

impl PtxVersion {
    pub fn for_driver(_: i32) -> Option<Self> {
        None
    }
}

impl std::fmt::Display for PtxVersion {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {}
    }
}

impl PlironCompiler {
    pub fn compile(
        &mut self,
        _: KernelDefinition,
        _: &PlironOptions,
    ) -> Result<PlironArtifact, CompilationError> {
        let reason = "this build has no LLVM. Turn on the feature `cubecl/cuda-cpp`".into();
        Err(CompilationError::Generic { reason, backtrace: BackTrace::capture() })
    }

    pub fn lang_tag(&self) -> &'static str {
        "none"
    }
}

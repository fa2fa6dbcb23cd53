//! The processor that the settings ask for.

use anyhow::Result;
use burn::tensor::DType;
use kernels::{DeviceError, Processor};
use rlcore::bad_input;
use rlcore::config::{Device, Precision, Settings};
use rltrain::OutOfMemory;

/// The processor, and the reason that it was chosen.
pub fn processor(settings: &Settings) -> Result<(Processor, String)> {
    let (found, why) = find_processor(settings.device)?;
    Ok((with_precision(found, settings)?, why))
}

pub(crate) fn find_processor(device: Device) -> Result<(Processor, String)> {
    let named = |name: &str, found: Result<Processor, String>| match found {
        Ok(processor) => Ok((processor, format!("`device` is {name}"))),
        Err(problem) => {
            Err(bad_input!("`device` is {name}, but {problem}. Or set `device` to `cpu`"))
        }
    };
    Ok(match device {
        Device::Cpu => named("cpu", Ok(Processor::cpu()))?,
        Device::Cuda => named("cuda", Processor::cuda())?,
        Device::Wgpu => named("wgpu", Processor::wgpu(true))?,
        _ => match Processor::cuda() {
            Ok(cuda) => (cuda, "CUDA comes first".into()),
            Err(no_cuda) => match Processor::wgpu(false) {
                Ok(wgpu) => (wgpu, no_cuda),
                Err(no_wgpu) if no_wgpu == no_cuda => (Processor::cpu(), no_cuda),
                Err(no_wgpu) => (Processor::cpu(), format!("{no_wgpu}; and {no_cuda}")),
            },
        },
    })
}

pub(crate) fn with_precision(processor: Processor, settings: &Settings) -> Result<Processor> {
    let Some(dtype) = stated_dtype(settings.model.precision) else { return Ok(processor) };
    let lacking = bad_input!(
        "`model.precision` is {}, which {processor} lacks. Set it to `auto`",
        dtype.name()
    );
    processor.with_dtype(dtype).ok_or(lacking)
}

pub(crate) fn stated_dtype(precision: Precision) -> Option<DType> {
    match precision {
        Precision::F32 => Some(DType::F32),
        Precision::Bf16 => Some(DType::BF16),
        Precision::F16 => Some(DType::F16),
        _ => None,
    }
}

/// Converts an out-of-memory error to the type that the learner retries on.
pub(crate) fn retryable(failure: DeviceError) -> anyhow::Error {
    match failure {
        DeviceError::OutOfMemory => OutOfMemory.into(),
        other => other.into(),
    }
}

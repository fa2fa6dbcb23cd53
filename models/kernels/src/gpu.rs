//! The kernels on burn's CubeCL backend, which serves CUDA and wgpu.

use burn::backend::{BackendTensor, Cube, DispatchTensor, DispatchTensorKind, TensorMetadata};
use burn::tensor::{DType, Tensor};
use temper_gpu::{CubeTensor as Buffer, Output, Quantized, Tables};

use crate::backend::{Forward, Frozen, Kernels, attend_once, raw};
use crate::{AdamStep, DeviceError, Draw, Heads, Layout, NF4_LEVELS, Nf4, PAGE, Targets};

impl Forward for Cube {
    fn frozen_linear(x: Buffer, weight: Frozen<Self>, outputs: usize, wide: bool) -> Buffer {
        temper_gpu::linear(&x, &weight.into(), outputs, if wide { DType::F32 } else { x.dtype })
    }

    fn adapted_linear(x: Buffer, weight: Frozen<Self>, a: Buffer, b: Buffer, scale: f32) -> Buffer {
        temper_gpu::adapted_linear(&x, &weight.into(), [&a, &b], scale)
    }

    fn scores(x: Buffer, weight: Frozen<Self>, outputs: usize, targets: &Targets) -> Buffer {
        output(&weight.into(), outputs, targets).forward(&x)
    }

    fn norm(x: Buffer, gain: Buffer, epsilon: f32) -> Buffer {
        temper_gpu::norm(&x, &gain, epsilon, None)
    }

    fn rotate(x: Buffer, angles: Buffer, sign: f32) -> Buffer {
        temper_gpu::rotate(&x, &angles, sign)
    }

    fn swiglu(gate: Buffer, up: Buffer) -> Buffer {
        temper_gpu::swiglu(&gate, &up, None)
    }

    fn attend(q: Buffer, k: Buffer, v: Buffer, heads: Heads, layout: &Layout) -> Buffer {
        attend_once::<Self>([q, k, v], heads, layout)
    }
}

impl Kernels for Cube {
    fn frozen_linear_backward(x: Buffer, weight: Frozen<Self>, grad: Buffer) -> Buffer {
        temper_gpu::linear_backward(&x, &weight.into(), &grad)
    }

    fn adapted_linear_backward(
        x: Buffer,
        weight: Frozen<Self>,
        a: Buffer,
        b: Buffer,
        scale: f32,
        grad: Buffer,
    ) -> (Buffer, Buffer, Buffer) {
        temper_gpu::adapted_linear_backward(&x, &weight.into(), [&a, &b], scale, &grad).into()
    }

    fn scores_backward(
        x: Buffer,
        weight: Frozen<Self>,
        outputs: usize,
        targets: &Targets,
        scores: Buffer,
        grad: Buffer,
    ) -> Buffer {
        output(&weight.into(), outputs, targets).backward(&x, &scores, &grad)
    }

    fn norm_backward(x: Buffer, gain: Buffer, epsilon: f32, grad: Buffer) -> Buffer {
        temper_gpu::norm(&x, &gain, epsilon, Some(&grad))
    }

    fn swiglu_backward(gate: Buffer, up: Buffer, grad: Buffer) -> Buffer {
        temper_gpu::swiglu(&gate, &up, Some(&grad))
    }

    fn attend_backward(
        q: Buffer,
        k: Buffer,
        v: Buffer,
        heads: Heads,
        layout: &Layout,
        grad: Buffer,
    ) -> (Buffer, Buffer, Buffer) {
        let cache = (tables(layout, &q), layout.page_count() * PAGE);
        temper_gpu::attend_backward([&q, &k, &v], heads.into(), cache, &grad, layout.piece).into()
    }

    fn pack(weight: Buffer) -> Buffer {
        temper_gpu::dense(&weight, weight.dtype)
    }

    fn pack_nf4(like: Buffer, matrix: &Nf4) -> (Buffer, Buffer) {
        let scales = [&NF4_LEVELS[..], &matrix.scales].concat();
        (
            temper_gpu::upload(&like, &matrix.codes, DType::U32),
            temper_gpu::upload(&like, &scales, DType::F32),
        )
    }

    fn blank(like: Buffer, shape: [usize; 2]) -> Buffer {
        temper_gpu::empty(&like, shape, like.dtype)
    }

    fn set_rows(mut matrix: Buffer, first: usize, rows: Buffer) -> Buffer {
        if !matrix.can_mut() || !matrix.is_contiguous() {
            let own = temper_gpu::empty(&matrix, matrix.shape(), matrix.dtype);
            temper_gpu::set_rows(&own, 0, &matrix);
            matrix = own;
        }
        temper_gpu::set_rows(&matrix, first, &rows);
        matrix
    }

    fn add_at(sums: Buffer, start: usize, term: Buffer) -> Buffer {
        temper_gpu::add_at(&sums, start, &term);
        sums
    }

    fn partial_norms(values: Buffer) -> Buffer {
        temper_gpu::partial_norms(&values)
    }

    fn adamw(
        weights: Buffer,
        mean: Buffer,
        variance: Buffer,
        gradient: Buffer,
        step: &AdamStep,
    ) -> (Buffer, Buffer, Buffer) {
        let AdamStep { betas, gains, variance_bias, epsilon, rate, decay } = *step;
        let numbers = [betas[0], gains[0], betas[1], gains[1], variance_bias, epsilon, rate, decay];
        temper_gpu::adamw([&weights, &mean, &variance], &gradient, numbers);
        (weights, mean, variance)
    }

    fn store(cache: Buffer, k: Buffer, v: Buffer, heads: Heads, layout: &Layout) -> Buffer {
        temper_gpu::store(&cache, [&k, &v], heads.into(), tables(layout, &k));
        cache
    }

    fn attend_cached(q: Buffer, cache: Buffer, heads: Heads, layout: &Layout) -> Buffer {
        temper_gpu::attend(&q, &cache, heads.into(), tables(layout, &q), layout.piece)
    }

    fn draw(logits: Buffer, draws: &[Draw]) -> Buffer {
        temper_gpu::draw(&logits, &temper_gpu::upload(&logits, &draw_numbers(draws), DType::F32))
    }
}

pub(crate) fn draw_numbers(draws: &[Draw]) -> Vec<[f32; 4]> {
    let row =
        |how: &Draw| [how.temperature, how.top_k as f32, how.top_p as f32, how.uniform as f32];
    draws.iter().map(row).collect()
}

/// The buffer of a tensor that is on a GPU.
pub(crate) fn gpu_buffer<const D: usize>(tensor: &Tensor<D>) -> Buffer {
    buffer(raw(tensor)).expect("a GPU's kernels are given the GPU's tensors")
}

/// The tensor's buffer, if it is on a GPU.
fn buffer(tensor: DispatchTensor) -> Option<Buffer> {
    match tensor.kind {
        DispatchTensorKind::Cube(BackendTensor::Float(buffer) | BackendTensor::Int(buffer)) => {
            Some(buffer)
        }
        _ => None,
    }
}

fn output<'a>(
    weight: &'a temper_gpu::Frozen,
    vocabulary: usize,
    targets: &'a Targets,
) -> Output<'a> {
    let Targets { ref tokens, temperature, piece } = *targets;
    Output { weight, vocabulary, targets: tokens, temperature, max_rows: piece }
}

pub(crate) fn check_raw(
    tensors: impl IntoIterator<Item = DispatchTensor>,
) -> Result<(), DeviceError> {
    check_buffers(&Vec::from_iter(tensors.into_iter().filter_map(buffer)))
}

pub(crate) fn check_buffers(buffers: &[Buffer]) -> Result<(), DeviceError> {
    temper_gpu::failure(buffers).map_or(Ok(()), |failure| Err(failure.into()))
}

fn tables<'a>(layout: &'a Layout, like: &Buffer) -> &'a Tables {
    layout.tables.get_or_init(|| Tables::new(like, sequences(layout)))
}

/// Each run's rows, and the slot of its every position.
pub(crate) fn sequences(layout: &Layout) -> impl Iterator<Item = (usize, Vec<u32>)> {
    layout.runs.iter().map(|run| {
        let slots = run.pages.iter().flat_map(|page| (page.index * PAGE..).take(page.filled));
        (run.len, slots.map(|slot| slot as u32).collect())
    })
}

impl From<temper_gpu::DeviceError> for DeviceError {
    fn from(failure: temper_gpu::DeviceError) -> Self {
        match failure {
            temper_gpu::DeviceError::OutOfMemory => Self::OutOfMemory,
            temper_gpu::DeviceError::Other(message) => Self::Other(message),
        }
    }
}

impl From<Frozen<Cube>> for temper_gpu::Frozen {
    fn from(weight: Frozen<Cube>) -> Self {
        match weight {
            Frozen::Dense(matrix) => Self::Dense(matrix),
            Frozen::Nf4 { codes, scales } => Self::Nf4(Quantized { codes, scales }),
        }
    }
}

impl From<Heads> for temper_gpu::Heads {
    fn from(Heads { queries, keys, size }: Heads) -> Self {
        Self { group: queries / keys, keys, size }
    }
}

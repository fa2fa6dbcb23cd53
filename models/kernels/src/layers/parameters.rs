//! All of an adapter in one tensor, so that an update is one kernel and a checkpoint a few reads.

use std::sync::Arc;

use burn::backend::Dispatch;
use burn::tensor::{DType, Tensor, TensorData};
use rayon::prelude::*;

use crate::backend::{Kernels, raw, wrap};
use crate::{AdamStep, DeviceError, LowRank, Processor, read};

/// Each matrix starts at a multiple of this many values, where any device can view it in place.
pub(crate) const ALIGNMENT: usize = 256;
/// About this many values are read at once, so that the host never holds all of them twice.
const READ_VALUES: usize = 1 << 24;

/// The inputs of a [`Linear`](crate::Linear), and the outputs of each of its parts.
pub type LinearShape = (usize, Vec<usize>);

/// LoRA's factors for some layers in f32, or anything of that shape, such as a gradient or a moment.
/// Each part has an `[inputs, rank]` and then a `[rank, outputs]`.
pub struct Parameters {
    /// `None` only while it is changed in place.
    values: Option<Tensor<1>>,
    pub(crate) shape: Arc<AdapterShape>,
}

pub(crate) struct AdapterShape {
    pub rank: usize,
    pub linears: Vec<LinearShape>,
    /// For each part of each layer, where its two factors start.
    pub starts: Vec<Vec<[usize; 2]>>,
    len: usize,
}

/// LoRA's update of one [`Linear`](crate::Linear), in the kernels' layout.
pub struct Update {
    pub(crate) factors: Factors,
    /// Of each part's gradients in [`Parameters`].
    pub(crate) starts: Vec<[usize; 2]>,
}

pub(crate) enum Factors {
    Separate(Vec<LowRank>),
    /// See [`temper_gpu::tensor_core::Update`].
    #[cfg(feature = "gpu")]
    Fused {
        buffer: Box<temper_gpu::CubeTensor>,
        starts: [usize; 2],
        rank: usize,
        scale: f32,
    },
}

impl Parameters {
    /// From each part's `[rank, inputs]` and `[outputs, rank]`, as PEFT has them.
    pub fn upload(
        on: &Processor,
        rank: usize,
        linears: Vec<LinearShape>,
        factors: &[&[f32]],
    ) -> Result<Self, DeviceError> {
        let shape = Arc::new(AdapterShape::new(rank, linears));
        let mut values = vec![0.0; shape.len];
        let mut rest = &mut values[..];
        let mut targets = Vec::new();
        for (_, [rows, columns]) in shape.matrices() {
            let len = (rows * columns).next_multiple_of(ALIGNMENT);
            targets.extend(rest.split_off_mut(..len).map(|target| (target, rows)));
        }
        assert_eq!(targets.len(), factors.len());
        targets.into_par_iter().zip(factors).for_each(|((target, rows), factor)| {
            transpose(factor, rows, &mut target[..factor.len()]);
        });
        let values = on.pass(|| on.upload(TensorData::new(values, [shape.len]), DType::F32));
        crate::check([&values])?;
        Ok(Self { values: Some(values), shape })
    }

    /// The reverse of [`Parameters::upload`].
    pub fn read(&self) -> Result<Vec<Vec<f32>>, DeviceError> {
        let (matrices, mut factors) = (Vec::from_iter(self.shape.matrices()), Vec::new());
        for piece in matrices.chunk_by(|(a, _), (b, _)| a / READ_VALUES == b / READ_VALUES) {
            let ((first, _), (last, [rows, columns])) = (piece[0], piece[piece.len() - 1]);
            let end = last + (rows * columns).next_multiple_of(ALIGNMENT);
            let values = read(&self.values().clone().slice(first..end))?;
            factors.par_extend(piece.par_iter().map(|&(start, [rows, columns])| {
                let mut factor = vec![0.0; rows * columns];
                transpose(&values[start - first..][..rows * columns], columns, &mut factor);
                factor
            }));
        }
        Ok(factors)
    }

    /// LoRA's rank.
    pub fn rank(&self) -> usize {
        self.shape.rank
    }

    /// The same shape, all zeros.
    pub fn zeros_like(&self) -> Self {
        Self { values: Some(self.values().zeros_like()), shape: self.shape.clone() }
    }

    /// Fails if any work on it could not start.
    pub fn check(&self) -> Result<(), DeviceError> {
        crate::check([self.values()])
    }

    /// The root of the sum of squares.
    pub fn norm(&self) -> Result<f64, DeviceError> {
        let norms = read(&wrap::<1>(Dispatch::partial_norms(raw(self.values()))))?;
        Ok(norms.into_iter().map(|norm| f64::from(norm).powi(2)).sum::<f64>().sqrt())
    }

    /// Updates these weights, and the mean and the variance of their gradient.
    pub fn adamw(&mut self, [mean, variance]: [&mut Self; 2], gradient: &Self, step: &AdamStep) {
        let mut all = [self, mean, variance];
        let [weights, mean, variance] = all.each_mut().map(|own| own.take().into_dispatch());
        let changed = Dispatch::adamw(weights, mean, variance, raw(gradient.values()), step);
        for (own, values) in all.into_iter().zip(<[_; 3]>::from(changed)) {
            own.values = Some(wrap(values));
        }
    }

    /// The update of each layer. Later changes to the parameters do not show in them.
    pub fn updates(
        &self,
        #[cfg_attr(not(feature = "gpu"), expect(unused_variables))] on: &Processor,
        scale: f32,
    ) -> Result<Vec<Update>, DeviceError> {
        #[cfg(feature = "gpu")]
        if on.is_gpu() {
            return on.pass(|| updates_on_gpu(self, on, scale));
        }
        // The CPU copies the tensor when it is next changed.
        let view = |start: usize, shape: [usize; 2]| {
            self.values().clone().narrow(0, start, shape[0] * shape[1]).reshape(shape)
        };
        Ok(self.shape.separate(scale, view))
    }

    pub(crate) fn add_at(&mut self, start: usize, term: Tensor<2>) {
        let sums = Dispatch::add_at(self.take().into_dispatch(), start, term.into_dispatch());
        self.values = Some(wrap(sums));
    }

    pub(crate) fn values(&self) -> &Tensor<1> {
        self.values.as_ref().expect("it is put back after each change")
    }

    fn take(&mut self) -> Tensor<1> {
        self.values.take().expect("it is put back after each change")
    }
}

impl AdapterShape {
    fn new(rank: usize, linears: Vec<LinearShape>) -> Self {
        let mut len = 0;
        let mut place = |features: usize| {
            let end = len + (features * rank).next_multiple_of(ALIGNMENT);
            std::mem::replace(&mut len, end)
        };
        let starts = linears.iter().map(|(inputs, parts)| {
            parts.iter().map(|outputs| [*inputs, *outputs].map(&mut place)).collect()
        });
        let starts = starts.collect();
        Self { rank, linears, starts, len }
    }

    /// Updates whose factors are made by `view`, from their start and their shape.
    pub fn separate(
        &self,
        scale: f32,
        view: impl Fn(usize, [usize; 2]) -> Tensor<2>,
    ) -> Vec<Update> {
        let update = |((inputs, parts), starts): (&LinearShape, &Vec<[usize; 2]>)| {
            let factors = parts.iter().zip(starts).map(|(outputs, &[a, b])| LowRank {
                a: view(a, [*inputs, self.rank]),
                b: view(b, [self.rank, *outputs]),
                scale,
            });
            Update { factors: Factors::Separate(factors.collect()), starts: starts.clone() }
        };
        self.linears.iter().zip(&self.starts).map(update).collect()
    }

    /// The start and the shape of each factor.
    pub fn matrices(&self) -> impl Iterator<Item = (usize, [usize; 2])> {
        self.linears.iter().zip(&self.starts).flat_map(|((inputs, parts), starts)| {
            let pair = |(outputs, &[a, b]): (&usize, &[usize; 2])| {
                [(a, [*inputs, self.rank]), (b, [self.rank, *outputs])]
            };
            parts.iter().zip(starts).flat_map(pair)
        })
    }
}

/// A copy of an adapter in the activations' type. The portable kernels read it in PEFT's order.
#[cfg(feature = "gpu")]
fn updates_on_gpu(
    parameters: &Parameters,
    on: &Processor,
    scale: f32,
) -> Result<Vec<Update>, DeviceError> {
    use burn::backend::Cube;
    use temper_gpu::{FactorCopy, Strided};

    use crate::gpu::{check_buffers, gpu_buffer};

    if on.uses_tensor_cores() {
        return super::tensor_core::updates(parameters, scale);
    }
    let shape = &parameters.shape;
    let values = gpu_buffer(parameters.values());
    let moves = shape.matrices().enumerate().map(|(index, (start, [rows, columns]))| {
        let (features, from, to) = match index % 2 {
            0 => (rows, [columns, 1], [1, rows]),
            _ => (columns, [1, columns], [rows, 1]),
        };
        FactorCopy {
            features,
            from: Strided { start, strides: from },
            to: Strided { start, strides: to },
        }
    });
    let whole = (values.meta.num_elements(), on.dtype());
    let copy = temper_gpu::rearrange(&values, &Vec::from_iter(moves), [shape.rank; 2], whole);
    check_buffers(std::slice::from_ref(&copy))?;
    Ok(shape.separate(scale, |start, [rows, columns]| {
        Tensor::<2>::from_primitive::<Cube>(temper_gpu::view(&copy, start, [columns, rows]))
            .transpose()
    }))
}

/// `from` has this many `columns`.
fn transpose(from: &[f32], columns: usize, to: &mut [f32]) {
    for (column, line) in to.chunks_mut(from.len() / columns).enumerate() {
        line.iter_mut().zip(from.chunks_exact(columns)).for_each(|(to, row)| *to = row[column]);
    }
}

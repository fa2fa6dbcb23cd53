//! Frozen linear layers that share their input, as one matrix, with LoRA in both directions.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::fragments::{CHUNK, TILE};
use super::nf4;
use super::product::{
    Accumulate, AccumulateLaunch, COUNTERS, LowRank, Product, Right, Store, StoreLaunch, View,
};
use crate::buffer::{arg, dense, empty, leading, upload};
use crate::nf4::LEVELS;

/// Where a part starts that is not there.
const NO_PART: usize = u32::MAX as usize;

/// Up to three matrices, one below the other. All but the last have whole tiles of outputs.
#[derive(Clone)]
pub struct Linear {
    weights: CubeTensor,
    is_nf4: bool,
    inputs: usize,
    parts: Vec<usize>,
    bias: Option<CubeTensor>,
    counters: CubeTensor,
}

/// LoRA's factors in a buffer of bf16. Each has [`Update::stride`] columns for a part, zeros past the rank.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    /// It may hold other layers' too.
    pub factors: &'a CubeTensor,
    /// Where the parts' first factors start. They stand side by side, with a row for each input.
    pub a: usize,
    /// Where their second factors start, with a row for each output.
    pub b: usize,
    /// Of each part.
    pub rank: usize,
    /// `alpha / rank`.
    pub scale: f32,
}

/// Where the gradients of an [`Update`] are summed, in f32.
#[derive(Clone, Copy)]
pub struct Gradients<'a> {
    /// It may hold other layers' too.
    pub sums: &'a CubeTensor,
    /// For each part, where its `[inputs, rank]` and its `[rank, outputs]` start.
    pub starts: &'a [[usize; 2]],
}

/// Where a product goes, and what is added to it.
#[derive(Clone, Copy, Default)]
struct Target<'a> {
    /// A matrix of bf16 or f32, and the value at which the product starts in it.
    out: Option<(&'a CubeTensor, usize)>,
    gated: Option<&'a CubeTensor>,
    bias: Option<&'a CubeTensor>,
    residual: Option<&'a CubeTensor>,
    factor: Option<f32>,
}

impl Update<'_> {
    /// The columns that a factor of this rank takes.
    pub fn stride(rank: usize) -> usize {
        rank.next_multiple_of(CHUNK)
    }

    fn factor(&self, start: usize, rows: usize, parts: usize) -> View<'_> {
        let stride = parts * Self::stride(self.rank);
        View { buffer: self.factors, start, stride, shape: [rows, stride] }
    }
}

impl Linear {
    /// From a matrix of bf16, whose rows are those of each part in turn.
    pub fn dense(weights: &CubeTensor, parts: Vec<usize>) -> Self {
        Self::new(dense(weights, DType::BF16), false, weights.shape()[1], parts)
    }

    /// From each part's codes and scales, as bitsandbytes has them.
    pub fn nf4(
        like: &CubeTensor,
        parts: &[(&[u8], &[f32])],
        inputs: usize,
        levels: &[f32; LEVELS],
    ) -> Self {
        let mut tiles = nf4::tables(levels);
        parts
            .iter()
            .for_each(|(codes, scales)| nf4::append_tiles(&mut tiles, codes, scales, inputs));
        let outputs = parts.iter().map(|(_, scales)| scales.len() * nf4::BLOCK / inputs).collect();
        Self::new(upload(like, &tiles, DType::U32), true, inputs, outputs)
    }

    /// The same with a bias for each output.
    pub fn with_bias(self, bias: &CubeTensor) -> Self {
        assert_eq!(bias.meta.num_elements(), self.outputs());
        Self { bias: Some(dense(bias, DType::BF16)), ..self }
    }

    /// The buffer of its weights.
    pub fn weights(&self) -> &CubeTensor {
        &self.weights
    }

    /// The parts' outputs side by side, in bf16 or f32. The residual must have no padding.
    pub fn forward(
        &self,
        x: &CubeTensor,
        update: Option<Update>,
        residual: Option<&CubeTensor>,
        dtype: DType,
    ) -> CubeTensor {
        let out = empty(x, [x.shape()[0], self.outputs().next_multiple_of(CHUNK)], dtype);
        let residual = residual.map(|rows| dense(rows, DType::BF16));
        assert!(residual.iter().all(|rows| rows.shape() == out.shape()));
        let target =
            Target { out: Some((&out, 0)), residual: residual.as_ref(), ..Target::default() };
        self.project(x, update, target);
        leading(&out, 1, self.outputs())
    }

    /// `silu(first part) * second part`, and if it is to `keep` them, the parts.
    pub fn gated(
        &self,
        x: &CubeTensor,
        update: Option<Update>,
        keep: bool,
    ) -> (CubeTensor, Option<CubeTensor>) {
        assert_eq!(self.parts, [self.parts[0]; 2]);
        let gated = empty(x, [x.shape()[0], self.parts[0]], DType::BF16);
        let parts = keep.then(|| empty(x, [x.shape()[0], self.outputs()], DType::BF16));
        let out = parts.as_ref().map(|parts| (parts, 0));
        self.project(x, update, Target { out, gated: Some(&gated), ..Target::default() });
        (gated, parts)
    }

    /// Adds the gradients of the update to `sums`, and returns that of `x`.
    pub fn backward(
        &self,
        x: CubeTensor,
        update: Update,
        grad: &CubeTensor,
        sums: Gradients,
    ) -> CubeTensor {
        let grad = &dense(grad, DType::BF16);
        let rows = x.shape()[0];
        assert_eq!(grad.shape().dims(), [rows, self.outputs()]);
        let grad_low = self.add_gradients(x, update, grad, sums);
        let factor = update.factor(update.a, self.inputs, self.parts.len());
        self.pull_back(grad, Some(LowRank { low: &grad_low, factor, bounds: [NO_PART; 2] }))
    }

    pub(super) fn outputs(&self) -> usize {
        self.parts.iter().sum()
    }

    /// `x` times the transposed matrix.
    pub(super) fn product<'a>(&'a self, x: View<'a>) -> Product<'a> {
        assert_eq!(x.shape[1], self.inputs);
        Product::new(
            x,
            self.view(),
            if self.is_nf4 { Right::Nf4 } else { Right::Dense },
            &self.counters,
        )
    }

    /// `grad` times the matrix.
    pub(super) fn pull_back(&self, grad: &CubeTensor, low_rank: Option<LowRank>) -> CubeTensor {
        let grad_x = empty(grad, [grad.shape()[0], self.inputs], DType::BF16);
        let format = if self.is_nf4 { Right::Nf4Transposed } else { Right::DenseTransposed };
        let product = Product::new(View::of(grad), self.view(), format, &self.counters);
        store(
            &Product { low_rank, ..product },
            Target { out: Some((&grad_x, 0)), ..Target::default() },
        );
        grad_x
    }

    fn new(weights: CubeTensor, is_nf4: bool, inputs: usize, parts: Vec<usize>) -> Self {
        assert!(inputs.is_multiple_of(nf4::BLOCK) && parts.len() <= 3);
        assert!(parts.iter().rev().skip(1).all(|outputs| outputs.is_multiple_of(TILE)));
        let counters = upload(&weights, &[0u32; COUNTERS], DType::U32);
        Self { weights, is_nf4, inputs, parts, bias: None, counters }
    }

    fn view(&self) -> View<'_> {
        let shape = [self.outputs(), self.inputs];
        View { buffer: &self.weights, start: 0, stride: self.inputs, shape }
    }

    fn project(&self, x: &CubeTensor, update: Option<Update>, target: Target) {
        let x = &dense(x, DType::BF16);
        let low = update.map(|update| self.low(x, update));
        let bound = |part: usize| {
            if part < self.parts.len() { self.parts[..part].iter().sum() } else { NO_PART }
        };
        let low_rank = low.as_ref().zip(update.as_ref()).map(|(low, update)| LowRank {
            low,
            factor: update.factor(update.b, self.outputs(), 1),
            bounds: [1, 2].map(bound),
        });
        let pairs_halves = target.gated.is_some();
        let product = Product { low_rank, pairs_halves, ..self.product(View::of(x)) };
        store(&product, Target { bias: self.bias.as_ref(), ..target });
    }

    /// `scale * x` times each part's first factor.
    fn low(&self, x: &CubeTensor, update: Update) -> CubeTensor {
        let a = update.factor(update.a, self.inputs, self.parts.len());
        let low = empty(x, [x.shape()[0], a.shape[1]], DType::BF16);
        let target =
            Target { out: Some((&low, 0)), factor: Some(update.scale), ..Target::default() };
        store(&Product::new(View::of(x), a, Right::Narrow, &self.counters), target);
        low
    }

    /// Returns the gradient of `x` times the first factors. It frees `x`, whose own is as large.
    fn add_gradients(
        &self,
        x: CubeTensor,
        update: Update,
        grad: &CubeTensor,
        Gradients { sums, starts }: Gradients,
    ) -> CubeTensor {
        let x = &dense(&x, DType::BF16);
        let Update { rank, scale, .. } = update;
        let low = self.low(x, update);
        let stride = Update::stride(rank);
        let grad_low = empty(x, low.shape(), DType::BF16);
        let narrow = |left, right| Product::new(left, right, Right::Narrow, &self.counters);
        let add = |left, right, start: usize, [row_stride, column_stride]: [usize; 2]| {
            let sums = AccumulateLaunch::new(arg(sums), start, row_stride, column_stride);
            Product { left_transposed: true, ..narrow(left, right) }.launch::<Accumulate>(sums);
        };
        let mut first = 0;
        for (part, (&outputs, &[a_start, b_start])) in self.parts.iter().zip(starts).enumerate() {
            assert!(b_start + rank * outputs <= sums.meta.num_elements() && a_start < b_start);
            let grad = View::of(grad).columns(first, outputs);
            let b = update.factor(update.b, self.outputs(), 1).rows(first, outputs);
            let out = Some((&grad_low, part * stride));
            store(&narrow(grad, b), Target { out, factor: Some(scale), ..Target::default() });
            add(View::of(x), View::of(&grad_low).columns(part * stride, rank), a_start, [rank, 1]);
            add(grad, View::of(&low).columns(part * stride, rank), b_start, [1, outputs]);
            first += outputs;
        }
        grad_low
    }
}

/// The kernel takes every buffer, used or not. One that it may write must be no other argument.
fn store(product: &Product, Target { out, gated, bias, residual, factor }: Target) {
    let like = product.left.buffer;
    let written = |buffer: Option<&CubeTensor>| match buffer {
        Some(buffer) => arg(buffer),
        None => arg(&empty(like, [1], DType::U32)),
    };
    let (out, start) = out.unzip();
    let switches = [
        (out.is_some_and(|out| out.dtype == DType::BF16), Store::BF16),
        (out.is_some_and(|out| out.dtype == DType::F32), Store::F32),
        (gated.is_some(), Store::GATED),
        (bias.is_some(), Store::BIAS),
        (residual.is_some(), Store::RESIDUAL),
    ];
    product.launch::<Store>(StoreLaunch::new(
        written(out),
        start.unwrap_or(0),
        out.map_or(0, |out| out.shape()[1]),
        written(gated),
        arg(bias.unwrap_or(like)),
        arg(residual.unwrap_or(like)),
        factor.unwrap_or(1.0),
        switches.iter().filter(|(is_on, _)| *is_on).map(|(_, switch)| switch).sum(),
    ));
}

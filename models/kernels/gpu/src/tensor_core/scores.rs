//! Log-probabilities and entropy, from summaries that the output layer's product writes.
//!
//! The backward pass needs each logit again. It takes them in bf16, from the forward pass if that had
//! room to keep them, and else from the same product.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::Linear;
use super::product::{Score, ScoreLaunch, View, WARP_COLUMNS};
use super::ptx::{Pair, Sums, pack_four, unpack_four};
use crate::buffer::{UNITS, arg, cube, cubes, dense, empty, spread, upload};
use crate::copy::set_rows;
use crate::reduce::{LOWEST, largest, total};
use crate::scores::logit_slope;

/// An output layer, with the token that each row is scored on.
pub struct Output<'a> {
    /// The layer.
    pub layer: &'a Linear,
    /// One for each row.
    pub targets: &'a [u32],
    /// Divides the logits.
    pub temperature: f32,
    /// The rows of one product.
    pub max_rows: usize,
}

/// The summaries and the logits of one product.
pub type KeptLogits = [CubeTensor; 2];

impl Linear {
    /// The width of the rows that [`Linear::input_gradient`] takes.
    pub fn padded_outputs(&self) -> usize {
        self.outputs().next_multiple_of(WARP_COLUMNS)
    }

    /// The gradient of an output layer's input, from that of its logits in bf16, padded with zeros.
    pub fn input_gradient(&self, grad: &CubeTensor) -> CubeTensor {
        self.pull_back(grad, None)
    }
}

impl Output<'_> {
    /// For each row: the target's log-probability, the entropy, and the log of the softmax's sum. Also
    /// the logits, if it is to `keep` them.
    pub fn forward(&self, x: &CubeTensor, keep: bool) -> (CubeTensor, Vec<KeptLogits>) {
        let (x, targets) = (&dense(x, DType::BF16), upload(x, self.targets, DType::U32));
        let scores = empty(x, [self.targets.len(), 3], DType::F32);
        let mut kept = Vec::new();
        for first in (0..self.targets.len()).step_by(self.max_rows) {
            let [summaries, logits] = self.logits(x, &targets, first, keep);
            let [rows, width] = summaries.shape().dims();
            let part = empty(x, [rows, 3], DType::F32);
            merge_summaries::launch(
                &x.client,
                cubes(rows),
                cube(),
                arg(&summaries),
                arg(&part),
                rows,
                width / 4,
            );
            set_rows(&scores, first, &part);
            kept.extend(keep.then_some([summaries, logits]));
        }
        (scores, kept)
    }

    /// The gradient of `x`, from what [`Output::forward`] gave and the gradient of its scores.
    pub fn backward(
        &self,
        x: &CubeTensor,
        (scores, kept): (&CubeTensor, Vec<KeptLogits>),
        grad: &CubeTensor,
    ) -> CubeTensor {
        let (x, targets) = (&dense(x, DType::BF16), upload(x, self.targets, DType::U32));
        let grad_x = empty(x, x.shape(), DType::BF16);
        let grad = dense(grad, DType::F32);
        let mut kept = kept.into_iter();
        for first in (0..self.targets.len()).step_by(self.max_rows) {
            let [summaries, logits] =
                kept.next().unwrap_or_else(|| self.logits(x, &targets, first, true));
            let [rows, width] = logits.shape().dims();
            slopes_in_place::launch(
                &x.client,
                spread(rows * width / 4),
                cube(),
                arg(&logits),
                arg(&summaries),
                arg(&targets),
                arg(scores),
                arg(&grad),
                first,
                rows,
                width / 4,
                self.layer.outputs(),
                1.0 / self.temperature,
            );
            set_rows(&grad_x, first, &self.layer.pull_back(&logits, None));
        }
        grad_x
    }

    fn logits(&self, x: &CubeTensor, targets: &CubeTensor, first: usize, keep: bool) -> KeptLogits {
        assert_eq!(x.shape()[0], self.targets.len());
        let rows = self.max_rows.min(self.targets.len() - first);
        let slices = self.layer.outputs().div_ceil(WARP_COLUMNS);
        let summaries = empty(x, [rows, 4 * slices], DType::F32);
        let logits = empty(x, if keep { [rows, slices * WARP_COLUMNS] } else { [1, 1] }, x.dtype);
        self.layer.product(View::of(x).rows(first, rows)).launch::<Score>(ScoreLaunch::new(
            arg(&summaries),
            arg(&logits),
            u32::from(keep),
            arg(targets),
            first,
            1.0 / self.temperature,
        ));
        [summaries, logits]
    }
}

/// A cube to each row.
#[cube(launch)]
fn merge_summaries(summaries: &[Sums], scores: &mut [f32], rows: usize, slices: usize) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let (unit, start, mut own_top) = (UNIT_POS as usize, CUBE_POS * slices, LOWEST.runtime());
    for slice in range_stepped(unit, slices, UNITS) {
        own_top = max(own_top, summaries[start + slice].extract(0usize));
    }
    let top = largest(own_top);
    let mut mass = 0.0f32;
    let mut moment = 0.0f32;
    let mut target = 0.0f32;
    for slice in range_stepped(unit, slices, UNITS) {
        let summary = summaries[start + slice];
        let below = summary.extract(0usize) - top;
        mass += below.exp() * summary.extract(1usize);
        moment += below.exp() * (summary.extract(2usize) + below * summary.extract(1usize));
        target += summary.extract(3usize);
    }
    let (mass, moment, target) = (total(mass), total(moment), total(target));
    if unit == 0 {
        let at = 3 * CUBE_POS;
        scores[at] = target - top - mass.ln();
        scores[at + 1] = mass.ln() - moment / mass;
        scores[at + 2] = top + mass.ln();
    }
}

/// Replaces each logit by its gradient. A thread takes four, and a row has `width` such.
#[cube(launch)]
fn slopes_in_place(
    logits: &mut [Pair],
    summaries: &[Sums],
    targets: &[u32],
    scores: &[f32],
    grad: &[f32],
    first: usize,
    rows: usize,
    width: usize,
    vocabulary: usize,
    inverse_temperature: f32,
) {
    if ABSOLUTE_POS < rows * width {
        let (row, first_token) = (first + ABSOLUTE_POS / width, ABSOLUTE_POS % width * 4);
        let top = summaries[ABSOLUTE_POS / (WARP_COLUMNS / 4)].extract(0usize);
        let mut values = unpack_four(logits[ABSOLUTE_POS]);
        #[unroll]
        for at in 0..4usize {
            let is_target = first_token + at == targets[row] as usize;
            let slope = logit_slope(values.extract(at) + top, is_target, row, scores, grad);
            values.insert(
                at,
                select(first_token + at < vocabulary, slope * inverse_temperature, 0.0f32),
            );
        }
        logits[ABSOLUTE_POS] = pack_four(values);
    }
}

//! Log-probabilities and entropy, from f32 logits that exist for some rows at a time.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{UNITS, arg, cube, cubes, dense, elem, empty, spread, transposed, upload};
use crate::copy::{set_rows, take_rows};
use crate::linear::Frozen;
use crate::product::product;
use crate::reduce::{LOWEST, largest, total};

/// An output layer, with the token that each row is scored on.
pub struct Output<'a> {
    /// The layer.
    pub weight: &'a Frozen,
    /// Its outputs.
    pub vocabulary: usize,
    /// One for each row.
    pub targets: &'a [u32],
    /// Divides the logits.
    pub temperature: f32,
    /// This many rows have logits at a time.
    pub max_rows: usize,
}

impl Output<'_> {
    /// For each row: the target's log-probability, the entropy, and the log of the softmax's sum.
    pub fn forward(&self, x: &CubeTensor) -> CubeTensor {
        let out = empty(x, [self.targets.len(), 3], DType::F32);
        self.each_chunk(x, |first, logits, targets, _| {
            let rows = logits.shape()[0];
            let scores = empty(x, [rows, 3], DType::F32);
            score_rows::launch(
                &x.client,
                cubes(rows),
                cube(),
                arg(&logits),
                arg(targets),
                arg(&scores),
                first,
                rows,
                self.vocabulary,
                1.0 / self.temperature,
            );
            set_rows(&out, first, &scores);
        });
        out
    }

    /// The gradient of `x`, from what [`Output::forward`] gave and the gradient of that.
    pub fn backward(&self, x: &CubeTensor, scores: &CubeTensor, grad: &CubeTensor) -> CubeTensor {
        let out = empty(x, x.shape(), x.dtype);
        let [scores, grad] = [scores, grad].map(|rows| dense(rows, DType::F32));
        self.each_chunk(x, |first, logits, targets, matrix| {
            let slopes = empty(x, logits.shape(), x.dtype);
            let len = logits.meta.num_elements();
            logit_slopes::launch(
                &x.client,
                spread(len),
                cube(),
                arg(&logits),
                arg(targets),
                arg(&scores),
                arg(&grad),
                arg(&slopes),
                first,
                len,
                self.vocabulary,
                1.0 / self.temperature,
                elem(x),
            );
            drop(logits);
            set_rows(&out, first, &product(&slopes, matrix, x.dtype));
        });
        out
    }

    /// Gives `visit` each chunk's first row and logits, with all targets and the matrix.
    fn each_chunk(
        &self,
        x: &CubeTensor,
        visit: impl Fn(usize, CubeTensor, &CubeTensor, &CubeTensor),
    ) {
        let (x, rows) = (&dense(x, x.dtype), self.targets.len());
        let targets = upload(x, self.targets, DType::U32);
        let matrix = self.weight.matrix(x, self.vocabulary);
        for first in (0..rows).step_by(self.max_rows) {
            let chunk = take_rows(x, first, self.max_rows.min(rows - first), 1.0);
            visit(first, product(&chunk, &transposed(&matrix), DType::F32), &targets, &matrix);
        }
    }
}

/// A cube to each row. `inverse_temperature` is one over the temperature.
#[cube(launch)]
fn score_rows(
    logits: &[f32],
    targets: &[u32],
    out: &mut [f32],
    first: usize,
    rows: usize,
    vocabulary: usize,
    inverse_temperature: f32,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let (unit, start, mut own_top) = (UNIT_POS as usize, CUBE_POS * vocabulary, LOWEST.runtime());
    for token in range_stepped(unit, vocabulary, UNITS) {
        own_top = max(own_top, logits[start + token]);
    }
    let (top, mut own_mass, mut own_moment) = (largest(own_top), 0.0f32, 0.0f32);
    for token in range_stepped(unit, vocabulary, UNITS) {
        let below = (logits[start + token] - top) * inverse_temperature;
        own_mass += below.exp();
        own_moment += below.exp() * below;
    }
    let (mass, moment) = (total(own_mass), total(own_moment));
    if unit == 0 {
        let target = logits[start + targets[first + CUBE_POS] as usize];
        out[3 * CUBE_POS] = (target - top) * inverse_temperature - mass.ln();
        out[3 * CUBE_POS + 1] = mass.ln() - moment / mass;
        out[3 * CUBE_POS + 2] = top * inverse_temperature + mass.ln();
    }
}

/// A unit to each logit.
#[cube(launch)]
fn logit_slopes<F: Float>(
    logits: &[f32],
    targets: &[u32],
    scores: &[f32],
    grad: &[f32],
    slopes: &mut [F],
    first: usize,
    len: usize,
    vocabulary: usize,
    inverse_temperature: f32,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let (row, token) = (first + ABSOLUTE_POS / vocabulary, ABSOLUTE_POS % vocabulary);
        let (logit, is_target) =
            (logits[ABSOLUTE_POS] * inverse_temperature, token == targets[row] as usize);
        slopes[ABSOLUTE_POS] =
            F::cast_from(logit_slope(logit, is_target, row, scores, grad) * inverse_temperature);
    }
}

/// The gradient of a logit that has been divided by the temperature.
#[cube]
pub(crate) fn logit_slope(
    logit: f32,
    is_target: bool,
    row: usize,
    scores: &[f32],
    grad: &[f32],
) -> f32 {
    let (logprob, grad_logprob) = (logit - scores[3 * row + 2], grad[3 * row]);
    let pull =
        grad_logprob + grad[3 * row + 1] * (logprob + scores[3 * row + 1]) - grad[3 * row + 2];
    select(is_target, grad_logprob, 0.0f32) - logprob.exp() * pull
}

//! Operations that take each row by itself.

use std::ops::Range;

use burn::backend::Dispatch;
use burn::tensor::Tensor;

use crate::backend::{Forward, Kernels, raw, wrap};
use crate::{DeviceError, Draw, read};

/// [`rms_norm`] with its frozen gain.
pub struct Norm {
    /// In f32.
    pub gain: Tensor<1>,
    /// Added to the mean square.
    pub epsilon: f32,
}

impl Norm {
    /// See [`rms_norm`].
    pub fn forward(&self, x: &Tensor<2>) -> Tensor<2> {
        rms_norm(x, &self.gain, self.epsilon)
    }

    /// The gradient of `x`.
    pub fn backward(&self, x: &Tensor<2>, grad: &Tensor<2>) -> Tensor<2> {
        rms_norm_backward(x, &self.gain, self.epsilon, grad)
    }
}

/// RMS normalisation of each piece of a row that is as long as `gain`: the whole row, or a head.
/// The gain is frozen.
pub fn rms_norm(x: &Tensor<2>, gain: &Tensor<1>, epsilon: f32) -> Tensor<2> {
    wrap(Dispatch::norm(raw(x), raw(gain), epsilon))
}

/// The gradient of [`rms_norm`]'s `x`.
pub fn rms_norm_backward(
    x: &Tensor<2>,
    gain: &Tensor<1>,
    epsilon: f32,
    grad: &Tensor<2>,
) -> Tensor<2> {
    wrap(Dispatch::norm_backward(raw(x), raw(gain), epsilon, raw(grad)))
}

/// Rotary embedding of every head. A row of `angles` holds half a head of cosines, then the sines.
pub fn rope(x: &Tensor<2>, angles: &Tensor<2>) -> Tensor<2> {
    wrap(Dispatch::rotate(raw(x), raw(angles), 1.0))
}

/// The gradient of [`rope`]'s `x`.
pub fn rope_backward(grad: &Tensor<2>, angles: &Tensor<2>) -> Tensor<2> {
    wrap(Dispatch::rotate(raw(grad), raw(angles), -1.0))
}

/// `silu(gate) * up`.
pub fn swiglu(gate: &Tensor<2>, up: &Tensor<2>) -> Tensor<2> {
    wrap(Dispatch::swiglu(raw(gate), raw(up)))
}

/// The gradients of [`swiglu`]'s two inputs.
pub fn swiglu_backward(gate: &Tensor<2>, up: &Tensor<2>, grad: &Tensor<2>) -> [Tensor<2>; 2] {
    [wrap(Dispatch::swiglu_backward(raw(gate), raw(up), raw(grad))), swiglu(gate, grad)]
}

/// Draws a token for each row, with its log-probability after temperature, top-k and top-p. That is
/// not finite when the row's logits are not.
pub fn sample(logits: &Tensor<2>, draws: &[Draw]) -> Result<Vec<(u32, f32)>, DeviceError> {
    Ok(drawn(&read(&wrap::<2>(Dispatch::draw(raw(logits), draws)))?))
}

/// Tokens and log-probabilities, from the numbers that a draw gives.
pub(crate) fn drawn(numbers: &[f32]) -> Vec<(u32, f32)> {
    numbers.as_chunks().0.iter().map(|&[token, logprob]| (token as u32, logprob)).collect()
}

/// Replaces the rows of `x` by what `change` makes of them, in even chunks of at most `max_rows`.
pub fn in_chunks(
    mut x: Tensor<2>,
    max_rows: usize,
    mut change: impl FnMut(Range<usize>, Tensor<2>) -> Tensor<2>,
) -> Tensor<2> {
    let rows = x.dims()[0];
    if rows <= max_rows {
        return change(0..rows, x);
    }
    let max_rows = chunk_rows(rows, max_rows);
    for first in (0..rows).step_by(max_rows) {
        let len = max_rows.min(rows - first);
        let changed = change(first..first + len, x.clone().narrow(0, first, len));
        x = wrap(Dispatch::set_rows(x.into_dispatch(), first, changed.into_dispatch()));
    }
    x
}

/// The rows in each of [`in_chunks`]' chunks but the last. They are whole tiles where `max_rows` is.
pub fn chunk_rows(rows: usize, max_rows: usize) -> usize {
    const TILE_ROWS: usize = 128;
    rows.div_ceil(rows.div_ceil(max_rows).max(1))
        .next_multiple_of(TILE_ROWS)
        .min(max_rows)
        .min(rows)
}

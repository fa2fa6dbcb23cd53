//! Operations that work on each row by itself.

use std::mem::MaybeUninit;

use rayon::prelude::*;

use super::math::{dot, sigmoid};
use super::simd::vectorized;

/// Values in one thread's piece of a cheap operation.
const PIECE: usize = 1 << 14;

/// Makes `rows` rows of `width` values on all cores. `fill` gets each row's index, and the row as
/// zeros. Zeroing a row just before its use saves a pass over memory.
#[allow(unsafe_code)]
pub(super) fn fill_rows(
    rows: usize,
    width: usize,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Vec<f32> {
    let mut values = Vec::with_capacity(rows * width);
    let piece_rows = PIECE.div_ceil(width);
    let pieces = values.spare_capacity_mut()[..rows * width].par_chunks_mut(piece_rows * width);
    pieces.enumerate().for_each(|(piece, values)| {
        vectorized(
            #[inline(always)]
            || {
                for (index, row) in values.chunks_exact_mut(width).enumerate() {
                    row.fill(MaybeUninit::new(0.0));
                    // SAFETY: the row was just filled.
                    fill(piece * piece_rows + index, unsafe { row.assume_init_mut() });
                }
            },
        );
    });
    // SAFETY: the pieces cover every row.
    unsafe { values.set_len(rows * width) };
    values
}

pub(super) fn rms_norm(x: &[f32], gain: &[f32], epsilon: f32) -> Vec<f32> {
    let width = gain.len();
    fill_rows(
        x.len() / width,
        width,
        #[inline(always)]
        |row, out| {
            let x = &x[row * width..][..width];
            let scale = inverse_rms(x, epsilon);
            for ((out, x), gain) in out.iter_mut().zip(x).zip(gain) {
                *out = x * scale * gain;
            }
        },
    )
}

pub(super) fn rms_norm_backward(x: &[f32], gain: &[f32], epsilon: f32, grad: &[f32]) -> Vec<f32> {
    let width = gain.len();
    fill_rows(
        x.len() / width,
        width,
        #[inline(always)]
        |row, out| {
            let x = &x[row * width..][..width];
            for ((out, grad), gain) in out.iter_mut().zip(&grad[row * width..]).zip(gain) {
                *out = grad * gain;
            }
            let scale = inverse_rms(x, epsilon);
            let along = dot(out, x) * scale * scale / width as f32;
            for (out, x) in out.iter_mut().zip(x) {
                *out = (*out - x * along) * scale;
            }
        },
    )
}

/// Turns each pair `(i, i + size / 2)` of each head by its angle, or back if `sign` is -1.
pub(super) fn rotate(x: &[f32], width: usize, angles: &[f32], size: usize, sign: f32) -> Vec<f32> {
    let half = size / 2;
    fill_rows(
        x.len() / width,
        width,
        #[inline(always)]
        |row, out| {
            let (cos, sin) = (&angles[row * size..][..half], &angles[row * size + half..][..half]);
            for (out, x) in out.chunks_exact_mut(size).zip(x[row * width..].chunks_exact(size)) {
                let (first, second) = out.split_at_mut(half);
                let (second, a, b) = (&mut second[..half], &x[..half], &x[half..][..half]);
                for i in 0..half {
                    first[i] = a[i] * cos[i] - b[i] * sin[i] * sign;
                    second[i] = b[i] * cos[i] + a[i] * sin[i] * sign;
                }
            }
        },
    )
}

pub(super) fn swiglu(gate: &[f32], up: &[f32], width: usize) -> Vec<f32> {
    fill_rows(
        gate.len() / width,
        width,
        #[inline(always)]
        |row, out| {
            for ((out, gate), up) in
                out.iter_mut().zip(&gate[row * width..]).zip(&up[row * width..])
            {
                *out = gate * sigmoid(*gate) * up;
            }
        },
    )
}

/// The gradient of the gate. That of `up` is `swiglu(gate, grad)`.
pub(super) fn swiglu_gate_backward(
    gate: &[f32],
    up: &[f32],
    grad: &[f32],
    width: usize,
) -> Vec<f32> {
    fill_rows(
        gate.len() / width,
        width,
        #[inline(always)]
        |row, out| {
            let [gate, up, grad] = [gate, up, grad].map(|values| &values[row * width..][..width]);
            for (((out, gate), up), grad) in out.iter_mut().zip(gate).zip(up).zip(grad) {
                let open = sigmoid(*gate);
                *out = grad * up * open * (1.0 + gate * (1.0 - open));
            }
        },
    )
}

#[inline(always)]
fn inverse_rms(x: &[f32], epsilon: f32) -> f32 {
    1.0 / (dot(x, x) / x.len() as f32 + epsilon).sqrt()
}

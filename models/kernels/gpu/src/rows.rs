//! Normalisation, rotation and gating. Whatever the activations' type, the arithmetic is f32.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{UNITS, arg, cube, cubes, dense, elem, empty, spread};
use crate::reduce::total;

/// RMS normalisation of each piece of `x` that is as long as `gain`. With `grad`, its gradient.
pub fn norm(
    x: &CubeTensor,
    gain: &CubeTensor,
    epsilon: f32,
    grad: Option<&CubeTensor>,
) -> CubeTensor {
    let (x, grad) = (dense(x, x.dtype), grad.map(|grad| dense(grad, x.dtype)));
    let out = empty(&x, x.shape(), x.dtype);
    let len = gain.shape()[0];
    let pieces = x.meta.num_elements() / len;
    rms_norm::launch(
        &x.client,
        cubes(pieces),
        cube(),
        arg(&x),
        arg(&dense(gain, DType::F32)),
        grad.as_ref().map(arg).into(),
        arg(&out),
        pieces,
        len,
        epsilon,
        elem(&x),
    );
    out
}

/// Turns every head of each row by that row's angles, or back if `sign` is -1.
pub fn rotate(x: &CubeTensor, angles: &CubeTensor, sign: f32) -> CubeTensor {
    let (x, [rows, width]) = (dense(x, x.dtype), x.shape().dims());
    let out = empty(&x, x.shape(), x.dtype);
    let angles = dense(angles, DType::F32);
    rotate_heads::launch(
        &x.client,
        spread(rows * width / 2),
        cube(),
        arg(&x),
        arg(&angles),
        arg(&out),
        rows,
        width / 2,
        angles.shape()[1] / 2,
        sign,
        elem(&x),
    );
    out
}

/// `silu(gate) * up`. With `grad`, the gradient of `gate`.
pub fn swiglu(gate: &CubeTensor, up: &CubeTensor, grad: Option<&CubeTensor>) -> CubeTensor {
    let [gate, up] = [gate, up].map(|rows| dense(rows, gate.dtype));
    let out = empty(&gate, gate.shape(), gate.dtype);
    let len = gate.meta.num_elements();
    let lanes = if len.is_multiple_of(4) { 4 } else { 1 };
    gate_rows::launch(
        &gate.client,
        spread(len / lanes),
        cube(),
        lanes,
        arg(&gate),
        arg(&up),
        grad.map(|grad| arg(&dense(grad, gate.dtype))).into(),
        arg(&out),
        len / lanes,
        elem(&gate),
    );
    out
}

/// A cube to each piece.
#[cube(launch)]
fn rms_norm<F: Float>(
    x: &[F],
    gain: &[f32],
    grad: ComptimeOption<&[F]>,
    out: &mut [F],
    pieces: usize,
    len: usize,
    epsilon: f32,
    #[define(F)] _type: ElemType,
) {
    if CUBE_POS >= pieces {
        terminate!();
    }
    let (unit, start, mut squares) = (UNIT_POS as usize, CUBE_POS * len, 0.0f32);
    for at in range_stepped(unit, len, UNITS) {
        let value = f32::cast_from(x[start + at]);
        squares += value * value;
    }
    let shrink = 1.0f32 / (total(squares) / len as f32 + epsilon).sqrt();
    #[comptime]
    match grad {
        ComptimeOption::None => {
            for at in range_stepped(unit, len, UNITS) {
                out[start + at] = F::cast_from(f32::cast_from(x[start + at]) * shrink * gain[at]);
            }
        }
        ComptimeOption::Some(grad) => {
            let mut along = 0.0f32;
            for at in range_stepped(unit, len, UNITS) {
                along +=
                    f32::cast_from(grad[start + at]) * gain[at] * f32::cast_from(x[start + at]);
            }
            let pull = total(along) * shrink * shrink / len as f32;
            for at in range_stepped(unit, len, UNITS) {
                let direct = f32::cast_from(grad[start + at]) * gain[at];
                out[start + at] =
                    F::cast_from((direct - f32::cast_from(x[start + at]) * pull) * shrink);
            }
        }
    }
}

/// A unit to each pair of values. A row has `pairs` of them, and a head `half`.
#[cube(launch)]
fn rotate_heads<F: Float>(
    x: &[F],
    angles: &[f32],
    out: &mut [F],
    rows: usize,
    pairs: usize,
    half: usize,
    sign: f32,
    #[define(F)] _type: ElemType,
) {
    let (row, pair) = (ABSOLUTE_POS / pairs, ABSOLUTE_POS % half);
    if row < rows {
        let (at, angle) = (2 * ABSOLUTE_POS - pair, 2 * row * half + pair);
        let (cos, sin) = (angles[angle], angles[angle + half] * sign);
        let (first, second) = (f32::cast_from(x[at]), f32::cast_from(x[at + half]));
        out[at] = F::cast_from(first * cos - second * sin);
        out[at + half] = F::cast_from(second * cos + first * sin);
    }
}

#[cube(launch)]
fn gate_rows<F: Float, N: Size>(
    gate: &[Vector<F, N>],
    up: &[Vector<F, N>],
    grad: ComptimeOption<&[Vector<F, N>]>,
    out: &mut [Vector<F, N>],
    len: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let (one, gate) = (Vector::new(1.0f32), Vector::<f32, N>::cast_from(gate[ABSOLUTE_POS]));
        let open = logistic::<N>(gate);
        #[comptime]
        let factor = match grad {
            ComptimeOption::None => gate,
            ComptimeOption::Some(grad) => {
                (one + gate * (one - open)) * Vector::cast_from(grad[ABSOLUTE_POS])
            }
        };
        out[ABSOLUTE_POS] = Vector::cast_from(open * factor * Vector::cast_from(up[ABSOLUTE_POS]));
    }
}

#[cube]
pub(crate) fn logistic<N: Size>(x: Vector<f32, N>) -> Vector<f32, N> {
    let one = Vector::new(1.0f32);
    // The limit keeps the exponential finite.
    one / (one + min(-x, Vector::new(80.0f32)).exp())
}

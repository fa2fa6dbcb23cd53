//! SwiGLU on a matrix whose rows hold the gates, and then what they let through.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::product::silu;
use super::ptx::{Pair, Sums, pack_four, unpack_four};
use crate::buffer::{arg, cube, dense, empty, spread};
use crate::rows::logistic;

/// `silu(gate) * up`.
pub fn swiglu(both: &CubeTensor) -> CubeTensor {
    let [rows, width] = both.shape().dims();
    let out = empty(both, [rows, width / 2], DType::BF16);
    let len = rows * width / 8;
    gate_halves::launch(&out.client, spread(len), cube(), arg(both), arg(&out), len, width / 8);
    out
}

/// Overwrites `both` with its gradient.
pub fn swiglu_backward(both: CubeTensor, grad: &CubeTensor) -> CubeTensor {
    let [rows, width] = both.shape().dims();
    let grad = dense(grad, DType::BF16);
    let len = rows * width / 8;
    assert_eq!(grad.shape().dims(), [rows, width / 2]);
    gate_slopes::launch(&grad.client, spread(len), cube(), arg(&both), arg(&grad), len, width / 8);
    both
}

/// A thread to each four values of the result. A row of that has `half` such.
#[cube(launch)]
fn gate_halves(both: &[Pair], out: &mut [Pair], len: usize, half: usize) {
    if ABSOLUTE_POS < len {
        let at = ABSOLUTE_POS + ABSOLUTE_POS / half * half;
        out[ABSOLUTE_POS] = pack_four(silu(unpack_four(both[at])) * unpack_four(both[at + half]));
    }
}

#[cube(launch)]
fn gate_slopes(both: &mut [Pair], grad: &[Pair], len: usize, half: usize) {
    if ABSOLUTE_POS < len {
        let at = ABSOLUTE_POS + ABSOLUTE_POS / half * half;
        let (gate, up) = (unpack_four(both[at]), unpack_four(both[at + half]));
        let (one, open) = (Sums::new(1.0f32), logistic::<Const<4>>(gate));
        let opened = open * unpack_four(grad[ABSOLUTE_POS]);
        both[at] = pack_four(opened * (one + gate * (one - open)) * up);
        both[at + half] = pack_four(opened * gate);
    }
}

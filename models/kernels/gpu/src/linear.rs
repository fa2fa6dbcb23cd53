//! Products with a frozen matrix and its low-rank update.
//!
//! Adapters are kept in f32 and rounded to the activations' type for each product. Their gradients
//! are f32.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::kernel::cast;
use burn_cubecl::tensor::CubeTensor;

use crate::buffer::{dense, transposed};
use crate::copy::{add, take_rows};
use crate::nf4::{Quantized, dequantize};
use crate::product::product;
use crate::thin::{self, Update};

/// A matrix of outputs by inputs.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "one is made for each product, and never stored")]
pub enum Frozen {
    /// Row-major, in the activations' type.
    Dense(CubeTensor),
    /// In four bits.
    Nf4(Quantized),
}

impl Frozen {
    /// The matrix for the tensor cores, to multiply `x` by. A dequantised one lives for one product.
    pub(crate) fn matrix(&self, x: &CubeTensor, outputs: usize) -> CubeTensor {
        match self {
            Self::Dense(matrix) => matrix.clone(),
            Self::Nf4(packed) => dequantize(packed, [outputs, x.shape()[1]], x.dtype),
        }
    }
}

/// `x` times the transposed matrix, in `dtype`.
pub fn linear(x: &CubeTensor, weight: &Frozen, outputs: usize, dtype: DType) -> CubeTensor {
    let x = &dense(x, x.dtype);
    if thin::suits(x) {
        thin::product(x, weight, outputs, None, dtype)
    } else {
        product(x, &transposed(&weight.matrix(x, outputs)), dtype)
    }
}

/// The gradient of `x` in [`linear`].
pub fn linear_backward(x: &CubeTensor, weight: &Frozen, grad: &CubeTensor) -> CubeTensor {
    product(&dense(grad, x.dtype), &weight.matrix(x, grad.shape()[1]), x.dtype)
}

/// [`linear`] plus `scale * (x a) b`.
pub fn adapted_linear(
    x: &CubeTensor,
    weight: &Frozen,
    [a, b]: [&CubeTensor; 2],
    scale: f32,
) -> CubeTensor {
    let x = &dense(x, x.dtype);
    let [rank, outputs] = b.shape().dims();
    if thin::suits(x) {
        let [a, b] = [a, b].map(|factor| dense(&transposed(factor), x.dtype));
        let low = &thin::product(x, &Frozen::Dense(a), rank, None, DType::F32);
        return thin::product(x, weight, outputs, Some(Update { low, b: &b, scale }), x.dtype);
    }
    let [a, b] = [a, b].map(|factor| cast(factor.clone(), x.dtype));
    let out = linear(x, weight, outputs, x.dtype);
    add(&out, &product(&scaled_product(x, &a, scale), &b, x.dtype));
    out
}

/// The gradients of `x`, `a` and `b` in [`adapted_linear`].
pub fn adapted_linear_backward(
    x: &CubeTensor,
    weight: &Frozen,
    [a, b]: [&CubeTensor; 2],
    scale: f32,
    grad: &CubeTensor,
) -> [CubeTensor; 3] {
    let [x, grad] = &[x, grad].map(|rows| dense(rows, x.dtype));
    let [a, b] = [a, b].map(|factor| cast(factor.clone(), x.dtype));
    let (low, grad_low) =
        (scaled_product(x, &a, scale), scaled_product(grad, &transposed(&b), scale));
    let grad_x = linear_backward(x, weight, grad);
    add(&grad_x, &product(&grad_low, &transposed(&a), x.dtype));
    let grad_a = product(&transposed(x), &grad_low, DType::F32);
    [grad_x, grad_a, product(&transposed(&low), grad, DType::F32)]
}

fn scaled_product(left: &CubeTensor, right: &CubeTensor, scale: f32) -> CubeTensor {
    take_rows(&product(left, right, left.dtype), 0, left.shape()[0], scale)
}

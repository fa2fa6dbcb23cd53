//! Products with frozen matrices.

use burn::backend::Dispatch;
use burn::tensor::{Device, Tensor};

use crate::backend::{Embedding, Forward, Frozen, Kernels, raw, wrap};
use crate::processor::check_raw;
use crate::{DeviceError, Nf4, Targets};

/// A frozen matrix of `outputs` by `inputs`, packed once for its device, as it is or in NF4.
#[derive(Clone, Debug)]
pub struct Weight {
    packed: Frozen<Dispatch>,
    inputs: usize,
    outputs: usize,
}

/// The update `scale * (x a) b` that LoRA adds to a product.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[inputs, rank]`.
    pub a: Tensor<2>,
    /// `[rank, outputs]`.
    pub b: Tensor<2>,
    /// `alpha / rank`.
    pub scale: f32,
}

impl Weight {
    /// Packs an `[outputs, inputs]` matrix of bf16, f16 or f32. On a GPU it must have the activations'
    /// type.
    pub fn pack(weight: Tensor<2>) -> Self {
        let [outputs, inputs] = weight.dims();
        Self { packed: Frozen::Dense(Dispatch::pack(raw(&weight))), inputs, outputs }
    }

    /// Packs a quantised matrix. Products decode it as they go, but on a GPU one of more than 32 rows
    /// dequantises it for the tensor cores, and drops that copy again.
    pub fn pack_nf4(matrix: &Nf4, device: &Device) -> Self {
        let [outputs, inputs] = matrix.shape;
        let (codes, scales) = Dispatch::pack_nf4(raw(&Tensor::<1>::empty([1], device)), matrix);
        Self { packed: Frozen::Nf4 { codes, scales }, inputs, outputs }
    }

    /// Fails if the device could not take it.
    pub fn check(&self) -> Result<(), DeviceError> {
        check_raw(match self.packed.clone() {
            Frozen::Dense(matrix) => vec![matrix],
            Frozen::Nf4 { codes, scales } => vec![codes, scales],
        })
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    /// The given rows of a matrix on the CPU, as f32: an embedding look-up.
    pub fn rows(&self, rows: &[u32]) -> Tensor<2> {
        wrap(Dispatch::packed_rows(self.packed.clone(), rows))
    }

    /// `x` times the transposed matrix, plus the update if there is one, summed in f32.
    pub fn apply(&self, x: &Tensor<2>, update: Option<&LowRank>) -> Tensor<2> {
        let (x, weight) = (raw(x), self.packed.clone());
        wrap(match update {
            None => Dispatch::frozen_linear(x, weight, self.outputs, false),
            Some(u) => Dispatch::adapted_linear(x, weight, raw(&u.a), raw(&u.b), u.scale),
        })
    }

    /// The gradients of [`Weight::apply`]: of `x`, and in f32 of the update's two factors.
    pub fn backward(&self, x: &Tensor<2>, u: &LowRank, grad: &Tensor<2>) -> (Tensor<2>, LowRank) {
        let weight = self.packed.clone();
        let a = raw(&u.a);
        let b = raw(&u.b);
        let (x, a, b) = Dispatch::adapted_linear_backward(raw(x), weight, a, b, u.scale, raw(grad));
        (wrap(x), LowRank { a: wrap(a), b: wrap(b), scale: u.scale })
    }

    /// `x` times the transposed matrix, in f32: logits in bf16 would be off by up to a sixteenth.
    pub fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        wrap(Dispatch::frozen_linear(raw(x), self.packed.clone(), self.outputs, true))
    }

    /// The gradient of `x` in [`Weight::logits`], from that of the logits in the type of `x`.
    pub fn logits_backward(&self, x: &Tensor<2>, grad: &Tensor<2>) -> Tensor<2> {
        wrap(Dispatch::frozen_linear_backward(raw(x), self.packed.clone(), raw(grad)))
    }

    /// Uses the matrix as an output layer. Each row of the result holds, in f32, its target's
    /// log-probability, the entropy, and the log of the softmax's sum.
    pub fn scores(&self, x: &Tensor<2>, targets: &Targets) -> Tensor<2> {
        wrap(Dispatch::scores(raw(x), self.packed.clone(), self.outputs, targets))
    }

    /// The gradient of `x` in [`Weight::scores`], from its result and the gradient of that.
    pub fn scores_backward(
        &self,
        x: &Tensor<2>,
        targets: &Targets,
        scores: &Tensor<2>,
        grad: &Tensor<2>,
    ) -> Tensor<2> {
        let weight = self.packed.clone();
        let scores = raw(scores);
        wrap(Dispatch::scores_backward(raw(x), weight, self.outputs, targets, scores, raw(grad)))
    }
}

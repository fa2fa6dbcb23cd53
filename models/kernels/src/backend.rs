//! The backend extension. The typed calls into it document each operation.

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Backend, Dispatch, ExtensionType, backend_extension};
use burn::tensor::Tensor;

use crate::{Heads, Layout, Nf4};

/// The sampling parameters of one row.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    /// 1 keeps all.
    pub top_p: f64,
    /// The random number, in `[0, 1)`.
    pub uniform: f64,
}

/// What an output layer scores.
#[derive(Clone, Debug)]
pub struct Targets {
    /// One for each row.
    pub tokens: Vec<u32>,
    /// Divides the logits.
    pub temperature: f32,
    /// On a GPU this many rows have logits at a time. The CPU goes through the vocabulary in slices.
    pub piece: usize,
}

/// The coefficients of one AdamW update, with gradient clipping and bias correction folded in.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The decay rates of the mean and of the variance.
    pub betas: [f32; 2],
    /// The weights of the gradient in the mean, and of its square in the variance.
    pub gains: [f32; 2],
    /// Divides the variance.
    pub variance_bias: f32,
    /// Added to the variance's root.
    pub epsilon: f32,
    /// Multiplies the mean.
    pub rate: f32,
    /// Multiplies each weight: the decoupled weight decay.
    pub decay: f32,
}

/// A [`Weight`](crate::Weight)'s data, in its backend's own layout.
#[derive(Clone, Debug, ExtensionType)]
pub(crate) enum Frozen<B: Backend> {
    Dense(FloatTensor<B>),
    Nf4 { codes: IntTensor<B>, scales: FloatTensor<B> },
}

/// The operations that have gradients.
#[backend_extension(Autodiff, Flex, Cube: cfg(feature = "gpu"))]
pub(crate) trait Forward: Backend {
    /// If `wide`, the result is f32 whatever `x` is.
    fn frozen_linear(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
        wide: bool,
    ) -> FloatTensor<Self>;
    fn adapted_linear(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        scale: f32,
    ) -> FloatTensor<Self>;
    fn scores(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
        targets: &Targets,
    ) -> FloatTensor<Self>;
    fn norm(x: FloatTensor<Self>, gain: FloatTensor<Self>, epsilon: f32) -> FloatTensor<Self>;
    fn rotate(x: FloatTensor<Self>, angles: FloatTensor<Self>, sign: f32) -> FloatTensor<Self>;
    fn swiglu(gate: FloatTensor<Self>, up: FloatTensor<Self>) -> FloatTensor<Self>;
    fn attend(
        q: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self>;
}

/// Their backward passes, and the operations with no gradient. `like` only gives the device and
/// type.
#[backend_extension(Flex, Cube: cfg(feature = "gpu"))]
pub(crate) trait Kernels: Backend {
    fn frozen_linear_backward(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        grad: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    fn adapted_linear_backward(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        scale: f32,
        grad: FloatTensor<Self>,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
    fn scores_backward(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
        targets: &Targets,
        scores: FloatTensor<Self>,
        grad: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    fn norm_backward(
        x: FloatTensor<Self>,
        gain: FloatTensor<Self>,
        epsilon: f32,
        grad: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    /// The gradient of `gate`. That of `up` is a forward call.
    fn swiglu_backward(
        gate: FloatTensor<Self>,
        up: FloatTensor<Self>,
        grad: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    fn attend_backward(
        q: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
        grad: FloatTensor<Self>,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);

    fn pack(weight: FloatTensor<Self>) -> FloatTensor<Self>;
    fn pack_nf4(like: FloatTensor<Self>, matrix: &Nf4) -> (IntTensor<Self>, FloatTensor<Self>);
    /// A matrix that is to be overwritten.
    fn blank(like: FloatTensor<Self>, shape: [usize; 2]) -> FloatTensor<Self>;
    fn set_rows(
        matrix: FloatTensor<Self>,
        first: usize,
        rows: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    /// Adds the values of `term` to those of a flat `sums` from `start` on.
    fn add_at(sums: FloatTensor<Self>, start: usize, term: FloatTensor<Self>) -> FloatTensor<Self>;
    /// The norms of some pieces that make up a flat tensor.
    fn partial_norms(values: FloatTensor<Self>) -> FloatTensor<Self>;
    /// Returns the updated weights, mean and variance. A GPU updates them in place, even if they
    /// are shared.
    fn adamw(
        weights: FloatTensor<Self>,
        mean: FloatTensor<Self>,
        variance: FloatTensor<Self>,
        gradient: FloatTensor<Self>,
        step: &AdamStep,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
    fn store(
        cache: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self>;
    fn attend_cached(
        q: FloatTensor<Self>,
        cache: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self>;
    /// Each row of the result holds the token, which f32 holds exactly, and its log-probability.
    fn draw(logits: FloatTensor<Self>, draws: &[Draw]) -> FloatTensor<Self>;
}

/// Only the CPU looks rows up.
#[backend_extension(Flex)]
pub(crate) trait Embedding: Backend {
    fn packed_rows(#[extension_type] weight: Frozen<Self>, rows: &[u32]) -> FloatTensor<Self>;
}

/// [`Forward::attend`], through a cache that lives for this call.
pub(crate) fn attend_once<B: Kernels>(
    [q, k, v]: [FloatTensor<B>; 3],
    heads: Heads,
    layout: &Layout,
) -> FloatTensor<B> {
    let cache = B::blank(q.clone(), [layout.page_count(), heads.page_len()]);
    B::attend_cached(q, B::store(cache, k, v, heads, layout), heads, layout)
}

pub(crate) fn raw<const D: usize>(tensor: &Tensor<D>) -> FloatTensor<Dispatch> {
    tensor.clone().into_dispatch()
}

pub(crate) fn wrap<const D: usize>(tensor: FloatTensor<Dispatch>) -> Tensor<D> {
    Tensor::from_dispatch(tensor)
}

//! The backend extension, and the typed calls into it.

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Backend, Dispatch, ExtensionType, backend_extension};
use burn::tensor::{Device, Tensor};

use crate::{Layout, Nf4, PAGE};

/// A frozen matrix of `outputs` by `inputs`, packed once for its device in its stored precision or
/// in NF4.
#[derive(Clone, Debug)]
pub struct Weight {
    packed: Frozen<Dispatch>,
    inputs: usize,
    outputs: usize,
}

/// A [`Weight`]'s data, in whatever order its backend likes.
#[derive(Clone, Debug, ExtensionType)]
pub(crate) enum Frozen<B: Backend> {
    Dense(FloatTensor<B>),
    Nf4 { codes: IntTensor<B>, scales: FloatTensor<B> },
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

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// Query heads.
    pub queries: usize,
    /// Key and value heads; it divides `queries`.
    pub keys: usize,
    /// The size of each.
    pub size: usize,
}

/// One layer's keys and values, in pages.
#[derive(Debug)]
pub struct KvCache {
    /// `[pages, page]`; `None` until something is stored.
    pages: Option<Tensor<2>>,
    heads: Heads,
}

/// Per row, what the output layer says of one token.
#[derive(Clone, Debug)]
pub struct Scores {
    /// The token's log-probability.
    pub logprobs: Tensor<1>,
    /// The entropy of the whole distribution.
    pub entropy: Tensor<1>,
    log_sums: Tensor<1>,
}

/// How one row draws its token.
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

/// What a backend provides. The functions and methods below document each operation.
#[backend_extension(Flex)]
pub(crate) trait Kernels: Backend {
    fn pack(weight: FloatTensor<Self>) -> FloatTensor<Self>;
    /// `like` only says which device is meant.
    fn pack_nf4(like: FloatTensor<Self>, matrix: &Nf4) -> (IntTensor<Self>, FloatTensor<Self>);
    fn packed_rows(#[extension_type] weight: Frozen<Self>, rows: &[u32]) -> FloatTensor<Self>;
    fn linear(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
    ) -> FloatTensor<Self>;
    fn adapted_linear(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        scale: f32,
    ) -> FloatTensor<Self>;
    fn adapted_linear_backward(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        scale: f32,
        grad: FloatTensor<Self>,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
    fn scores(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
        targets: &[u32],
        temperature: f32,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
    /// Each row of `rows` holds the log-sum, the entropy, and the two gradients.
    fn scores_backward(
        x: FloatTensor<Self>,
        #[extension_type] weight: Frozen<Self>,
        outputs: usize,
        targets: &[u32],
        temperature: f32,
        rows: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    fn norm(x: FloatTensor<Self>, gain: FloatTensor<Self>, epsilon: f32) -> FloatTensor<Self>;
    fn norm_backward(
        x: FloatTensor<Self>,
        gain: FloatTensor<Self>,
        epsilon: f32,
        grad: FloatTensor<Self>,
    ) -> FloatTensor<Self>;
    fn rotate(x: FloatTensor<Self>, angles: FloatTensor<Self>, sign: f32) -> FloatTensor<Self>;
    fn swiglu(gate: FloatTensor<Self>, up: FloatTensor<Self>) -> FloatTensor<Self>;
    fn swiglu_backward(
        gate: FloatTensor<Self>,
        up: FloatTensor<Self>,
        grad: FloatTensor<Self>,
    ) -> (FloatTensor<Self>, FloatTensor<Self>);
    fn store(
        cache: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self>;
    fn attend(
        q: FloatTensor<Self>,
        cache: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self>;
    fn attend_backward(
        q: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
        grad: FloatTensor<Self>,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
    /// Each row of the result holds the token, which f32 holds exactly, and its log-probability.
    fn draw(logits: FloatTensor<Self>, draws: &[Draw]) -> FloatTensor<Self>;
}

impl Weight {
    /// Packs an `[outputs, inputs]` matrix of bf16, f16 or f32.
    pub fn pack(weight: Tensor<2>) -> Self {
        let [outputs, inputs] = weight.dims();
        Self { packed: Frozen::Dense(Dispatch::pack(raw(&weight))), inputs, outputs }
    }

    /// Packs a quantised matrix. It is never dequantised whole: products decode it as they go.
    pub fn pack_nf4(matrix: &Nf4, device: &Device) -> Self {
        let [outputs, inputs] = matrix.shape;
        let (codes, scales) = Dispatch::pack_nf4(raw(&Tensor::<1>::zeros([1], device)), matrix);
        Self { packed: Frozen::Nf4 { codes, scales }, inputs, outputs }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    /// The given rows, as f32: an embedding look-up.
    pub fn rows(&self, rows: &[u32]) -> Tensor<2> {
        wrap(Dispatch::packed_rows(self.packed.clone(), rows))
    }

    /// `x` times the transposed matrix, plus the update if there is one, summed in f32.
    pub fn apply(&self, x: &Tensor<2>, update: Option<&LowRank>) -> Tensor<2> {
        let (x, weight) = (raw(x), self.packed.clone());
        wrap(match update {
            None => <Dispatch as Kernels>::linear(x, weight, self.outputs),
            Some(u) => Dispatch::adapted_linear(x, weight, raw(&u.a), raw(&u.b), u.scale),
        })
    }

    /// The gradients of [`Weight::apply`]: of `x`, and of the update's two factors.
    pub fn backward(&self, x: &Tensor<2>, u: &LowRank, grad: &Tensor<2>) -> (Tensor<2>, LowRank) {
        let (weight, a, b) = (self.packed.clone(), raw(&u.a), raw(&u.b));
        let (x, a, b) = Dispatch::adapted_linear_backward(raw(x), weight, a, b, u.scale, raw(grad));
        (wrap(x), LowRank { a: wrap(a), b: wrap(b), scale: u.scale })
    }

    /// Uses the matrix as an output layer, and scores one target for each row of `x`. Logits exist
    /// only for a small slice of the vocabulary at a time.
    pub fn scores(&self, x: &Tensor<2>, targets: &[u32], temperature: f32) -> Scores {
        let (logprobs, entropy, log_sums) =
            Dispatch::scores(raw(x), self.packed.clone(), self.outputs, targets, temperature);
        Scores { logprobs: wrap(logprobs), entropy: wrap(entropy), log_sums: wrap(log_sums) }
    }

    /// The gradient of `x` in [`Weight::scores`], from those of the log-probs and the entropy.
    pub fn scores_backward(
        &self,
        x: &Tensor<2>,
        targets: &[u32],
        temperature: f32,
        scores: Scores,
        [logprobs, entropy]: [Tensor<1>; 2],
    ) -> Tensor<2> {
        let rows = Tensor::stack::<2>(vec![scores.log_sums, scores.entropy, logprobs, entropy], 1);
        let (weight, rows) = (self.packed.clone(), raw(&rows));
        wrap(Dispatch::scores_backward(raw(x), weight, self.outputs, targets, temperature, rows))
    }
}

impl Heads {
    /// The numbers in one page of a cache.
    pub(crate) fn page_len(self) -> usize {
        2 * self.keys * self.size * PAGE
    }
}

impl KvCache {
    /// An empty cache. It grows to hold whatever pages it is given.
    pub fn new(heads: Heads) -> Self {
        Self { pages: None, heads }
    }

    /// Stores the rows of `k` and `v` where `layout` puts them, then attends with those of `q`.
    pub fn attend(&mut self, [q, k, v]: [&Tensor<2>; 3], layout: &Layout) -> Tensor<2> {
        let pages = self.with_room(layout.page_count(), &q.device()).into_dispatch();
        let pages = wrap(Dispatch::store(pages, raw(k), raw(v), self.heads, layout));
        wrap(Dispatch::attend(raw(q), raw(self.pages.insert(pages)), self.heads, layout))
    }

    fn with_room(&mut self, count: usize, device: &Device) -> Tensor<2> {
        let blank = |count| Tensor::zeros([count, self.heads.page_len()], device);
        match self.pages.take().map(|pages| (pages.dims()[0], pages)) {
            None => blank(count),
            Some((held, pages)) if held >= count => pages,
            Some((held, pages)) => Tensor::cat(vec![pages, blank((count - held).max(held / 2))], 0),
        }
    }
}

/// Causal attention over a [`Layout::tree`]. Memory is linear in the number of rows.
pub fn attention(qkv: [&Tensor<2>; 3], heads: Heads, layout: &Layout) -> Tensor<2> {
    KvCache::new(heads).attend(qkv, layout)
}

/// The gradients of [`attention`]'s queries, keys and values.
pub fn attention_backward(
    [q, k, v]: [&Tensor<2>; 3],
    heads: Heads,
    layout: &Layout,
    grad: &Tensor<2>,
) -> [Tensor<2>; 3] {
    let (q, k, v) = Dispatch::attend_backward(raw(q), raw(k), raw(v), heads, layout, raw(grad));
    [q, k, v].map(wrap)
}

/// RMS normalisation of each piece of a row that is as long as `gain`: the whole row, or a head.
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
    let (gate, up) = Dispatch::swiglu_backward(raw(gate), raw(up), raw(grad));
    [gate, up].map(wrap)
}

/// Draws a token for each row, with its log-probability after temperature, top-k and top-p. That is
/// NaN when the row's logits are not finite.
pub fn sample(logits: &Tensor<2>, draws: &[Draw]) -> Vec<(u32, f32)> {
    let drawn = wrap::<2>(Dispatch::draw(raw(logits), draws)).into_data();
    let drawn: Vec<f32> = drawn.iter().collect();
    drawn.as_chunks().0.iter().map(|&[token, logprob]| (token as u32, logprob)).collect()
}

fn raw<const D: usize>(tensor: &Tensor<D>) -> FloatTensor<Dispatch> {
    tensor.clone().into_dispatch()
}

fn wrap<const D: usize>(tensor: FloatTensor<Dispatch>) -> Tensor<D> {
    Tensor::from_dispatch(tensor)
}

//! Causal grouped-query attention, with and without a cache.

use burn::backend::Dispatch;
use burn::tensor::Tensor;

use crate::backend::{Forward, Kernels, raw, wrap};
use crate::{Heads, Layout};

/// One layer's keys and values, in pages.
#[derive(Debug)]
pub struct KvCache {
    /// `[pages, page]`; `None` until there is room for something.
    pages: Option<Tensor<2>>,
    heads: Heads,
}

impl KvCache {
    /// A cache with no room.
    pub fn new(heads: Heads) -> Self {
        Self { pages: None, heads }
    }

    /// A cache of `count` pages of zeros, of the device and type of `like`.
    pub(crate) fn zeros(heads: Heads, count: usize, like: &Tensor<2>) -> Self {
        let flat = Tensor::<1>::zeros([count * heads.page_len()], (&like.device(), like.dtype()));
        Self { pages: Some(flat.reshape([count, heads.page_len()])), heads }
    }

    /// Makes room for `count` pages, of the device and type of `like`, and keeps what it holds.
    pub fn reserve(&mut self, count: usize, like: &Tensor<2>) {
        if self.pages.as_ref().is_none_or(|pages| pages.dims()[0] < count) {
            let room = Dispatch::blank(raw(like), [count, self.heads.page_len()]);
            self.pages = Some(wrap(match self.pages.take() {
                Some(held) => Dispatch::set_rows(room, 0, held.into_dispatch()),
                None => room,
            }));
        }
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn pages(&self) -> &Tensor<2> {
        self.pages.as_ref().expect("room is reserved before a pass")
    }

    /// Stores the rows of `k` and `v` where `layout` puts them, then attends with those of `q`.
    pub fn attend(&mut self, [q, k, v]: [&Tensor<2>; 3], layout: &Layout) -> Tensor<2> {
        self.reserve(layout.page_count(), q);
        let pages = self.pages.take().expect("room was just made").into_dispatch();
        let pages = wrap(Dispatch::store(pages, raw(k), raw(v), self.heads, layout));
        wrap(Dispatch::attend_cached(raw(q), raw(self.pages.insert(pages)), self.heads, layout))
    }
}

/// Causal attention over a [`Layout::tree`]. Memory is linear in the number of rows.
pub fn attention([q, k, v]: [&Tensor<2>; 3], heads: Heads, layout: &Layout) -> Tensor<2> {
    wrap(Dispatch::attend(raw(q), raw(k), raw(v), heads, layout))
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

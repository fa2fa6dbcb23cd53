//! Causal attention over pages. One code path serves prefill, decoding and training.
//!
//! For each key head a page holds its keys as `[size][32]`, which is a panel of the score product
//! as it stands, and then its values as `[32][size]`.

use std::cell::Cell;

use rayon::prelude::*;

use super::math::{dot, softmax};
use super::operand::{Right, View};
use super::product::{add_product, set_product};
use super::rows::fill_rows;
use super::simd::vectorized;
use super::visible_pages::{Block, VisiblePages, bundled};
use crate::{Heads, Layout, PAGE};

/// Rows of scores that exist at a time on a thread.
const TILE: usize = 48;

pub(super) fn store(cache: &mut [f32], k: &[f32], v: &[f32], heads: Heads, layout: &Layout) {
    let size = heads.size;
    let rows = k.chunks_exact(heads.keys * size).zip(v.chunks_exact(heads.keys * size));
    for ((k, v), &(page, offset)) in rows.zip(&layout.slots) {
        let page = cache[page * heads.page_len()..].chunks_exact_mut(2 * PAGE * size);
        for ((k, v), head) in k.chunks_exact(size).zip(v.chunks_exact(size)).zip(page) {
            let (keys, values) = head.split_at_mut(PAGE * size);
            keys.chunks_exact_mut(PAGE).zip(k).for_each(|(line, k)| line[offset] = *k);
            values[offset * size..][..size].copy_from_slice(v);
        }
    }
}

pub(super) fn attend(q: &[f32], cache: &[f32], heads: Heads, layout: &Layout) -> Vec<f32> {
    let group = heads.queries / heads.keys;
    let (width, group_width) = (heads.queries * heads.size, group * heads.size);
    let pieces = layout.queries(TILE.div_ceil(group));
    // Rows are not bundled so far that a thread has nothing to do.
    let spread = (layout.slots.len() * heads.keys).div_ceil(2 * rayon::current_num_threads());
    let mut out = vec![0.0; q.len()];
    let mut rest = out.as_mut_slice();
    let mut bundles = Vec::new();
    for pieces in bundled(&pieces, spread.min(TILE.div_ceil(group))) {
        let rows = pieces[0].rows.start..pieces[pieces.len() - 1].rows.end;
        let (out, later) = rest.split_at_mut(rows.len() * width);
        bundles.push((pieces, &q[rows.start * width..rows.end * width], out));
        rest = later;
    }
    bundles.into_par_iter().for_each(|(pieces, q, out)| {
        // The query heads of a group share their keys, so they are rows of one product.
        let visible = VisiblePages::new(pieces, group);
        let one_head = |weights: &mut Vec<f32>, head: usize| {
            let rows = q.chunks_exact(width).map(|row| &row[head * group_width..][..group_width]);
            let q = rows.collect::<Vec<_>>().concat();
            let pages = Pages { cache, heads, head, visible: &visible };
            let mut mixed = vec![0.0; q.len()];
            pages.weights(View::new(&q, heads.size), weights);
            pages.mix(weights, &mut mixed);
            mixed
        };
        let one_head = |head| with_scratch(|weights| one_head(weights, head));
        let by_head: Vec<_> = (0..heads.keys).into_par_iter().map(one_head).collect();
        for (index, out) in out.chunks_exact_mut(group_width).enumerate() {
            let mixed = &by_head[index % heads.keys][index / heads.keys * group_width..];
            out.copy_from_slice(&mixed[..group_width]);
        }
    });
    out
}

/// The gradients of `q`, `k` and `v`, for a layout whose every key is a row of the batch.
pub(super) fn backward(
    [q, k, v]: [&[f32]; 3],
    heads: Heads,
    layout: &Layout,
    grad: &[f32],
) -> [Vec<f32>; 3] {
    let rows = layout.slots.len();
    let size = heads.size;
    let group = heads.queries / heads.keys;
    let paged = |k, v| {
        let mut cache = vec![0.0; layout.page_count() * heads.page_len()];
        store(&mut cache, k, v, heads, layout);
        cache
    };
    // With keys and values swapped, the two forward products become the two backward ones.
    let (cache, swapped) = rayon::join(|| paged(k, v), || paged(v, k));
    let mut first_rows = vec![0; layout.page_count()];
    for (row, &(page, offset)) in layout.slots.iter().enumerate() {
        first_rows[page] = row - offset;
    }
    let pieces = layout.queries(TILE);
    // Each query head sums into buffers of its own, so that the order of the sums is fixed.
    let one_head = |head: usize| {
        let [mut dq, mut dk, mut dv] = [(); 3].map(|()| vec![0.0; rows * size]);
        let (mut weights, mut grad_scores) = (Vec::new(), Vec::new());
        for queries in &pieces {
            let [q, grad] = [q, grad].map(|values| {
                let all = View::new(values, heads.queries * size);
                all.rows(queries.rows.clone()).columns(head * size..(head + 1) * size)
            });
            let visible = VisiblePages::new(std::slice::from_ref(queries), 1);
            let pages = Pages { cache: &cache, heads, head: head / group, visible: &visible };
            let swapped = Pages { cache: &swapped, ..pages };
            rayon::join(
                || pages.weights(q, &mut weights),
                || swapped.scores(grad, &mut grad_scores),
            );
            pages.softmax_backward(&weights, &mut grad_scores);
            let scatter = |matrix: &[f32], right: View, out: &mut [f32]| {
                for Block { page, positions, .. } in &visible.blocks {
                    let left = visible.view(matrix).columns(positions.clone()).transposed();
                    let out = &mut out[first_rows[*page] * size..];
                    add_product(out, size, (left, Right::Plain(right)));
                }
            };
            let queries_and_keys = || {
                swapped.mix(&grad_scores, &mut dq[queries.rows.start * size..]);
                scatter(&grad_scores, q, &mut dk);
            };
            rayon::join(queries_and_keys, || scatter(&weights, grad, &mut dv));
        }
        [dq, dk, dv]
    };
    let by_head: Vec<_> = (0..heads.queries).into_par_iter().map(one_head).collect();
    [(0, 1), (1, group), (2, group)].map(|(which, group)| {
        fill_rows(
            rows,
            heads.queries / group * size,
            #[inline(always)]
            |row, out| {
                for (head, grads) in by_head.iter().enumerate() {
                    let out = &mut out[head / group * size..][..size];
                    for (out, grad) in out.iter_mut().zip(&grads[which][row * size..]) {
                        *out += grad;
                    }
                }
            },
        )
    })
}

/// Lends the thread's buffer. A fresh one of this size would come from the system, page by page.
fn with_scratch<R>(work: impl FnOnce(&mut Vec<f32>) -> R) -> R {
    thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
    let mut scratch = SCRATCH.take();
    let result = work(&mut scratch);
    SCRATCH.set(scratch);
    result
}

/// One key head, as some queries see it.
#[derive(Clone, Copy)]
struct Pages<'a> {
    cache: &'a [f32],
    heads: Heads,
    head: usize,
    visible: &'a VisiblePages,
}

impl Pages<'_> {
    fn scale(&self) -> f32 {
        1.0 / (self.heads.size as f32).sqrt()
    }

    /// Each block with its page's keys (0) or values (1), and those of the next block.
    fn blocks(&self, part: usize) -> impl Iterator<Item = (&Block, &[f32], &[f32])> {
        let (len, blocks) = (PAGE * self.heads.size, &self.visible.blocks);
        let of = move |block: &Block| {
            &self.cache[block.page * self.heads.page_len() + (2 * self.head + part) * len..][..len]
        };
        let next = blocks.iter().cycle().skip(1);
        blocks.iter().zip(next).map(move |(block, next)| (block, of(block), of(next)))
    }

    fn scores(&self, q: View, scores: &mut Vec<f32>) {
        let stride = self.visible.stride;
        scores.resize(scores.len().max(q.shape()[0] * stride), 0.0);
        for (Block { rows, positions, .. }, keys, next) in self.blocks(0) {
            let term = (q.rows(rows.clone()), Right::Prefetching(View::new(keys, PAGE), next));
            set_product(&mut scores[rows.start * stride + positions.start..], stride, term);
        }
    }

    fn weights(&self, q: View, weights: &mut Vec<f32>) {
        self.scores(q, weights);
        vectorized(
            #[inline(always)]
            || {
                let rows = weights.chunks_exact_mut(self.visible.stride);
                for (row, &seen) in rows.zip(&self.visible.seen) {
                    let (past, future) = row.split_at_mut(seen);
                    softmax(past, self.scale());
                    future.fill(0.0);
                }
            },
        );
    }

    /// Turns the gradient of the weights into that of the unscaled scores.
    fn softmax_backward(&self, weights: &[f32], grad_scores: &mut [f32]) {
        let (stride, scale) = (self.visible.stride, self.scale());
        vectorized(
            #[inline(always)]
            || {
                let rows = grad_scores.chunks_exact_mut(stride).zip(weights.chunks_exact(stride));
                for ((grad_scores, weights), &seen) in rows.zip(&self.visible.seen) {
                    let (past, future) = grad_scores.split_at_mut(seen);
                    let mean = dot(past, &weights[..seen]);
                    for (slope, weight) in past.iter_mut().zip(weights) {
                        *slope = (*slope - mean) * weight * scale;
                    }
                    future.fill(0.0);
                }
            },
        );
    }

    /// Adds `weights` times the values to `out`.
    fn mix(&self, weights: &[f32], out: &mut [f32]) {
        let size = self.heads.size;
        for (Block { rows, positions, .. }, values, next) in self.blocks(1) {
            let weights = self.visible.view(weights).rows(rows.clone()).columns(positions.clone());
            let values =
                Right::Prefetching(View::new(&values[..positions.len() * size], size), next);
            add_product(&mut out[rows.start * size..], size, (weights, values));
        }
    }
}

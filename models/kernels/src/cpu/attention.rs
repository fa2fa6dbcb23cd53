//! Causal attention over pages. One code path serves prefill, decoding and training.
//!
//! For each key head a page holds its keys as `[size][32]`, which is a panel of the score product
//! as it stands, and then its values as `[32][size]`.

use std::ops::Range;

use rayon::prelude::*;

use super::math::{dot, softmax};
use super::operand::{Right, View};
use super::product::{add_product, set_product};
use super::rows::fill_rows;
use super::simd::vectorized;
use crate::layout::Queries;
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
    let mut out = vec![0.0; q.len()];
    let mut rest = out.as_mut_slice();
    let mut pieces = Vec::new();
    for queries in layout.queries(TILE.div_ceil(group)) {
        let (piece, later) = rest.split_at_mut(queries.rows.len() * width);
        pieces.push((queries, piece));
        rest = later;
    }
    pieces.into_par_iter().for_each(|(queries, out)| {
        for head in 0..heads.keys {
            // The query heads of a group share their keys, so they are rows of one product.
            let columns = head * group_width..(head + 1) * group_width;
            let rows = queries.rows.clone().map(|row| &q[row * width..][columns.clone()]);
            let q = rows.collect::<Vec<_>>().concat();
            let pages = Pages { cache, heads, head, queries: &queries };
            let mut mixed = vec![0.0; q.len()];
            pages.mix(&pages.weights(View::new(&q, heads.size), group), &mut mixed);
            for (out, mixed) in out.chunks_exact_mut(width).zip(mixed.chunks_exact(group_width)) {
                out[columns.clone()].copy_from_slice(mixed);
            }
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
    let (rows, size, group) = (layout.slots.len(), heads.size, heads.queries / heads.keys);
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
        for queries in &pieces {
            let [q, grad] = [q, grad].map(|values| {
                let all = View::new(values, heads.queries * size);
                all.rows(queries.rows.clone()).columns(head * size..(head + 1) * size)
            });
            let pages = Pages { cache: &cache, heads, head: head / group, queries };
            let swapped = Pages { cache: &swapped, ..pages };
            let (weights, mut slopes) = (pages.weights(q, 1), swapped.scores(grad));
            pages.softmax_backward(&weights, &mut slopes);
            swapped.mix(&slopes, &mut dq[queries.rows.start * size..]);
            for (page, positions) in queries.pages() {
                let at = first_rows[page] * size;
                let [slopes, weights] =
                    [&slopes, &weights].map(|m| pages.part(m, &positions).transposed());
                add_product(&mut dk[at..], size, (slopes, Right::Plain(q)));
                add_product(&mut dv[at..], size, (weights, Right::Plain(grad)));
            }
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

/// What some queries see of one key head. Its matrices have a column for each position.
#[derive(Clone, Copy)]
struct Pages<'a> {
    cache: &'a [f32],
    heads: Heads,
    head: usize,
    queries: &'a Queries<'a>,
}

impl Pages<'_> {
    /// A page's scores are always written whole, and the next page overwrites the surplus.
    fn stride(&self) -> usize {
        (self.queries.seen() + PAGE).next_multiple_of(16)
    }

    fn scale(&self) -> f32 {
        1.0 / (self.heads.size as f32).sqrt()
    }

    fn keys_and_values(&self, page: usize) -> (&[f32], &[f32]) {
        let len = PAGE * self.heads.size;
        self.cache[page * self.heads.page_len() + self.head * 2 * len..][..2 * len].split_at(len)
    }

    fn part<'m>(&self, matrix: &'m [f32], positions: &Range<usize>) -> View<'m> {
        View::new(matrix, self.stride()).columns(positions.clone())
    }

    fn scores(&self, q: View) -> Vec<f32> {
        let mut scores = vec![0.0; q.shape()[0] * self.stride()];
        for (page, positions) in self.queries.pages() {
            let keys = View::new(self.keys_and_values(page).0, PAGE);
            set_product(&mut scores[positions.start..], self.stride(), (q, Right::Plain(keys)));
        }
        scores
    }

    /// The attention weights of `q`, which has `per_token` rows for each token.
    fn weights(&self, q: View, per_token: usize) -> Vec<f32> {
        let mut scores = self.scores(q);
        vectorized(
            #[inline(always)]
            || {
                for (index, row) in scores.chunks_exact_mut(self.stride()).enumerate() {
                    let (past, future) =
                        row.split_at_mut(self.queries.position + index / per_token + 1);
                    softmax(past, self.scale());
                    future.fill(0.0);
                }
            },
        );
        scores
    }

    /// Turns the gradient of the weights into that of the unscaled scores.
    fn softmax_backward(&self, weights: &[f32], slopes: &mut [f32]) {
        let (stride, seen, scale) = (self.stride(), self.queries.seen(), self.scale());
        vectorized(
            #[inline(always)]
            || {
                for (slopes, weights) in
                    slopes.chunks_exact_mut(stride).zip(weights.chunks_exact(stride))
                {
                    let mean = dot(&slopes[..seen], &weights[..seen]);
                    for (slope, weight) in slopes[..seen].iter_mut().zip(weights) {
                        *slope = (*slope - mean) * weight * scale;
                    }
                }
            },
        );
    }

    /// Adds `weights` times the values to `out`.
    fn mix(&self, weights: &[f32], out: &mut [f32]) {
        let size = self.heads.size;
        for (page, positions) in self.queries.pages() {
            let values = View::new(&self.keys_and_values(page).1[..positions.len() * size], size);
            add_product(out, size, (self.part(weights, &positions), Right::Plain(values)));
        }
    }
}

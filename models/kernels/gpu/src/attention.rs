//! Causal attention on burn's tensor-core product, for prompts and for learning.
//!
//! A sequence's keys and values are gathered from the cache once. Its queries then meet them a piece
//! at a time, so scores take bounded memory. The query heads that share a key head are rows of one
//! product.

use std::ops::Range;

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{UNITS, arg, cube, cubes, dense, elem, empty, leading, transposed};
use crate::copy::{Copy, RowView, zeros};
use crate::paged;
use crate::product::product;
use crate::reduce::{LOWEST, largest, total};
use crate::tables::{Heads, Run, TILE_POSITIONS, Tables, store};

/// Pieces are padded to a multiple of this many tokens, so that few products are ever compiled.
const PIECE_UNIT: usize = 16;

/// Some rows of a run.
struct Piece {
    heads: Heads,
    rows: Range<usize>,
    /// Of the first row, in its sequence.
    position: usize,
}

/// Attends with each row of `q` to its sequence so far, about `max_rows` rows at a time.
pub fn attend(
    q: &CubeTensor,
    cache: &CubeTensor,
    heads: Heads,
    tables: &Tables,
    max_rows: usize,
) -> CubeTensor {
    let q = &dense(q, cache.dtype);
    if tables.runs.iter().all(|run| run.rows.len() == 1) {
        return paged::attend(q, cache, heads, tables);
    }
    let out = empty(q, q.shape(), q.dtype);
    for run in &tables.runs {
        let sequence = gather(run, cache, heads, tables);
        for piece in pieces(run, heads, max_rows) {
            let [keys, values] = sequence.each_ref().map(|all| leading(all, 1, piece.seen()));
            let weights =
                piece.softmax(&product(&piece.take(q), &transposed(&keys), DType::F32), q, None);
            piece.put(&product(&weights, &values, q.dtype), &out);
        }
    }
    out
}

/// The gradients of the queries, keys and values, when every key is a row of the batch. A cache for
/// them has `slots`.
pub fn attend_backward(
    [q, k, v]: [&CubeTensor; 3],
    heads: Heads,
    (tables, slots): (&Tables, usize),
    grad: &CubeTensor,
    max_rows: usize,
) -> [CubeTensor; 3] {
    let [q, grad] = &[q, grad].map(|rows| dense(rows, q.dtype));
    let shape = [slots, 2 * heads.keys * heads.size];
    let cache = empty(q, shape, q.dtype);
    let grad_cache = zeros(q, shape, DType::F32);
    store(&cache, [k, v], heads, tables);
    let grad_q = empty(q, q.shape(), q.dtype);
    for run in &tables.runs {
        let sequence = gather(run, &cache, heads, tables);
        for piece in pieces(run, heads, max_rows) {
            let [keys, values] = sequence.each_ref().map(|all| leading(all, 1, piece.seen()));
            let (queries, grad) = (piece.take(q), piece.take(grad));
            let slopes = empty(q, [heads.keys, piece.lines(), piece.seen()], q.dtype);
            let weights = {
                let grad_weights = product(&grad, &transposed(&values), DType::F32);
                let scores = product(&queries, &transposed(&keys), DType::F32);
                piece.softmax(&scores, q, Some([&grad_weights, &slopes]))
            };
            piece.put(&product(&slopes, &keys, q.dtype), &grad_q);
            let sum = Copy::new([piece.seen(), heads.keys, heads.size]).adding(true);
            for (which, (left, right)) in [(slopes, queries), (weights, grad)].iter().enumerate() {
                let term = product(&transposed(left), right, DType::F32);
                let to = tables.sequence(run, &grad_cache, which, heads);
                sum.run(RowView::by_head(&term, heads.size), to);
            }
        }
    }
    let [grad_k, grad_v] = [0, 1].map(|which| {
        let rows = empty(q, k.shape(), q.dtype);
        Copy::new([k.shape()[0], heads.keys, heads.size])
            .run(tables.batch(&grad_cache, which, heads), RowView::rows(&rows, 0, heads.size));
        rows
    });
    [grad_q, grad_k, grad_v]
}

/// The keys and the values of a run's sequence, each `[key heads, positions, size]`, padded with zeros.
fn gather(run: &Run, cache: &CubeTensor, heads: Heads, tables: &Tables) -> [CubeTensor; 2] {
    let len = run.len.next_multiple_of(TILE_POSITIONS);
    [0, 1].map(|which| {
        let gathered = empty(cache, [heads.keys, len, heads.size], cache.dtype);
        Copy::new([len, heads.keys, heads.size]).run(
            tables.sequence(run, cache, which, heads),
            RowView::by_head(&gathered, heads.size),
        );
        gathered
    })
}

/// The last piece comes first: it is the largest, and the others then fit where it was.
fn pieces(run: &Run, heads: Heads, max_rows: usize) -> impl Iterator<Item = Piece> {
    let step = max_rows.next_multiple_of(PIECE_UNIT);
    run.rows.clone().step_by(step).rev().map(move |first| Piece {
        heads,
        rows: first..run.rows.end.min(first + step),
        position: run.len - (run.rows.end - first),
    })
}

impl Piece {
    /// The positions that the last row sees, padded.
    fn seen(&self) -> usize {
        (self.position + self.rows.len()).next_multiple_of(TILE_POSITIONS)
    }

    /// Rows of each key head's products, padded.
    fn lines(&self) -> usize {
        self.rows.len().next_multiple_of(PIECE_UNIT) * self.heads.group
    }

    /// The piece's rows of `matrix`, as `[key heads, lines, size]`.
    fn take(&self, matrix: &CubeTensor) -> CubeTensor {
        let Heads { group, keys, size } = self.heads;
        let taken = empty(matrix, [keys, self.lines(), size], matrix.dtype);
        Copy::new([self.rows.len(), keys, group * size]).padded(self.lines() / group).run(
            RowView::rows(matrix, self.rows.start, group * size),
            RowView::by_head(&taken, group * size),
        );
        taken
    }

    /// The reverse of [`Piece::take`].
    fn put(&self, taken: &CubeTensor, matrix: &CubeTensor) {
        let width = self.heads.group * self.heads.size;
        Copy::new([self.rows.len(), self.heads.keys, width])
            .run(RowView::by_head(taken, width), RowView::rows(matrix, self.rows.start, width));
    }

    /// The attention weights, in the type of `q`. `backward` holds their gradient, and a place for
    /// that of the scores.
    fn softmax(
        &self,
        scores: &CubeTensor,
        q: &CubeTensor,
        backward: Option<[&CubeTensor; 2]>,
    ) -> CubeTensor {
        let weights = empty(q, scores.shape(), q.dtype);
        causal_softmax::launch(
            &q.client,
            cubes(self.heads.keys * self.lines()),
            cube(),
            arg(scores),
            arg(&weights),
            backward.map(|[grad_weights, _]| arg(grad_weights)).into(),
            backward.map(|[_, slopes]| arg(slopes)).into(),
            self.heads.keys,
            self.lines(),
            self.heads.group,
            self.seen(),
            self.position + 1,
            self.heads.scale(),
            elem(q),
        );
        weights
    }
}

/// A cube to each line. The first token sees `first_seen` positions. A padding line is treated like
/// any other: its query and its gradient are zeros, so it adds nothing.
#[cube(launch)]
fn causal_softmax<F: Float>(
    scores: &[f32],
    weights: &mut [F],
    grad_weights: ComptimeOption<&[f32]>,
    slopes: ComptimeOption<&mut [F]>,
    heads: usize,
    lines: usize,
    group: usize,
    width: usize,
    first_seen: usize,
    scale: f32,
    #[define(F)] _type: ElemType,
) {
    if CUBE_POS >= heads * lines {
        terminate!();
    }
    let (unit, start) = (UNIT_POS as usize, CUBE_POS * width);
    let seen = min(width, first_seen + CUBE_POS % lines / group);
    // Each unit's sums are relative to the largest score that it has met.
    let (mut own_top, mut own_mass, mut own_mean) = (LOWEST.runtime(), 0.0f32, 0.0f32);
    for at in range_stepped(unit, seen, UNITS) {
        let score = scores[start + at] * scale;
        let top = max(own_top, score);
        let (fade, mass) = ((own_top - top).exp(), (score - top).exp());
        own_mass = own_mass * fade + mass;
        #[comptime]
        if let ComptimeOption::Some(grad_weights) = grad_weights {
            own_mean = own_mean * fade + mass * grad_weights[start + at];
        }
        own_top = top;
    }
    let top = largest(own_top);
    let fade = (own_top - top).exp();
    let inverse = 1.0f32 / total(own_mass * fade);
    for at in range_stepped(unit, width, UNITS) {
        let weight = (scores[start + at] * scale - top).exp() * inverse;
        weights[start + at] = F::cast_from(select(at < seen, weight, 0.0f32));
    }
    #[comptime]
    if let ComptimeOption::Some(slopes) = slopes {
        let mean = total(own_mean * fade) * inverse;
        for at in range_stepped(unit, width, UNITS) {
            let weight = (scores[start + at] * scale - top).exp() * inverse;
            let slope = weight * (grad_weights.unwrap()[start + at] - mean) * scale;
            slopes[start + at] = F::cast_from(select(at < seen, slope, 0.0f32));
        }
    }
}

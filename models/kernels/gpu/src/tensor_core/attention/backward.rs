//! Attention's gradients. Queries and keys each have a kernel that computes the weights again, so that
//! every sum has one owner and a fixed order.
//!
//! With `p` the weights, the gradient of a score is `p * (grad · value - grad · mixed)`.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;

use super::tiles::{
    PAGE, Shape, add_weighted, await_page, by_line, dot_products, fetch_head, field, line_of,
    load_lines, page_row, start_pages, store_line, visible,
};
use crate::tensor_core::fragments::{TILE, lane, warp, zero_sums};
use crate::tensor_core::ptx::{self, Chunk, Sums};

/// A line's log-sum, and its `grad · mixed`.
type RowTerms = Vector<f32, Const<2>>;
const ROW_TERMS_BYTES: usize = size_of::<[f32; 2]>();

/// A cube to each block of queries and key head. It also writes `row_terms`, for each head and row.
/// A row of `out` holds the gradients of queries, keys and values.
#[cube(launch)]
pub(super) fn flash_query_gradient(
    queries: &[u32],
    cache: &[Chunk],
    entries: &[Chunk],
    mixed: &[u32],
    log_sums: &[f32],
    grad: &[u32],
    row_terms: &mut [RowTerms],
    out: &mut [u32],
    rows: usize,
    scale: f32,
    #[comptime] shape: Shape,
) {
    let shared = ptx::reserve_shared(comptime![shape.stages * shape.stage_bytes()]);
    let header = entries[0];
    let (keys, heads) = (comptime![shape.keys], comptime![shape.queries()]);
    if CUBE_POS >= field(header, 1usize) * keys {
        terminate!();
    }
    let (block, key_head) = (entries[field(header, 0usize) + CUBE_POS / keys], CUBE_POS % keys);
    let (first_page, pages) = (field(block, 2usize), field(block, 3usize));
    start_pages(shared, cache, entries, block, key_head, shape);
    let has_work = warp() * TILE < field(block, 1usize) * comptime![shape.group];
    let upper = line_of(entries, block, key_head, warp() * TILE + lane() / 4, shape);
    let lower = line_of(entries, block, key_head, warp() * TILE + lane() / 4 + 8, shape);
    let places = (upper.row * heads + upper.head, lower.row * heads + lower.head);
    let grads = load_lines(grad, places.0, places.1, shape);
    let pulls = dot_by_line(&grads, &load_lines(mixed, places.0, places.1, shape), shape);
    let lines = load_lines(queries, places.0, places.1, shape);
    let logs =
        by_line(log_sums[upper.head * rows + upper.row], log_sums[lower.head * rows + lower.row]);

    let mut sums = zero_sums(comptime![2 * shape.squares()]);
    for page in 0..pages {
        let stage = await_page(shared, cache, entries, block, key_head, page, shape);
        if has_work {
            let entry = entries[first_page + page];
            let seen = (visible(entry, upper.position), visible(entry, lower.position));
            for tile in 0..field(entry, 2usize).div_ceil(TILE) {
                let keys_at = stage + tile * comptime![shape.tile_bytes()];
                let scores = dot_products(&lines, keys_at, shape);
                let mut slopes =
                    dot_products(&grads, keys_at + comptime![shape.page_bytes()], shape);
                #[unroll]
                for within in 0..2usize {
                    let powers = scores[within] * Sums::new(scale * LOG2_E) - logs;
                    let mut weights = Sums::empty();
                    #[unroll]
                    for value in 0..4usize {
                        let seen = if comptime![value < 2] { seen.0 } else { seen.1 };
                        let is_seen = tile * TILE + page_row(within, value) < seen;
                        weights.insert(
                            value,
                            select(is_seen, ptx::exp2(powers.extract(value)), 0.0f32),
                        );
                    }
                    slopes[within] = weights * (slopes[within] - pulls);
                }
                add_weighted(&mut sums, slopes[0], slopes[1], keys_at, shape);
            }
        }
    }

    #[unroll]
    for half in 0..2usize {
        let line = if comptime![half == 0] { &upper } else { &lower };
        if line.is_real {
            let head = line.row * comptime![heads + 2 * keys] + line.head;
            store_line(out, head, &sums, scale, half, shape);
            if lane().is_multiple_of(4usize) {
                let mut terms = RowTerms::new(logs.extract(comptime![2 * half]));
                terms.insert(1usize, pulls.extract(comptime![2 * half]));
                row_terms[line.head * rows + line.row] = terms;
            }
        }
    }
}

/// A cube to each block of keys and key head. Each page of queries passes once for each of its heads.
#[cube(launch)]
pub(super) fn flash_key_gradient(
    queries: &[Chunk],
    cache: &[u32],
    entries: &[Chunk],
    grad: &[Chunk],
    row_terms: &[RowTerms],
    out: &mut [u32],
    rows: usize,
    scale: f32,
    #[comptime] shape: Shape,
) {
    let (stages, page_bytes) = (comptime![shape.stages], comptime![shape.page_bytes()]);
    let stage_bytes = comptime![2 * page_bytes + PAGE * ROW_TERMS_BYTES];
    let (shared, header) = (ptx::reserve_shared(comptime![stages * stage_bytes]), entries[0]);
    let (keys, group) = (comptime![shape.keys], comptime![shape.group]);
    if CUBE_POS >= field(header, 3usize) * keys {
        terminate!();
    }
    let (block, key_head) = (entries[field(header, 2usize) + CUBE_POS / keys], CUBE_POS % keys);
    let (count, first_page) = (field(block, 0usize), field(block, 2usize));
    let steps = field(block, 3usize) * group;
    for step in 0..comptime![stages - 1] {
        if step < steps {
            let (page, head) =
                (entries[first_page + step / group], key_head * group + step % group);
            fetch_queries(
                shared + step * stage_bytes,
                queries,
                grad,
                row_terms,
                page,
                head,
                rows,
                shape,
            );
        }
        ptx::commit_copies();
    }
    // Keys past the block's end repeat its last, and are not written.
    let (key, first_row) = (warp() * TILE + lane() / 4, field(entries[first_page], 0usize));
    let position = field(entries[first_page], 1usize) + key;
    let upper = (first_row + min(key, count - 1)) * 2 * keys + key_head;
    let lower = (first_row + min(key + 8, count - 1)) * 2 * keys + key_head;
    let own_keys = load_lines(cache, upper, lower, shape);
    let own_values = load_lines(cache, upper + keys, lower + keys, shape);

    let mut grad_keys = zero_sums(comptime![2 * shape.squares()]);
    let mut grad_values = zero_sums(comptime![2 * shape.squares()]);
    for step in 0..steps {
        ptx::await_copies(comptime![stages - 2]);
        sync_cube();
        let ahead = step + comptime![stages - 1];
        if ahead < steps {
            let (page, head) =
                (entries[first_page + ahead / group], key_head * group + ahead % group);
            let to = shared + ahead % stages * stage_bytes;
            fetch_queries(to, queries, grad, row_terms, page, head, rows, shape);
        }
        ptx::commit_copies();
        let (stage, page) =
            (shared + step % stages * stage_bytes, entries[first_page + step / group]);
        // Rows past the page's end are zeros, and add nothing.
        let tiles = select(warp() * TILE < count, field(page, 2usize).div_ceil(TILE), 0usize);
        for tile in 0..tiles {
            let queries_at = stage + tile * comptime![shape.tile_bytes()];
            let terms_at =
                stage + 2 * page_bytes + (tile * TILE + lane() % 4 * 2) * ROW_TERMS_BYTES;
            let first_position = field(page, 1usize) + tile * TILE;
            let mut weights = dot_products(&own_keys, queries_at, shape);
            let mut slopes = dot_products(&own_values, queries_at + page_bytes, shape);
            #[unroll]
            for eighth in 0..2usize {
                let terms = ptx::load_floats(terms_at + comptime![8 * eighth * ROW_TERMS_BYTES]);
                let (mut weight, mut pulls) = (Sums::empty(), Sums::empty());
                #[unroll]
                for value in 0..4usize {
                    let log_sum = terms.extract(comptime![value % 2 * 2]);
                    let power = weights[eighth].extract(value) * (scale * LOG2_E) - log_sum;
                    let is_seen = position + comptime![value / 2 * 8]
                        <= first_position + page_row(eighth, value);
                    weight.insert(value, select(is_seen, ptx::exp2(power), 0.0f32));
                    pulls.insert(value, terms.extract(comptime![value % 2 * 2 + 1]));
                }
                weights[eighth] = weight;
                slopes[eighth] = weight * (slopes[eighth] - pulls);
            }
            add_weighted(&mut grad_values, weights[0], weights[1], queries_at + page_bytes, shape);
            add_weighted(&mut grad_keys, slopes[0], slopes[1], queries_at, shape);
        }
    }

    #[unroll]
    for half in 0..2usize {
        let key = key + comptime![8 * half];
        if key < count {
            let head = ((first_row + key) * comptime![group + 2] + group) * keys + key_head;
            store_line(out, head, &grad_keys, scale, half, shape);
            store_line(out, head + keys, &grad_values, 1.0f32, half, shape);
        }
    }
}

/// Starts to copy one head of a page's queries, of their results' gradients, and of their terms.
#[cube]
#[expect(clippy::too_many_arguments, reason = "each is a buffer or a place in it")]
fn fetch_queries(
    to: usize,
    queries: &[Chunk],
    grad: &[Chunk],
    row_terms: &[RowTerms],
    page: Chunk,
    head: usize,
    rows: usize,
    #[comptime] shape: Shape,
) {
    let (heads, page_bytes) = (comptime![shape.queries()], comptime![shape.page_bytes()]);
    fetch_head(to, queries, page, head, heads, shape);
    fetch_head(to + page_bytes, grad, page, head, heads, shape);
    if warp() == 0 {
        let (target, at) = (to + 2 * page_bytes, head * rows + field(page, 0usize) + lane());
        let present = lane() < field(page, 2usize);
        ptx::copy_async::<RowTerms>(target + lane() * ROW_TERMS_BYTES, row_terms, at, present);
    }
}

#[cube]
fn dot_by_line(left: &Array<Chunk>, right: &Array<Chunk>, #[comptime] shape: Shape) -> Sums {
    let mut upper = 0.0f32;
    let mut lower = 0.0f32;
    #[unroll]
    for square in 0..comptime![shape.squares()] {
        #[unroll]
        for word in 0..4usize {
            let (left, right) = (left[square].extract(word), right[square].extract(word));
            let term = ptx::unpack(left, 0usize) * ptx::unpack(right, 0usize)
                + ptx::unpack(left, 1usize) * ptx::unpack(right, 1usize);
            if comptime![word % 2 == 0] {
                upper += term;
            } else {
                lower += term;
            }
        }
    }
    by_line(ptx::sum_over(upper, 4u32), ptx::sum_over(lower, 4u32))
}

//! Attention's forward kernel, with a running softmax.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;

use super::tiles::{
    Line, Shape, add_weighted, await_page, by_line, dot_products, field, line_of, load_lines,
    page_row, start_pages, store_line, visible,
};
use crate::reduce::LOWEST;
use crate::tensor_core::fragments::{TILE, lane, warp, zero_sums};
use crate::tensor_core::ptx::{self, Chunk, Sums};

/// The largest score before any is seen. Masked scores are lower still, and so get no weight.
const NO_SCORE: f32 = -1.0e30;

/// A cube takes a block of queries and a key head at a time. Each result is bf16, or if it is
/// `partial`, f32. `log_sums` has `targets` for each head.
#[cube(launch)]
pub(super) fn flash_forward(
    queries: &[u32],
    cache: &[Chunk],
    entries: &[Chunk],
    out: &mut [u32],
    log_sums: &mut [f32],
    targets: usize,
    scale: f32,
    #[comptime] shape: Shape,
    #[comptime] partial: bool,
) {
    let shared = ptx::reserve_shared(comptime![shape.stages * shape.stage_bytes()]);
    let header = entries[0];
    let (keys, heads) = (comptime![shape.keys], comptime![shape.queries()]);
    for work in range_stepped(CUBE_POS, field(header, 1usize) * keys, CUBE_COUNT) {
        let (block, key_head) = (entries[field(header, 0usize) + work / keys], work % keys);
        let (first_page, pages) = (field(block, 2usize), field(block, 3usize));
        start_pages(shared, cache, entries, block, key_head, shape);
        // One sequence fills only one warp. Cubes differ in which, so that all tensor cores are used.
        let first_line = (warp() + work) % comptime![shape.warps] * TILE;
        let has_work = first_line < field(block, 1usize) * comptime![shape.group];
        let upper = line_of(entries, block, key_head, first_line + lane() / 4, shape);
        let lower = line_of(entries, block, key_head, first_line + lane() / 4 + 8, shape);
        let lines = load_lines(
            queries,
            upper.row * heads + upper.head,
            lower.row * heads + lower.head,
            shape,
        );

        let mut sums = zero_sums(comptime![2 * shape.squares()]);
        let (mut tops, mut masses) = (Sums::new(NO_SCORE), Sums::new(0.0f32));
        for page in 0..pages {
            let stage = await_page(shared, cache, entries, block, key_head, page, shape);
            if has_work {
                let entry = entries[first_page + page];
                let seen = (visible(entry, upper.position), visible(entry, lower.position));
                let mut scores =
                    masked_scores(&lines, stage, seen.0, seen.1, scale * LOG2_E, shape);
                let higher = max(tops, largest_by_line(&scores));
                let fade = exp2_by_line(tops - higher);
                tops = higher;
                masses *= fade;
                #[unroll]
                for eighth in 0..comptime![2 * shape.squares()] {
                    sums[eighth] *= fade;
                }
                #[unroll]
                for eighth in 0..4usize {
                    let mut weights = scores[eighth] - higher;
                    #[unroll]
                    for value in 0..4usize {
                        weights.insert(value, ptx::exp2(weights.extract(value)));
                    }
                    scores[eighth] = weights;
                    masses += weights;
                }
                let values = stage + comptime![shape.page_bytes()];
                add_weighted(&mut sums, scores[0], scores[1], values, shape);
                let values = values + comptime![shape.tile_bytes()];
                add_weighted(&mut sums, scores[2], scores[3], values, shape);
            }
        }
        write(out, log_sums, &upper, &sums, tops, masses, targets, 0usize, shape, partial);
        write(out, log_sums, &lower, &sums, tops, masses, targets, 1usize, shape, partial);
        sync_cube();
    }
}

/// Each line's scores for a page's keys, in base 2.
#[cube]
fn masked_scores(
    lines: &Array<Chunk>,
    keys: usize,
    upper_seen: usize,
    lower_seen: usize,
    scale: f32,
    #[comptime] shape: Shape,
) -> Array<Sums> {
    let mut scores = Array::<Sums>::new(4usize);
    #[unroll]
    for tile in 0..2usize {
        let products = dot_products(lines, keys + comptime![tile * shape.tile_bytes()], shape);
        #[unroll]
        for within in 0..2usize {
            let (eighth, mut masked) = (comptime![2 * tile + within], Sums::empty());
            #[unroll]
            for value in 0..4usize {
                let seen = if comptime![value < 2] { upper_seen } else { lower_seen };
                let score = products[within].extract(value) * scale;
                masked.insert(value, select(page_row(eighth, value) < seen, score, LOWEST));
            }
            scores[eighth] = masked;
        }
    }
    scores
}

#[cube]
fn largest_by_line(scores: &Array<Sums>) -> Sums {
    let own = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
    by_line(
        ptx::max_over(max(own.extract(0usize), own.extract(1usize)), 4u32),
        ptx::max_over(max(own.extract(2usize), own.extract(3usize)), 4u32),
    )
}

#[cube]
fn exp2_by_line(powers: Sums) -> Sums {
    by_line(ptx::exp2(powers.extract(0usize)), ptx::exp2(powers.extract(2usize)))
}

#[cube]
#[expect(clippy::too_many_arguments, reason = "the end of the kernel above, for either line")]
fn write(
    out: &mut [u32],
    log_sums: &mut [f32],
    line: &Line,
    sums: &Array<Sums>,
    tops: Sums,
    masses: Sums,
    targets: usize,
    #[comptime] half: usize,
    #[comptime] shape: Shape,
    #[comptime] partial: bool,
) {
    let (first, second) = (comptime![2 * half], comptime![2 * half + 1]);
    let mass = ptx::sum_over(masses.extract(first) + masses.extract(second), 4u32);
    // It is at least 1, unless the line saw nothing of this part. A NaN stays.
    let mass = select(mass == 0.0f32, 1.0f32, mass);
    if line.is_real {
        let (head, inverse) = (line.target * comptime![shape.queries()] + line.head, 1.0f32 / mass);
        if partial {
            let start = head * comptime![shape.size] + lane() % 4 * 2;
            #[unroll]
            for eighth in 0..comptime![2 * shape.squares()] {
                let (at, values) = (start + comptime![8 * eighth], sums[eighth]);
                out[at] = u32::reinterpret(values.extract(first) * inverse);
                out[at + 1] = u32::reinterpret(values.extract(second) * inverse);
            }
        } else {
            store_line(out, head, sums, inverse, half, shape);
        }
        if lane().is_multiple_of(4usize) {
            log_sums[line.head * targets + line.target] = tops.extract(first) + mass.ln() * LOG2_E;
        }
    }
}

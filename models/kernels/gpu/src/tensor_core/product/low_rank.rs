//! LoRA's terms of a product. They are few, so they come straight from device memory, while the first
//! steps are on their way.

use cubecl::prelude::*;

use super::kernel::{Grid, Operand, TilePosition};
use super::tiling::{Right, TILES_AT_ONCE, Tiling};
use crate::tensor_core::fragments::{TILE, chunk_of, lane};
use crate::tensor_core::ptx::{self, Chunk, Sums};

/// See [`super::LowRank`].
#[derive(CubeType, CubeLaunch)]
pub(super) struct LowRank {
    low: Operand,
    factor: Operand,
    second_part: usize,
    third_part: usize,
}

/// Each thread of a quad loads a whole chunk of both operands. That reorders the terms, alike in both.
/// Rows and columns past the end repeat the last, and their sums are never written.
#[cube]
pub(super) fn add_low_rank(
    sums: &mut Array<Sums>,
    update: &LowRank,
    grid: &Grid,
    place: &TilePosition,
    #[comptime] tiling: Tiling,
) {
    let (low, factor, g) = (&update.low, &update.factor, lane() / 4);
    for start in range_stepped(0, factor.chunks, 4usize) {
        let chunk = min(start + lane() % 4, factor.chunks - 1);
        let mask = Chunk::new(select(start + lane() % 4 < factor.chunks, u32::MAX, 0u32));
        #[unroll]
        for which in 0..2usize {
            let first = grid.column(place.pair, which);
            let part = usize::cast_from(first >= update.second_part)
                + usize::cast_from(first >= update.third_part);
            let mut weights = Array::<Chunk>::new(2usize);
            #[unroll]
            for half in 0..2usize {
                let column = if comptime![tiling.right == Right::Nf4Transposed] {
                    // See `step::transposed_nf4_fragments` for this order.
                    grid.column(place.pair, g % 2) + g / 2 * 2 + comptime![8 * which + half]
                } else {
                    first + g + comptime![8 * half]
                };
                let at = factor.start + min(column, factor.rows - 1) * factor.stride + chunk;
                weights[half] = factor.values[at] & mask;
            }
            let start = low.start + part * factor.chunks + chunk;
            // See `step::multiply` for these batches.
            #[unroll]
            for batch in 0..comptime![tiling.row_tiles.div_ceil(TILES_AT_ONCE)] {
                let first = comptime![batch * TILES_AT_ONCE];
                if grid.rows - place.row > comptime![first * TILE] {
                    // Counted from `start`, the indices take no registers between the turns of the loop.
                    let last = start + (low.rows - 1) * low.stride;
                    let at = start + (place.row + g + comptime![first * TILE]) * low.stride;
                    #[unroll]
                    for tile in 0..comptime![tiling.row_tiles.min(TILES_AT_ONCE)] {
                        let upper = min(at + comptime![tile * TILE] * low.stride, last);
                        let lower = min(upper + 8 * low.stride, last);
                        let index = comptime![4 * (first + tile) + 2 * which];
                        add_tile(sums, low.values[upper], low.values[lower], &weights, index);
                    }
                }
            }
        }
    }
}

/// Adds 32 terms to the sums at `index` and the next.
#[cube]
fn add_tile(
    sums: &mut Array<Sums>,
    upper: Chunk,
    lower: Chunk,
    weights: &Array<Chunk>,
    #[comptime] index: usize,
) {
    #[unroll]
    for square in 0..2usize {
        let (one, other) = (comptime![2 * square], comptime![2 * square + 1]);
        let rows = chunk_of(
            upper.extract(one),
            lower.extract(one),
            upper.extract(other),
            lower.extract(other),
        );
        #[unroll]
        for half in 0..2usize {
            let (at, own) = (comptime![index + half], weights[half]);
            sums[at] = ptx::mma(rows, own.extract(one), own.extract(other), sums[at]);
        }
    }
}

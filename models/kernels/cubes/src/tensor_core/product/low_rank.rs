//! LoRA's terms of a product. They are few, so they come straight from device memory, while the first
//! steps are on their way.

use cubecl::prelude::*;

use super::kernel::{Grid, Operand, Place};
use super::tiling::{Right, Tiling};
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
#[cube]
pub(super) fn add_low_rank(
    sums: &mut Array<Sums>,
    update: &LowRank,
    grid: &Grid,
    place: &Place,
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
                let column = if comptime![matches!(tiling.right, Right::Nf4Transposed(_))] {
                    // See `step::transposed_nf4_fragments` for this order.
                    grid.column(place.pair, g % 2) + g / 2 * 2 + comptime![8 * which + half]
                } else {
                    first + g + comptime![8 * half]
                };
                weights[half] = chunk_at(factor, column, chunk) & mask;
            }
            #[unroll]
            for tile in 0..comptime![tiling.row_tiles] {
                let row = place.row + g + comptime![tile * TILE];
                let upper = chunk_at(low, row, part * factor.chunks + chunk);
                let lower = chunk_at(low, row + 8, part * factor.chunks + chunk);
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
                        let (at, own) = (comptime![4 * tile + 2 * which + half], weights[half]);
                        sums[at] = ptx::mma(rows, own.extract(one), own.extract(other), sums[at]);
                    }
                }
            }
        }
    }
}

/// Rows past the end repeat the last. Their sums are never written.
#[cube]
fn chunk_at(matrix: &Operand, row: usize, chunk: usize) -> Chunk {
    matrix.values[matrix.start + min(row, matrix.rows - 1) * matrix.stride + chunk]
}

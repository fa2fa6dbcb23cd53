//! The product's kernel: its pipeline, and the way from the sums to the epilogue.

use cubecl::prelude::*;

use super::epilogue::Epilogue;
use super::low_rank::{LowRank, add_low_rank};
use super::step::{fetch, fetch_tables, multiply};
use super::tiling::{Right, SUMS_PITCH, Tiling};
use crate::tensor_core::fragments::{TILE, lane, warp, zero_sums};
use crate::tensor_core::ptx::{self, Chunk, Sums, WARP};

/// The parts of a sum that are asked for before any is waited for.
const PARTS_AT_ONCE: usize = 8;

/// A matrix within a buffer, counted in chunks.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Operand {
    pub values: Box<[Chunk]>,
    pub start: usize,
    pub stride: usize,
    pub rows: usize,
    pub chunks: usize,
}

/// Which part of the product each cube makes. The second axis of cubes splits the steps.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
    steps: usize,
    steps_each: usize,
    row_blocks: usize,
    row_block_stride: usize,
    column_blocks: usize,
    column_block_stride: usize,
    /// From one pair of column tiles to the next, and from its first tile to its second.
    pair_stride: usize,
    pair_gap: usize,
}

/// Where a cube and one of its warps stand in the result.
#[derive(CubeType)]
pub(super) struct TilePosition {
    pub cube_row: usize,
    pub cube_pair: usize,
    pub row: usize,
    pub pair: usize,
}

#[cube]
impl Grid {
    /// The first column of a tile of a pair. It is past the end if there is no such tile.
    pub fn column(&self, pair: usize, which: usize) -> usize {
        let column = (pair * self.pair_stride + which * self.pair_gap) * TILE;
        select(self.has(pair), column, self.columns.div_ceil(TILE) * TILE)
    }

    fn has(&self, pair: usize) -> bool {
        2 * pair * TILE < self.columns
    }
}

#[cube(launch)]
pub(super) fn product<E: Epilogue + LaunchArg>(
    left: &Operand,
    right: &Operand,
    low_rank: &LowRank,
    epilogue: &mut E,
    grid: &Grid,
    parts: &mut [Sums],
    counters: &[u32],
    #[comptime] tiling: Tiling,
) {
    let (tile, split, splits) = (CUBE_POS_X as usize, CUBE_POS_Y as usize, CUBE_COUNT_Y as usize);
    let across = comptime![tiling.warps_across];
    let cube_row = tile / grid.row_block_stride % grid.row_blocks * comptime![tiling.rows()];
    let cube_pair = tile / grid.column_block_stride % grid.column_blocks * across;
    let row = cube_row + warp() / across * comptime![tiling.row_tiles * TILE];
    let place = TilePosition { cube_row, cube_pair, row, pair: cube_pair + warp() % across };
    let has_work = row < grid.rows && grid.has(place.pair);

    let shared = ptx::reserve_shared(comptime![tiling.shared_bytes()]);
    let (stages, stage_bytes) = (comptime![tiling.stages], comptime![tiling.stage_bytes()]);
    let tables = shared + comptime![tiling.tables_at()];
    fetch_tables(tables, right, tiling);
    let first = split * grid.steps_each;
    let steps = min(grid.steps_each, grid.steps - first);
    for step in 0..comptime![stages - 1] {
        if step < steps {
            fetch(shared + step * stage_bytes, first + step, left, right, grid, &place, tiling);
        }
        ptx::commit_copies();
    }
    let mut sums = zero_sums(comptime![4 * tiling.row_tiles]);
    if comptime![tiling.right != Right::Narrow] {
        // The last part has the fewest steps.
        if has_work && split + 1 == splits {
            add_low_rank(&mut sums, low_rank, grid, &place, tiling);
        }
    }
    for step in 0..steps {
        ptx::await_copies(comptime![stages - 2]);
        // Every thread's copies of this step have landed, and the last step's stage is free.
        sync_cube();
        let ahead = step + comptime![stages - 1];
        if ahead < steps {
            let stage = shared + ahead % stages * stage_bytes;
            fetch(stage, first + ahead, left, right, grid, &place, tiling);
        }
        ptx::commit_copies();
        if has_work {
            multiply(
                &mut sums,
                shared + step % stages * stage_bytes,
                tables,
                grid.rows - row,
                tiling,
            );
        }
    }
    sync_cube();

    if has_work {
        hand_over::<E>(&sums, shared, epilogue, parts, grid, &place, tiling);
    }
    if splits > 1 {
        // The barriers extend one thread's fences to all of its cube's writes and reads.
        sync_cube();
        if UNIT_POS_X == 0 {
            ptx::fence();
            let is_last = ptx::arrive(counters, tile, splits);
            ptx::fence();
            ptx::store_floats(shared, f32::cast_from(is_last), 0.0f32);
        }
        sync_cube();
        if has_work && ptx::load_floats(shared).extract(0usize) != 0.0f32 {
            add_parts::<E>(epilogue, &*parts, grid, &place, tiling);
        }
    }
}

/// Passes a warp's sums through shared memory, eight rows at a time, so that each thread gets columns
/// in sequence and the epilogue need not be unrolled.
#[cube]
fn hand_over<E: Epilogue>(
    sums: &Array<Sums>,
    shared: usize,
    epilogue: &mut E,
    parts: &mut [Sums],
    grid: &Grid,
    place: &TilePosition,
    #[comptime] tiling: Tiling,
) {
    let tiles = comptime![tiling.tiles_a_round()];
    let own = shared + warp() * comptime![tiles * TILE * SUMS_PITCH];
    #[unroll]
    for round in 0..comptime![tiling.row_tiles / tiles] {
        #[unroll]
        for tile in 0..tiles {
            let to = own + lane() / 4 * SUMS_PITCH + lane() % 4 * 8;
            let index = comptime![round * tiles + tile];
            stash(sums, to + comptime![tile * TILE * SUMS_PITCH], index, tiling);
        }
        sync_plane();
        for pass in 0..comptime![2 * tiles] {
            let from = own + (8 * pass + row_in_pass()) * SUMS_PITCH + lane() % 4 * 16;
            let (first, second) = (ptx::load_floats(from), ptx::load_floats(from + 4 * TILE));
            let pass = comptime![2 * tiles * round] + pass;
            if CUBE_COUNT_Y == 1 {
                finish::<E>(epilogue, first, second, pass, grid, place);
            } else if place.row + 8 * pass < grid.rows {
                let at = part_index(CUBE_POS_Y as usize, pass, tiling);
                ptx::publish(parts, at, first);
                ptx::publish(parts, at + WARP, second);
            }
        }
        sync_plane();
    }
}

/// Writes this thread's sums of one tile of rows.
#[cube]
fn stash(sums: &Array<Sums>, to: usize, #[comptime] tile: usize, #[comptime] tiling: Tiling) {
    #[unroll]
    for eighth in 0..4usize {
        #[unroll]
        for half in 0..2usize {
            let at = to + comptime![8 * half * SUMS_PITCH + 32 * eighth];
            if comptime![tiling.right == Right::Nf4Transposed] {
                // See `step::transposed_nf4_fragments` for this order.
                let index = comptime![4 * tile + 2 * (eighth % 2)];
                let value = comptime![2 * half + eighth / 2];
                ptx::store_floats(at, sums[index].extract(value), sums[index + 1].extract(value));
            } else {
                let own = sums[comptime![4 * tile + eighth]];
                let value = comptime![2 * half];
                ptx::store_floats(at, own.extract(value), own.extract(comptime![value + 1]));
            }
        }
    }
}

#[cube]
fn add_parts<E: Epilogue>(
    epilogue: &mut E,
    parts: &[Sums],
    grid: &Grid,
    place: &TilePosition,
    #[comptime] tiling: Tiling,
) {
    let splits = CUBE_COUNT_Y as usize;
    let rows = min(grid.rows - place.row, comptime![tiling.row_tiles * TILE]);
    for pass in 0..rows.div_ceil(8usize) {
        let mut totals = zero_sums(2usize);
        for start in range_stepped(0, splits, PARTS_AT_ONCE) {
            let mut loaded = Array::<Sums>::new(2 * PARTS_AT_ONCE);
            #[unroll]
            for at in 0..2 * PARTS_AT_ONCE {
                let index = part_index(min(start + comptime![at / 2], splits - 1), pass, tiling);
                loaded[at] = ptx::fetch_published(parts, index + comptime![at % 2 * WARP]);
            }
            #[unroll]
            for at in 0..2 * PARTS_AT_ONCE {
                if start + comptime![at / 2] < splits {
                    totals[comptime![at % 2]] += loaded[at];
                }
            }
        }
        finish::<E>(epilogue, totals[0], totals[1], pass, grid, place);
    }
}

#[cube]
fn finish<E: Epilogue>(
    epilogue: &mut E,
    first: Sums,
    second: Sums,
    pass: usize,
    grid: &Grid,
    place: &TilePosition,
) {
    let (row, within) = (place.row + 8 * pass + row_in_pass(), lane() % 4 * 4);
    let columns =
        (grid.column(place.pair, 0usize) + within, grid.column(place.pair, 1usize) + within);
    E::finish(epilogue, row, columns.0, first, columns.1, second, grid.rows, grid.columns);
}

/// Neighbouring quads take rows two apart, which start in different banks.
#[cube]
fn row_in_pass() -> usize {
    let quad = lane() / 4;
    (quad & 4) + quad % 2 * 2 + quad / 2 % 2
}

#[cube]
fn part_index(split: usize, pass: usize, #[comptime] tiling: Tiling) -> usize {
    let cube = split * CUBE_COUNT_X as usize + CUBE_POS_X as usize;
    let first_pass = (cube * comptime![tiling.warps()] + warp()) * comptime![2 * tiling.row_tiles];
    (first_pass + pass) * 2 * WARP + lane()
}

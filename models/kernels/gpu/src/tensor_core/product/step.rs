//! One step of a product: fetching 64 terms of both operands, and multiplying them.
//!
//! A warp first makes the fragments of its 32 columns, and then takes each tile of rows past them.

use cubecl::prelude::*;

use super::kernel::{Grid, Operand, TilePosition};
use super::tiling::{Right, STEP, TILES_AT_ONCE, Tiling, WARP_COLUMNS};
use crate::tensor_core::fragments::{
    CHUNK, CHUNK_BYTES, TILE, Window, chunk_of, copy_tile, lane, left_fragment, pitch,
    right_fragments, warp, zero_sums,
};
use crate::tensor_core::nf4::{self, Levels, SCALES_AT, TABLE_CHUNKS, TILE_BYTES};
use crate::tensor_core::ptx::{self, Chunk, Sums, WARP};

/// The squares along a step.
const DEPTH: usize = STEP / TILE;

/// Starts to copy NF4's tables, if the right operand has any.
#[cube]
pub(super) fn fetch_tables(to: usize, right: &Operand, #[comptime] tiling: Tiling) {
    let chunk = UNIT_POS_X as usize;
    if comptime![tiling.right.is_nf4()] {
        if chunk < TABLE_CHUNKS {
            ptx::copy_async::<Chunk>(to + chunk * CHUNK_BYTES, &right.values, chunk, true);
        }
    }
}

/// Starts the copies of a step into `stage`.
#[cube]
pub(super) fn fetch(
    stage: usize,
    step: usize,
    left: &Operand,
    right: &Operand,
    grid: &Grid,
    place: &TilePosition,
    #[comptime] tiling: Tiling,
) {
    let (thread, threads, term) = (UNIT_POS_X as usize, comptime![tiling.threads()], step * STEP);
    let window = if comptime![tiling.left_transposed] {
        window_at(left, term, place.cube_row)
    } else {
        window_at(left, place.cube_row, term)
    };
    copy_tile(stage, &left.values, &window, thread, threads, comptime![tiling.left_tile()]);

    let to = stage + comptime![tiling.left_bytes()];
    if comptime![tiling.right.is_nf4()] {
        fetch_nf4(to, step, right, grid, place, tiling);
    } else if comptime![tiling.right.is_transposed()] {
        let window = window_at(right, term, place.cube_pair * WARP_COLUMNS);
        copy_tile(to, &right.values, &window, thread, threads, comptime![[STEP, tiling.columns()]]);
    } else {
        let turns = comptime![2 / tiling.warps_down];
        #[unroll]
        for turn in 0..turns {
            let tile = warp() * turns + turn;
            let window = window_at(right, grid.column(place.cube_pair + tile / 2, tile % 2), term);
            let target = to + tile * comptime![TILE * pitch(STEP)];
            copy_tile(target, &right.values, &window, lane(), WARP, comptime![[TILE, STEP]]);
        }
    }
}

/// Adds the terms in `stage` to this warp's sums, which are four for each tile of rows. So many `rows`
/// are left of the result.
#[cube]
pub(super) fn multiply(
    sums: &mut Array<Sums>,
    stage: usize,
    tables: usize,
    rows: usize,
    #[comptime] tiling: Tiling,
) {
    let (across, right) = (comptime![tiling.warps_across], stage + comptime![tiling.left_bytes()]);
    let pair = warp() % across;
    // For each square along the step, those of the first tile of columns and of the second.
    let mut weights = Array::<Chunk>::new(2 * DEPTH);
    let mut scales = Array::<Sums>::new(2usize);
    #[comptime]
    match tiling.right {
        Right::Nf4 => nf4_fragments(
            &mut weights,
            &mut scales,
            right + 2 * pair * TILE_BYTES,
            &nf4::load_levels(tables),
        ),
        Right::Nf4Transposed => {
            transposed_nf4_fragments(&mut weights, right, pair, &nf4::load_levels(tables))
        }
        _ => dense_fragments(&mut weights, right, pair, tiling),
    }

    // The branch also keeps the assembler from starting on all tiles at once, for which it would spill.
    #[unroll]
    for batch in 0..comptime![tiling.row_tiles.div_ceil(TILES_AT_ONCE)] {
        let first = comptime![batch * TILES_AT_ONCE];
        if rows > comptime![first * TILE] {
            #[unroll]
            for tile in first..comptime![tiling.row_tiles.min(first + TILES_AT_ONCE)] {
                multiply_tile(sums, &weights, &scales, stage, tile, tiling);
            }
        }
    }
}

#[cube]
fn multiply_tile(
    sums: &mut Array<Sums>,
    weights: &Array<Chunk>,
    scales: &Array<Sums>,
    stage: usize,
    #[comptime] tile: usize,
    #[comptime] tiling: Tiling,
) {
    let first_row = warp() / comptime![tiling.warps_across] * comptime![tiling.row_tiles * TILE];
    let is_scaled = comptime![tiling.right == Right::Nf4];
    let (columns, transposed) =
        (comptime![tiling.left_tile()[1]], comptime![tiling.left_transposed]);
    let row_bytes = comptime![if transposed { 2 } else { pitch(columns) }];
    let term_bytes = comptime![if transposed { pitch(columns) } else { 2 }];
    let mut terms = zero_sums(4usize);
    if comptime![!is_scaled] {
        #[unroll]
        for eighth in 0..4usize {
            terms[eighth] = sums[comptime![4 * tile + eighth]];
        }
    }
    #[unroll]
    for square in 0..DEPTH {
        let offset = comptime![TILE * (tile * row_bytes + square * term_bytes)];
        let rows = left_fragment(stage + first_row * row_bytes + offset, columns, transposed);
        #[unroll]
        for eighth in 0..4usize {
            let both = weights[comptime![2 * square + eighth / 2]];
            let first = both.extract(comptime![eighth % 2 * 2]);
            let second = both.extract(comptime![eighth % 2 * 2 + 1]);
            terms[eighth] = ptx::mma(rows, first, second, terms[eighth]);
        }
    }
    #[unroll]
    for eighth in 0..4usize {
        let at = comptime![4 * tile + eighth];
        if is_scaled {
            // A step is one block, so its scale is applied to the sums, and rounds no weight.
            let mut sum = sums[at];
            #[unroll]
            for value in 0..4usize {
                let column = comptime![eighth % 2 * 2 + value % 2];
                let scale = scales[comptime![eighth / 2]].extract(column);
                sum.insert(value, fma(terms[eighth].extract(value), scale, sum.extract(value)));
            }
            sums[at] = sum;
        } else {
            sums[at] = terms[eighth];
        }
    }
}

#[cube]
fn window_at(matrix: &Operand, row: usize, column: usize) -> Window {
    Window {
        start: matrix.start + row * matrix.stride + column / CHUNK,
        stride: matrix.stride,
        rows: max(matrix.rows, row) - row,
        chunks: matrix.chunks - column / CHUNK,
    }
}

/// Each warp fetches two tiles. Transposed, a stage holds the step's four tiles of each block in turn.
#[cube]
fn fetch_nf4(
    to: usize,
    step: usize,
    matrix: &Operand,
    grid: &Grid,
    place: &TilePosition,
    #[comptime] tiling: Tiling,
) {
    let blocks = matrix.chunks / (nf4::BLOCK / CHUNK);
    #[unroll]
    for which in 0..2usize {
        let slot = 2 * warp() + which;
        let (output, block) = if comptime![tiling.right.is_transposed()] {
            (step * STEP + slot % DEPTH * TILE, place.cube_pair / 2 + slot / DEPTH)
        } else {
            (grid.column(place.pair, which), step)
        };
        let tile = TABLE_CHUNKS + (output / TILE * blocks + block) * (TILE_BYTES / CHUNK_BYTES);
        let (target, at) = (to + slot * TILE_BYTES + lane() * CHUNK_BYTES, tile + lane());
        let present = output < matrix.rows && block < blocks;
        ptx::copy_async::<Chunk>(target, &matrix.values, at, present);
        if lane() < (TILE_BYTES - SCALES_AT) / CHUNK_BYTES {
            ptx::copy_async::<Chunk>(target + SCALES_AT, &matrix.values, at + WARP, present);
        }
    }
}

#[cube]
fn dense_fragments(
    weights: &mut Array<Chunk>,
    tile: usize,
    pair: usize,
    #[comptime] tiling: Tiling,
) {
    let transposed = comptime![tiling.right.is_transposed()];
    let columns = comptime![if transposed { tiling.columns() } else { STEP }];
    let column_bytes = comptime![if transposed { 2 } else { pitch(columns) }];
    let term_bytes = comptime![if transposed { pitch(columns) } else { 2 }];
    #[unroll]
    for at in 0..2 * DEPTH {
        let offset = comptime![TILE * (at % 2 * column_bytes + at / 2 * term_bytes)];
        let corner = tile + pair * comptime![WARP_COLUMNS * column_bytes] + offset;
        weights[at] = right_fragments(corner, columns, transposed);
    }
}

/// The levels, without their scales.
#[cube]
fn nf4_fragments(
    weights: &mut Array<Chunk>,
    scales: &mut Array<Sums>,
    tiles: usize,
    levels: &Levels,
) {
    #[unroll]
    for which in 0..2usize {
        let tile = tiles + comptime![which * TILE_BYTES];
        let codes = ptx::load_chunk(tile + nf4::slot(lane()) * CHUNK_BYTES);
        scales[which] = ptx::load_floats(tile + SCALES_AT + lane() % 4 * CHUNK_BYTES);
        #[unroll]
        for half in 0..2usize {
            let upper = nf4::decode(codes.extract(half), levels);
            let lower = nf4::decode(codes.extract(comptime![2 + half]), levels);
            #[unroll]
            for square in 0..2usize {
                let (first, second) = (comptime![2 * square], comptime![2 * square + 1]);
                weights[comptime![2 * (2 * half + square) + which]] = chunk_of(
                    upper.extract(first),
                    upper.extract(second),
                    lower.extract(first),
                    lower.extract(second),
                );
            }
        }
    }
}

/// Here the scale changes from term to term, so the weights take it, and are rounded.
///
/// A thread needs four outputs' codes for the same inputs, and takes the inputs that lie together in
/// a chunk. So column `g` of eighth `2 * u + e` is the warp's `16 * (g % 2) + 8 * u + 2 * (g / 2) + e`.
#[cube]
fn transposed_nf4_fragments(
    weights: &mut Array<Chunk>,
    tiles: usize,
    pair: usize,
    levels: &Levels,
) {
    let (g, t) = (lane() / 4, lane() % 4);
    let half_words = select(g.is_multiple_of(2usize), 0x5410u32, 0x7632u32);
    #[unroll]
    for square in 0..DEPTH {
        let tile = tiles + (pair / 2 * DEPTH + square) * TILE_BYTES;
        let even = ptx::load_chunk(tile + nf4::slot(8 * t + g / 2) * CHUNK_BYTES);
        let odd = ptx::load_chunk(tile + nf4::slot(8 * t + 4 + g / 2) * CHUNK_BYTES);
        let scales = ptx::load_floats(tile + SCALES_AT + t * CHUNK_BYTES);
        let mut packed = Array::<u32>::new(8usize);
        #[unroll]
        for half in 0..2usize {
            let (first, second) = (comptime![2 * half], comptime![2 * half + 1]);
            let of_even =
                select(pair.is_multiple_of(2usize), even.extract(first), even.extract(second));
            let of_odd =
                select(pair.is_multiple_of(2usize), odd.extract(first), odd.extract(second));
            let values = nf4::decode(ptx::permute(of_even, of_odd, half_words), levels);
            #[unroll]
            for eighth in 0..4usize {
                let (u, e) = (comptime![eighth / 2], comptime![eighth % 2]);
                packed[comptime![2 * eighth + half]] = ptx::pack(
                    ptx::unpack(values.extract(u), e) * scales.extract(first),
                    ptx::unpack(values.extract(comptime![2 + u]), e) * scales.extract(second),
                );
            }
        }
        weights[comptime![2 * square]] = chunk_of(packed[0], packed[1], packed[2], packed[3]);
        weights[comptime![2 * square + 1]] = chunk_of(packed[4], packed[5], packed[6], packed[7]);
    }
}

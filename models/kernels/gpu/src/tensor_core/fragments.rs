//! From device memory to tiles in shared memory, and from there to the tensor cores' registers.
//!
//! In a tile of sums, thread `4 * g + t` of a warp holds columns `2 * t` and `2 * t + 1` of row `g`,
//! and then of row `g + 8`. The four threads of a row are a quad.

use cubecl::prelude::*;

use super::ptx::{Chunk, Sums, WARP, copy_async, load_matrices};

/// The bf16 values in a [`Chunk`].
pub(super) const CHUNK: usize = 8;
pub(super) const CHUNK_BYTES: usize = 16;
/// The side of the square that fills a fragment.
pub(super) const TILE: usize = 16;

/// The part of a row-major matrix from some corner on, counted in chunks.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Window {
    pub start: usize,
    pub stride: usize,
    /// What lies past these rows and chunks reads as zeros.
    pub rows: usize,
    pub chunks: usize,
}

/// The bytes from one row of a tile to the next. With one spare chunk, any eight rows in sequence
/// start in different banks.
pub(super) const fn pitch(columns: usize) -> usize {
    2 * columns + CHUNK_BYTES
}

#[cube]
pub(super) fn lane() -> usize {
    UNIT_POS_X as usize % WARP
}

#[cube]
pub(super) fn warp() -> usize {
    UNIT_POS_X as usize / WARP
}

/// Starts to copy a tile of this `shape`. It is shared among `threads`, of which this is `thread`.
#[cube]
pub(super) fn copy_tile(
    to: usize,
    from: &[Chunk],
    window: &Window,
    thread: usize,
    #[comptime] threads: usize,
    #[comptime] shape: [usize; 2],
) {
    let chunks = comptime![shape[1] / CHUNK];
    let (rows_a_turn, chunk) = (comptime![threads / chunks], thread % chunks);
    let first_row = thread / chunks;
    // In this form a thread's turns differ by constants, and take no registers of their own.
    let target = to + first_row * comptime![pitch(shape[1])] + chunk * CHUNK_BYTES;
    let rows = select(chunk < window.chunks, max(window.rows, first_row) - first_row, 0usize);
    let mut at = window.start + first_row * window.stride + chunk;
    #[unroll]
    for turn in 0..comptime![shape[0].div_ceil(rows_a_turn)] {
        let below = comptime![turn * rows_a_turn];
        let target = target + comptime![below * pitch(shape[1])];
        let is_whole = comptime![threads.is_multiple_of(chunks) && below + rows_a_turn <= shape[0]];
        if is_whole.runtime() || first_row < comptime![rows_a_turn.min(shape[0] - below)] {
            copy_async::<Chunk>(target, from, at, below < rows);
        }
        at += rows_a_turn * window.stride;
    }
}

/// A left operand, from the square at `corner` of a tile that has `columns`. The tile's rows are the
/// product's, or if it is `transposed`, the terms of its sums.
#[cube]
pub(super) fn left_fragment(
    corner: usize,
    #[comptime] columns: usize,
    #[comptime] transposed: bool,
) -> Chunk {
    load_square(corner, columns, comptime![!transposed], transposed)
}

/// The right operands of two products side by side. The tile's rows are the product's columns, or if
/// it is `transposed`, the terms of its sums.
#[cube]
pub(super) fn right_fragments(
    corner: usize,
    #[comptime] columns: usize,
    #[comptime] transposed: bool,
) -> Chunk {
    load_square(corner, columns, transposed, transposed)
}

#[cube]
pub(super) fn chunk_of(first: u32, second: u32, third: u32, fourth: u32) -> Chunk {
    let mut chunk = Chunk::empty();
    chunk.insert(0usize, first);
    chunk.insert(1usize, second);
    chunk.insert(2usize, third);
    chunk.insert(3usize, fourth);
    chunk
}

#[cube]
pub(super) fn zero_sums(#[comptime] count: usize) -> Array<Sums> {
    let mut sums = Array::<Sums>::new(count);
    #[unroll]
    for at in 0..count {
        sums[at] = Sums::new(0.0f32);
    }
    sums
}

/// The square's quarters go to the four registers `downwards` first, or else across first.
#[cube]
fn load_square(
    corner: usize,
    #[comptime] columns: usize,
    #[comptime] downwards: bool,
    #[comptime] transposed: bool,
) -> Chunk {
    let (row, chunk) = if downwards {
        (lane() % TILE, lane() / TILE)
    } else {
        (lane() / TILE * 8 + lane() % 8, lane() / 8 % 2)
    };
    load_matrices(corner + (row * comptime![pitch(columns)] + chunk * CHUNK_BYTES), transposed)
}

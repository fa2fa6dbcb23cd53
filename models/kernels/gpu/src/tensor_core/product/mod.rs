//! The matrix product, for any number of rows: one pipelined kernel, made for several tilings.
//!
//! The sampler and the learner both run it, so they decode a weight alike. LoRA is some more terms of
//! the same sums. A product with too few tiles to fill the GPU splits its sums among several cubes,
//! and the last of them to finish adds the parts in a fixed order.

mod epilogue;
mod kernel;
mod low_rank;
mod step;
mod tiling;

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

pub(super) use self::epilogue::{
    Accumulate, AccumulateLaunch, Epilogue, Score, ScoreLaunch, Store, StoreLaunch, silu,
};
use self::kernel::{GridLaunch, OperandLaunch};
use self::low_rank::LowRankLaunch;
pub(super) use self::tiling::{Right, WARP_COLUMNS};
use self::tiling::{STEP, Tiling};
use super::fragments::{CHUNK, TILE};
use super::multiprocessors;
use crate::buffer::{arg, empty};

/// A product that is split has at most this many tiles.
pub(super) const COUNTERS: usize = 1024;
/// A part with fewer steps would spend more on adding the parts than it saves.
const MIN_STEPS: usize = 4;

/// A row-major matrix of bf16 within a buffer, counted in values. It starts on a chunk.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub buffer: &'a CubeTensor,
    pub start: usize,
    pub stride: usize,
    pub shape: [usize; 2],
}

/// LoRA's part of a product: `low` times the transpose of `factor`.
#[derive(Clone, Copy)]
pub(super) struct LowRank<'a> {
    /// It has as many columns as `factor` for each part of the result.
    pub low: &'a CubeTensor,
    /// A row for each column of the result.
    pub factor: View<'a>,
    /// The columns at which the second and the third part start.
    pub bounds: [usize; 2],
}

/// `left` times `right`.
pub(super) struct Product<'a> {
    pub left: View<'a>,
    /// Whether the rows of `left` are the terms of the sums.
    pub left_transposed: bool,
    pub right: View<'a>,
    pub format: Right,
    pub low_rank: Option<LowRank<'a>>,
    /// Whether the epilogue gets each column together with the one that is half the width further on.
    pub pairs_halves: bool,
    /// [`COUNTERS`] zeros, which it leaves so.
    pub counters: &'a CubeTensor,
}

impl<'a> View<'a> {
    /// All of a dense matrix.
    pub fn of(buffer: &'a CubeTensor) -> Self {
        let shape = buffer.shape().dims();
        Self { buffer, start: 0, stride: shape[1], shape }
    }

    pub fn rows(self, first: usize, count: usize) -> Self {
        Self { start: self.start + first * self.stride, shape: [count, self.shape[1]], ..self }
    }

    pub fn columns(self, first: usize, count: usize) -> Self {
        Self { start: self.start + first, shape: [self.shape[0], count], ..self }
    }

    fn operand(self) -> OperandLaunch {
        assert!((self.start | self.stride).is_multiple_of(CHUNK), "a matrix is not aligned");
        let [rows, columns] = self.shape;
        let (start, stride) = (self.start / CHUNK, self.stride / CHUNK);
        OperandLaunch::new(arg(self.buffer), start, stride, rows, columns.div_ceil(CHUNK))
    }
}

impl<'a> Product<'a> {
    pub fn new(left: View<'a>, right: View<'a>, format: Right, counters: &'a CubeTensor) -> Self {
        let (left_transposed, low_rank, pairs_halves) = (false, None, false);
        Self { left, left_transposed, right, format, low_rank, pairs_halves, counters }
    }

    /// The rows and columns of the result.
    pub fn shape(&self) -> [usize; 2] {
        let rows = self.left.shape[usize::from(self.left_transposed)];
        [rows, self.right.shape[usize::from(self.format.is_transposed())]]
    }

    /// Queues the product, and hands its sums to `epilogue`.
    pub fn launch<E: Epilogue + LaunchArg>(&self, epilogue: E::RuntimeArg) {
        let (like, [rows, columns]) = (self.left.buffer, self.shape());
        let shared_bytes = like.client.properties().hardware.max_shared_memory_size;
        let rows_to_tile = if E::IS_FOR_DECODING { rows } else { usize::MAX };
        let tiling = Tiling::choose(rows_to_tile, self.format, self.left_transposed, shared_bytes);
        let blocks = [rows.div_ceil(tiling.rows()), columns.div_ceil(tiling.columns())];
        let tiles = blocks[0] * blocks[1];

        let steps = self.right.shape[usize::from(!self.format.is_transposed())].div_ceil(STEP);
        let room = (multiprocessors(&like.client) * tiling.resident()).min(COUNTERS);
        let splits = (room / tiles).min(steps / MIN_STEPS).clamp(1, tiling.max_splits());
        let steps_each = steps.div_ceil(splits);
        let splits = steps.div_ceil(steps_each);
        let parts = if splits > 1 { splits * tiles * tiling.rows() * tiling.columns() } else { 1 };

        // Cubes that run together then share the tiles of the operand that has more.
        let strides = if blocks[0] < blocks[1] { [1, blocks[0]] } else { [blocks[1], 1] };
        let column_tiles = columns.div_ceil(TILE);
        let pairing = if self.pairs_halves { [1, column_tiles / 2] } else { [2, 1] };
        let grid = GridLaunch::new(
            rows, columns, steps, steps_each, blocks[0], strides[0], blocks[1], strides[1],
            pairing[0], pairing[1],
        );
        kernel::product::launch::<E>(
            &like.client,
            CubeCount::Static(tiles as u32, splits as u32, 1),
            CubeDim::new_1d(tiling.threads() as u32),
            self.left.operand(),
            self.right.operand(),
            self.low_rank_argument(),
            epilogue,
            grid,
            arg(&empty(like, [parts], DType::F32)),
            arg(self.counters),
            tiling,
        );
    }

    /// With no update the rank is 0, and any buffer stands in: one kernel then serves both.
    fn low_rank_argument(&self) -> LowRankLaunch {
        let none =
            LowRank { low: self.left.buffer, factor: self.left.columns(0, 0), bounds: [0; 2] };
        let LowRank { low, factor, bounds } = self.low_rank.unwrap_or(none);
        LowRankLaunch::new(View::of(low).operand(), factor.operand(), bounds[0], bounds[1])
    }
}

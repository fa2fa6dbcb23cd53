//! How a product is divided among cubes and warps.

use crate::tensor_core::fragments::{CHUNK_BYTES, TILE, pitch};
use crate::tensor_core::nf4;
use crate::tensor_core::ptx::WARP;

/// The terms that one step of the pipeline adds to each sum.
pub(super) const STEP: usize = nf4::BLOCK;
/// Each warp makes two tiles of columns.
pub(in crate::tensor_core) const WARP_COLUMNS: usize = 2 * TILE;
/// Tiles of rows whose products may overlap.
pub(super) const TILES_AT_ONCE: usize = 2;
/// The bytes between two rows of a warp's sums, on their way to the epilogue.
pub(super) const SUMS_PITCH: usize = 4 * WARP_COLUMNS + 32;
/// The A100 and the H100 have more shared memory than this, and GeForce GPUs have 99 KiB.
const SMALL_SHARED_BYTES: usize = 128 << 10;

/// How a product's right operand is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::tensor_core) enum Right {
    /// In bf16, with a row for each column of the result.
    Dense,
    /// In bf16, with a row for each term.
    DenseTransposed,
    /// The same, for a result that is only as wide as LoRA's rank, or a few times that.
    Narrow,
    /// In tiles of NF4, with an output for each column of the result.
    Nf4,
    /// The same matrix, with an output for each term.
    Nf4Transposed,
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub left_transposed: bool,
    pub right: Right,
    /// Tiles of rows that each warp makes.
    pub row_tiles: usize,
    pub warps_down: usize,
    pub warps_across: usize,
    /// Steps that are in shared memory, or on their way there.
    pub stages: usize,
}

impl Right {
    /// Whether its rows are the terms of the sums.
    pub fn is_transposed(self) -> bool {
        !matches!(self, Self::Dense | Self::Nf4)
    }

    pub(super) fn is_nf4(self) -> bool {
        matches!(self, Self::Nf4 | Self::Nf4Transposed)
    }
}

impl Tiling {
    /// Up to 64 rows are memory-bound, so several small cubes share a multiprocessor. More rows are
    /// compute-bound, and get the largest tile that the registers hold.
    pub fn choose(rows: usize, right: Right, left_transposed: bool, shared_bytes: usize) -> Self {
        let few_tiles = rows.div_ceil(TILE).min(8).next_power_of_two();
        let is_roomy = shared_bytes > SMALL_SHARED_BYTES;
        let [row_tiles, warps_down, warps_across, stages] = match right {
            Right::Narrow if left_transposed => [2, 2, 2, 4],
            Right::Narrow => [1, 2, 2, 6],
            Right::Nf4 if few_tiles < 8 => [few_tiles, 1, 4, if is_roomy { 5 } else { 3 }],
            Right::Dense if few_tiles < 8 => [few_tiles, 1, 4, 3],
            Right::Nf4 | Right::Nf4Transposed => [8, 1, 8, 3],
            Right::Dense | Right::DenseTransposed => [4, 2, 4, if is_roomy { 3 } else { 2 }],
        };
        Self { left_transposed, right, row_tiles, warps_down, warps_across, stages }
    }

    pub fn rows(self) -> usize {
        self.warps_down * self.row_tiles * TILE
    }

    pub fn columns(self) -> usize {
        self.warps_across * WARP_COLUMNS
    }

    pub fn warps(self) -> usize {
        self.warps_down * self.warps_across
    }

    pub fn threads(self) -> usize {
        self.warps() * WARP
    }

    /// The cubes that each multiprocessor should get.
    pub fn resident(self) -> usize {
        if self.right == Right::Nf4 && self.warps() == 4 { 2 } else { 1 }
    }

    pub fn max_splits(self) -> usize {
        if self.right == Right::Narrow { 32 } else { 8 }
    }

    /// The shape of a step's tile of the left operand.
    pub fn left_tile(self) -> [usize; 2] {
        if self.left_transposed { [STEP, self.rows()] } else { [self.rows(), STEP] }
    }

    /// A stage holds that tile, and then the right operand's.
    pub fn left_bytes(self) -> usize {
        let [rows, columns] = self.left_tile();
        rows * pitch(columns)
    }

    pub fn stage_bytes(self) -> usize {
        let right_bytes = match self.right {
            Right::Dense => self.columns() * pitch(STEP),
            Right::DenseTransposed | Right::Narrow => STEP * pitch(self.columns()),
            Right::Nf4 | Right::Nf4Transposed => self.columns() / TILE * nf4::TILE_BYTES,
        };
        self.left_bytes() + right_bytes
    }

    /// NF4's tables stand after the stages.
    pub fn tables_at(self) -> usize {
        self.stages * self.stage_bytes()
    }

    /// Tiles of rows that go to the epilogue at a time, through the memory that the stages had.
    pub fn tiles_a_round(self) -> usize {
        self.row_tiles.min(4)
    }

    pub fn shared_bytes(self) -> usize {
        let sums = self.warps() * self.tiles_a_round() * TILE * SUMS_PITCH;
        sums.max(self.tables_at() + nf4::TABLE_CHUNKS * CHUNK_BYTES)
    }
}

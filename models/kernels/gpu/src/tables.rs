//! Where the keys and values of a batch's sequences stand in a cache.
//!
//! A cache is a matrix with a row, or slot, for each position: every head's key, then every value.

use std::ops::Range;

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use crate::buffer::{dense, overwrite, upload};
use crate::copy::{Copy, NO_ROW, RowView};

/// Sequences are padded to a multiple of this many positions, and decoded in tiles of them.
pub(crate) const TILE_POSITIONS: usize = 128;

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// Query heads for each key head.
    pub group: usize,
    /// Key and value heads.
    pub keys: usize,
    /// The size of each.
    pub size: usize,
}

/// The slots of every sequence of a batch. One upload serves all layers of a pass.
#[derive(Clone, Debug)]
pub struct Tables {
    /// Each sequence's slots, padded. Then the parts that the offsets below name.
    pub(crate) numbers: CubeTensor,
    pub(crate) runs: Vec<Run>,
    /// Where the slot of each row of the batch starts.
    row_slots: usize,
    /// Where the run of each tile starts. An empty tile has none.
    pub(crate) tile_runs: usize,
    /// Where the first tile of each run starts, followed by the number of tiles.
    pub(crate) first_tiles: usize,
}

/// Rows of a batch that are the last positions of one sequence.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub rows: Range<usize>,
    /// Positions in the whole sequence.
    pub len: usize,
    /// Where its slots start in [`Tables::numbers`].
    pub start: usize,
}

impl Heads {
    pub(crate) fn scale(self) -> f32 {
        1.0 / (self.size as f32).sqrt()
    }
}

impl Tables {
    /// Each sequence is how many rows of the batch it has, and the slot of its every position.
    pub fn new(like: &CubeTensor, sequences: impl Iterator<Item = (usize, Vec<u32>)>) -> Self {
        Self::upload(like, list(sequences, [0, 0]))
    }

    /// For decoding up to this many rows and tiles. They are idle until they are
    /// [given sequences](Tables::set_sequences).
    pub fn decoding(like: &CubeTensor, rows: usize, tiles: usize) -> Self {
        Self::upload(like, list(std::iter::empty(), [rows, tiles]))
    }

    /// Gives decoding tables their next step.
    pub fn set_sequences(&self, sequences: impl Iterator<Item = (usize, Vec<u32>)>) {
        let (numbers, ..) = list(sequences, [self.tile_runs - self.row_slots, self.tiles()]);
        assert_eq!(numbers.len(), self.numbers.meta.num_elements());
        overwrite(&self.numbers, &numbers);
    }

    /// The tiles that sequences of these lengths take.
    pub fn tiles_for(lens: impl Iterator<Item = usize>) -> usize {
        lens.map(|len| len.div_ceil(TILE_POSITIONS)).sum()
    }

    fn upload(like: &CubeTensor, (numbers, runs, offsets): Listed) -> Self {
        let numbers = upload(like, &numbers, DType::U32);
        let [row_slots, tile_runs, first_tiles] = offsets;
        Self { numbers, runs, row_slots, tile_runs, first_tiles }
    }

    pub(crate) fn tiles(&self) -> usize {
        self.first_tiles - self.tile_runs
    }

    /// The keys (0) or the values (1) of a run's whole sequence in `cache`.
    pub(crate) fn sequence<'a>(
        &'a self,
        run: &Run,
        cache: &'a CubeTensor,
        which: usize,
        heads: Heads,
    ) -> RowView<'a> {
        RowView { table: Some((&self.numbers, run.start)), ..self.batch(cache, which, heads) }
    }

    /// The keys (0) or the values (1) of the batch's own rows in `cache`.
    pub(crate) fn batch<'a>(
        &'a self,
        cache: &'a CubeTensor,
        which: usize,
        heads: Heads,
    ) -> RowView<'a> {
        let width = heads.keys * heads.size;
        RowView {
            tensor: cache,
            start: which * width,
            row_stride: 2 * width,
            head_stride: heads.size,
            table: Some((&self.numbers, self.row_slots)),
        }
    }
}

/// The numbers of [`Tables`], its runs, and its three offsets.
type Listed = (Vec<u32>, Vec<Run>, [usize; 3]);

/// It is padded to at least this many rows and tiles. A spare row has no slot and no tiles.
fn list(sequences: impl Iterator<Item = (usize, Vec<u32>)>, [rows, tiles]: [usize; 2]) -> Listed {
    let (mut numbers, mut runs) = (Vec::new(), Vec::new());
    let mut row_slots = Vec::new();
    let mut tile_runs = Vec::new();
    let mut first_tiles = vec![0];
    for (rows, slots) in sequences {
        let (first, start, len) = (row_slots.len(), numbers.len(), slots.len());
        row_slots.extend_from_slice(&slots[len - rows..]);
        numbers.extend(slots);
        numbers.resize(start + len.next_multiple_of(TILE_POSITIONS), NO_ROW);
        tile_runs.resize(numbers.len() / TILE_POSITIONS, runs.len() as u32);
        first_tiles.push(tile_runs.len() as u32);
        runs.push(Run { rows: first..first + rows, len, start });
    }
    row_slots.resize(rows.max(row_slots.len()), NO_ROW);
    first_tiles.resize(first_tiles.len().max(rows + 1), tile_runs.len() as u32);
    tile_runs.resize(tiles.max(tile_runs.len()), NO_ROW);
    numbers.resize(tile_runs.len() * TILE_POSITIONS, NO_ROW);
    let offsets = [row_slots, tile_runs, first_tiles].map(|part| {
        numbers.extend(&part);
        numbers.len() - part.len()
    });
    (numbers, runs, offsets)
}

/// Writes the batch's keys and values to their slots.
pub fn store(cache: &CubeTensor, keys_and_values: [&CubeTensor; 2], heads: Heads, tables: &Tables) {
    for (which, rows) in keys_and_values.into_iter().enumerate() {
        let from = dense(rows, cache.dtype);
        Copy::new([rows.shape()[0], heads.keys, heads.size])
            .run(RowView::rows(&from, 0, heads.size), tables.batch(cache, which, heads));
    }
}

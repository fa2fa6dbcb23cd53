//! What the three attention kernels share. In each, a warp holds 16 lines in its registers, and pages
//! of the other side stream past them through shared memory.

use cubecl::prelude::*;

use crate::Heads;
use crate::tensor_core::fragments::{
    CHUNK, TILE, Window, chunk_of, copy_tile, lane, pitch, right_fragments, zero_sums,
};
use crate::tensor_core::ptx::{self, Chunk, Sums, WARP};

/// The most rows of a page.
pub(super) const PAGE: usize = 32;

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub group: usize,
    pub keys: usize,
    pub size: usize,
    pub warps: usize,
    /// Pages that are in shared memory, or on their way there.
    pub stages: usize,
}

/// One query head of one row.
#[derive(CubeType)]
pub(super) struct Line {
    /// If not, it repeats another, and its results are dropped.
    pub is_real: bool,
    pub row: usize,
    pub head: usize,
    pub position: usize,
    /// The row or the part that its result goes to.
    pub target: usize,
}

impl Shape {
    /// Two small cubes share a multiprocessor, and have two stages each.
    pub fn new(Heads { group, keys, size }: Heads, warps: usize) -> Self {
        Self { group, keys, size, warps, stages: if warps > 4 { 3 } else { 2 } }
    }

    pub fn queries(self) -> usize {
        self.keys * self.group
    }

    /// Squares along a head.
    pub fn squares(self) -> usize {
        self.size / TILE
    }

    /// Of one head of a page.
    pub fn page_bytes(self) -> usize {
        PAGE * pitch(self.size)
    }

    /// Of half of that.
    pub fn tile_bytes(self) -> usize {
        TILE * pitch(self.size)
    }

    /// Of a page's keys, and after them its values.
    pub fn stage_bytes(self) -> usize {
        2 * self.page_bytes()
    }
}

/// One of an entry's four numbers.
#[cube]
pub(super) fn field(entry: Chunk, #[comptime] index: usize) -> usize {
    entry.extract(index) as usize
}

/// The line at `index` of a block of queries.
#[cube]
pub(super) fn line_of(
    entries: &[Chunk],
    block: Chunk,
    key_head: usize,
    index: usize,
    #[comptime] shape: Shape,
) -> Line {
    let (group, members) = (comptime![shape.group], field(block, 1usize));
    let member = entries[field(block, 0usize) + min(index / group, members - 1)];
    Line {
        is_real: index / group < members,
        row: field(member, 0usize),
        head: key_head * group + index % group,
        position: field(member, 1usize),
        target: field(member, 2usize),
    }
}

/// Starts to copy one head of a page, from a matrix with this many `heads` a row.
#[cube]
pub(super) fn fetch_head(
    to: usize,
    from: &[Chunk],
    page: Chunk,
    head: usize,
    #[comptime] heads: usize,
    #[comptime] shape: Shape,
) {
    let chunks = comptime![shape.size / CHUNK];
    let window = Window {
        start: (field(page, 0usize) * heads + head) * chunks,
        stride: comptime![heads * chunks].runtime(),
        rows: field(page, 2usize),
        chunks: chunks.runtime(),
    };
    let threads = comptime![shape.warps * WARP];
    copy_tile(to, from, &window, UNIT_POS_X as usize, threads, comptime![[PAGE, shape.size]]);
}

/// Starts to copy the first pages that a block of queries sees.
#[cube]
pub(super) fn start_pages(
    shared: usize,
    cache: &[Chunk],
    entries: &[Chunk],
    block: Chunk,
    head: usize,
    #[comptime] shape: Shape,
) {
    for page in 0..comptime![shape.stages - 1] {
        fetch_page(shared, cache, entries, block, head, page, shape);
    }
}

/// Waits for one of those pages, starts to copy another, and returns where its keys are.
#[cube]
pub(super) fn await_page(
    shared: usize,
    cache: &[Chunk],
    entries: &[Chunk],
    block: Chunk,
    head: usize,
    page: usize,
    #[comptime] shape: Shape,
) -> usize {
    ptx::await_copies(comptime![shape.stages - 2]);
    sync_cube();
    fetch_page(shared, cache, entries, block, head, page + comptime![shape.stages - 1], shape);
    shared + page % comptime![shape.stages] * comptime![shape.stage_bytes()]
}

/// Makes a group of the copies of a page's keys and values. It is empty past the block's last page.
#[cube]
fn fetch_page(
    shared: usize,
    cache: &[Chunk],
    entries: &[Chunk],
    block: Chunk,
    head: usize,
    page: usize,
    #[comptime] shape: Shape,
) {
    let (keys, heads) = (comptime![shape.keys], comptime![2 * shape.keys]);
    if page < field(block, 3usize) {
        let to = shared + page % comptime![shape.stages] * comptime![shape.stage_bytes()];
        let entry = entries[field(block, 2usize) + page];
        fetch_head(to, cache, entry, head, heads, shape);
        fetch_head(to + comptime![shape.page_bytes()], cache, entry, keys + head, heads, shape);
    }
    ptx::commit_copies();
}

/// Left operands from device memory: this thread's parts of two heads, counted from the buffer's start.
#[cube]
pub(super) fn load_lines(
    from: &[u32],
    upper: usize,
    lower: usize,
    #[comptime] shape: Shape,
) -> Array<Chunk> {
    let words = comptime![shape.size / 2];
    let (upper, lower) = (upper * words + lane() % 4, lower * words + lane() % 4);
    let mut lines = Array::<Chunk>::new(comptime![shape.squares()]);
    #[unroll]
    for square in 0..comptime![shape.squares()] {
        let (near, far) = (comptime![8 * square], comptime![8 * square + 4]);
        lines[square] =
            chunk_of(from[upper + near], from[lower + near], from[upper + far], from[lower + far]);
    }
    lines
}

/// Writes the upper or the lower line of these sums to a head, in bf16.
#[cube]
pub(super) fn store_line(
    to: &mut [u32],
    head: usize,
    sums: &Array<Sums>,
    factor: f32,
    #[comptime] half: usize,
    #[comptime] shape: Shape,
) {
    let start = head * comptime![shape.size / 2] + lane() % 4;
    #[unroll]
    for eighth in 0..comptime![2 * shape.squares()] {
        let first = sums[eighth].extract(comptime![2 * half]);
        let second = sums[eighth].extract(comptime![2 * half + 1]);
        to[start + comptime![4 * eighth]] = ptx::pack(first * factor, second * factor);
    }
}

/// The dot product of each line with each of the 16 rows at `tile`.
#[cube]
pub(super) fn dot_products(
    lines: &Array<Chunk>,
    tile: usize,
    #[comptime] shape: Shape,
) -> Array<Sums> {
    let mut sums = zero_sums(2usize);
    #[unroll]
    for square in 0..comptime![shape.squares()] {
        let rows =
            right_fragments(tile + comptime![2 * TILE * square], comptime![shape.size], false);
        sums[0] = ptx::mma(lines[square], rows.extract(0usize), rows.extract(1usize), sums[0]);
        sums[1] = ptx::mma(lines[square], rows.extract(2usize), rows.extract(3usize), sums[1]);
    }
    sums
}

/// Adds the 16 rows at `tile` to each line's sums, with weights for the first eight and for the rest.
#[cube]
pub(super) fn add_weighted(
    sums: &mut Array<Sums>,
    first: Sums,
    rest: Sums,
    tile: usize,
    #[comptime] shape: Shape,
) {
    let (first, rest) = (ptx::pack_four(first), ptx::pack_four(rest));
    let weights = chunk_of(
        first.extract(0usize),
        first.extract(1usize),
        rest.extract(0usize),
        rest.extract(1usize),
    );
    #[unroll]
    for square in 0..comptime![shape.squares()] {
        let rows =
            right_fragments(tile + comptime![2 * TILE * square], comptime![shape.size], true);
        let (near, far) = (comptime![2 * square], comptime![2 * square + 1]);
        sums[near] = ptx::mma(weights, rows.extract(0usize), rows.extract(1usize), sums[near]);
        sums[far] = ptx::mma(weights, rows.extract(2usize), rows.extract(3usize), sums[far]);
    }
}

/// Which of a page's rows this thread's `value` of an `eighth` of sums is for.
#[cube]
pub(super) fn page_row(#[comptime] eighth: usize, #[comptime] value: usize) -> usize {
    lane() % 4 * 2 + comptime![8 * eighth + value % 2]
}

/// How many of a page's keys a query at `position` sees. They are the first.
#[cube]
pub(super) fn visible(page: Chunk, position: usize) -> usize {
    let first = field(page, 1usize);
    min(field(page, 2usize), max(position + 1, first) - first)
}

/// One value for each of a thread's upper line, and one for its lower.
#[cube]
pub(super) fn by_line(upper: f32, lower: f32) -> Sums {
    let mut values = Sums::new(upper);
    values.insert(2usize, lower);
    values.insert(3usize, lower);
    values
}

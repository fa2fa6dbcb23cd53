//! Which keys each row of a batch attends to.

use std::ops::Range;

/// Positions in one page of a [`KvCache`](crate::KvCache).
pub const PAGE: usize = 32;

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// Query heads.
    pub queries: usize,
    /// Key and value heads; it divides `queries`.
    pub keys: usize,
    /// The size of each.
    pub size: usize,
}

/// The start of one page. Any page of a sequence may be partly filled, so that sequences can share
/// a prefix of any length without copying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    /// Its place in the cache.
    pub index: usize,
    /// How many of its positions belong to the sequence.
    pub filled: usize,
}

/// Consecutive rows of a batch that are the last positions of one sequence.
#[derive(Clone, Debug)]
pub struct Run {
    /// How many rows.
    pub len: usize,
    /// The whole sequence, these rows included.
    pub pages: Vec<Page>,
}

/// The runs of a batch, in the order of its rows. Attention is causal within each sequence.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) runs: Vec<Run>,
    positions: Vec<usize>,
    /// For each row, its page and its offset there.
    pub(crate) slots: Vec<(usize, usize)>,
    /// Those of [`Layout::tree`], if it is one.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) spans: Option<Vec<(usize, Option<usize>)>>,
    /// With the portable kernels, this many rows have attention scores at a time.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) piece: usize,
    /// The runs on the device. They go there once for all layers.
    #[cfg(feature = "gpu")]
    pub(crate) tables: std::sync::OnceLock<temper_gpu::Tables>,
    /// The same for the tensor cores' kernels.
    #[cfg(feature = "gpu")]
    pub(crate) schedule: std::sync::OnceLock<temper_gpu::tensor_core::Schedule>,
}

/// The largest step that a [`DecodeGraph`](crate::DecodeGraph) serves.
#[derive(Clone, Copy, Debug)]
pub struct GraphCapacity {
    /// The most rows.
    pub rows: usize,
    /// The hidden size.
    pub width: usize,
    /// The shape of attention.
    pub heads: Heads,
    /// What each cache has room for.
    pub cache_pages: usize,
    /// The most that [`Layout::tiles`] may be, with the portable kernels.
    pub tiles: usize,
}

/// Some rows of one run, which are worked on together.
pub(crate) struct Queries<'a> {
    pub rows: Range<usize>,
    /// The position of the first row in its sequence.
    pub position: usize,
    pages: &'a [Page],
}

impl Heads {
    /// The numbers in one page of a cache.
    pub fn page_len(self) -> usize {
        2 * self.keys * self.size * PAGE
    }
}

impl Layout {
    /// The layout of these runs.
    pub fn new(runs: Vec<Run>) -> Self {
        let (mut positions, mut slots) = (Vec::new(), Vec::new());
        for run in &runs {
            let end: usize = run.pages.iter().map(|page| page.filled).sum();
            positions.extend(end - run.len..end);
            let pages = run.pages.iter().rev();
            let backwards =
                pages.flat_map(|page| (0..page.filled).rev().map(|at| (page.index, at)));
            let start = slots.len();
            slots.extend(backwards.take(run.len));
            slots[start..].reverse();
        }
        Self {
            runs,
            positions,
            slots,
            spans: None,
            piece: 256,
            #[cfg(feature = "gpu")]
            schedule: Default::default(),
            #[cfg(feature = "gpu")]
            tables: Default::default(),
        }
    }

    /// With the portable kernels, lets about this many rows have attention scores at a time.
    pub fn in_pieces_of(self, piece: usize) -> Self {
        Self { piece, ..self }
    }

    /// The layout of a prefix tree. Each span is a length and, unless it is a root, the index of
    /// the earlier span that it follows.
    pub fn tree(spans: impl IntoIterator<Item = (usize, Option<usize>)>) -> Self {
        let (spans, mut runs) = (Vec::from_iter(spans), Vec::<Run>::new());
        let mut index = 0;
        for &(len, parent) in &spans {
            let mut pages = parent.map_or(Vec::new(), |parent| runs[parent].pages.clone());
            for start in (0..len).step_by(PAGE) {
                pages.push(Page { index, filled: PAGE.min(len - start) });
                index += 1;
            }
            runs.push(Run { len, pages });
        }
        Self { spans: Some(spans), ..Self::new(runs) }
    }

    /// The position of each row in its sequence.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// How many pages a cache needs to take this batch's rows.
    pub fn page_count(&self) -> usize {
        self.slots.iter().map(|(page, _)| page + 1).max().unwrap_or(0)
    }

    /// All rows, in pieces of at most `max_rows`.
    pub(crate) fn queries(&self, max_rows: usize) -> Vec<Queries<'_>> {
        let mut pieces = Vec::new();
        let mut end = 0;
        for run in &self.runs {
            end += run.len;
            for start in (end - run.len..end).step_by(max_rows) {
                let rows = start..end.min(start + max_rows);
                let position = self.positions[start];
                pieces.push(Queries { rows, position, pages: &run.pages });
            }
        }
        pieces
    }
}

impl Queries<'_> {
    /// How many positions the last row sees.
    pub fn seen(&self) -> usize {
        self.position + self.rows.len()
    }

    /// The index of each page that the last row sees, with the positions that it holds.
    pub fn pages(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.pages.iter().scan(0, |end, page| {
            let start = std::mem::replace(end, *end + page.filled);
            (start < self.seen()).then(|| (page.index, start..self.seen().min(*end)))
        })
    }
}

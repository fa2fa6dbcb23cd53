//! Which KV cache pages each row of attention scores reads. A group's completions decode one row
//! each, and together they read their prompt's pages once.

use std::ops::Range;

use super::operand::View;
use crate::PAGE;
use crate::layout::Queries;

/// The shape of a matrix with a row for each query, and a column for each position.
pub(super) struct VisiblePages {
    /// Each row's pages are in sequence order.
    pub blocks: Vec<Block>,
    /// How many positions each row sees.
    pub seen: Vec<usize>,
    /// Leaves room for a page's scores to be written whole. The next page overwrites the surplus.
    pub stride: usize,
}

/// The part of the matrix that one product with a page fills.
pub(super) struct Block {
    pub rows: Range<usize>,
    pub positions: Range<usize>,
    pub page: usize,
}

/// Joins neighbours that start with the same page, up to `max_rows` rows.
pub(super) fn bundled<'p, 'q>(
    pieces: &'p [Queries<'q>],
    max_rows: usize,
) -> impl Iterator<Item = &'p [Queries<'q>]> {
    let mut rest = pieces;
    std::iter::from_fn(move || {
        let (first, others) = rest.split_first()?;
        let joins = |other: &&Queries| {
            other.rows.end - first.rows.start <= max_rows
                && other.pages().next() == first.pages().next()
        };
        rest.split_off(..1 + others.iter().take_while(joins).count())
    })
}

impl VisiblePages {
    /// For consecutive pieces, with `per_token` rows for each of their tokens.
    pub fn new(pieces: &[Queries], per_token: usize) -> Self {
        let in_common = |other: &Queries| {
            pieces[0].pages().zip(other.pages()).take_while(|(one, other)| one == other).count()
        };
        let shared = pieces.iter().map(in_common).min().unwrap_or(0);
        let (mut seen, mut own) = (Vec::new(), Vec::new());
        for piece in pieces {
            let rows = seen.len()..seen.len() + piece.rows.len() * per_token;
            seen.extend((0..rows.len()).map(|row| piece.position + row / per_token + 1));
            own.extend(piece.pages().skip(shared).map(|page| Block::new(rows.clone(), page)));
        }
        let shared = pieces[0].pages().take(shared).map(|page| Block::new(0..seen.len(), page));
        let widest = seen.iter().max().unwrap_or(&0) + PAGE;
        // An odd number of cache lines, so that the rows do not crowd into a few of its sets.
        let stride = (widest.div_ceil(16) | 1) * 16;
        Self { blocks: shared.chain(own).collect(), seen, stride }
    }

    pub fn view<'m>(&self, matrix: &'m [f32]) -> View<'m> {
        View::new(&matrix[..self.seen.len() * self.stride], self.stride)
    }
}

impl Block {
    fn new(rows: Range<usize>, (page, positions): (usize, Range<usize>)) -> Self {
        Self { rows, positions, page }
    }
}

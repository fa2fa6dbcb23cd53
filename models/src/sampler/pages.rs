//! Page tables for the KV cache. Pages are reference-counted, and return to the pool when unused.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernels::{PAGE, Page, Run};

/// Hands out the lowest free page, so that the cache stays small.
#[derive(Clone, Default)]
pub(super) struct PagePool(Arc<Mutex<Free>>);

#[derive(Default)]
struct Free {
    returned: BTreeSet<usize>,
    /// No page from here on has been used.
    fresh: usize,
}

struct PageRef {
    index: usize,
    pool: PagePool,
}

/// A sequence's pages, each with how many of its positions are the sequence's.
#[derive(Default)]
pub(super) struct PageTable {
    held: Vec<(Arc<PageRef>, usize)>,
    /// A borrowed page is never written: its owner may be filling the rest.
    owns_last: bool,
}

impl PagePool {
    /// How many pages are held.
    pub fn used(&self) -> usize {
        let free = self.free();
        free.fresh - free.returned.len()
    }

    fn allocate(&self) -> Arc<PageRef> {
        let mut free = self.free();
        let index = free.returned.pop_first().unwrap_or(free.fresh);
        free.fresh = free.fresh.max(index + 1);
        Arc::new(PageRef { index, pool: self.clone() })
    }

    fn free(&self) -> MutexGuard<'_, Free> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for PageRef {
    fn drop(&mut self) {
        self.pool.free().returned.insert(self.index);
    }
}

impl PageTable {
    /// The first `len` positions, as a prefix for another sequence. Nothing is copied.
    pub fn share(&self, mut len: usize) -> Self {
        let held = self.held.iter().map_while(|(page, filled)| {
            let taken = len.min(*filled);
            len -= taken;
            (taken > 0).then(|| (page.clone(), taken))
        });
        Self { held: held.collect(), owns_last: false }
    }

    /// How many there are, the borrowed ones included.
    pub fn count(&self) -> usize {
        self.held.len()
    }

    /// Whether the next position takes a new page.
    pub fn is_full(&self) -> bool {
        !self.owns_last || self.held.last().is_none_or(|(_, filled)| *filled == PAGE)
    }

    /// Makes room for `len` more positions, and returns the run that fills them.
    pub fn grow(&mut self, len: usize, pool: &PagePool) -> Run {
        for _ in 0..len {
            match self.held.last_mut() {
                Some((_, filled)) if self.owns_last && *filled < PAGE => *filled += 1,
                _ => self.held.push((pool.allocate(), 1)),
            }
            self.owns_last = true;
        }
        let pages =
            self.held.iter().map(|(page, filled)| Page { index: page.index, filled: *filled });
        Run { len, pages: pages.collect() }
    }

    /// Frees all but the first `len` positions. The freed ones must not be borrowed.
    pub fn truncate(&mut self, mut len: usize) {
        self.held.retain_mut(|(_, filled)| {
            *filled = len.min(*filled);
            len -= *filled;
            *filled > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(run: Run) -> Vec<(usize, usize)> {
        run.pages.iter().map(|page| (page.index, page.filled)).collect()
    }

    #[test]
    fn a_shared_page_is_never_written_and_outlives_its_owner() {
        let (pool, mut owner) = (PagePool::default(), PageTable::default());
        assert_eq!(listed(owner.grow(70, &pool)), [(0, 32), (1, 32), (2, 6)]);
        let mut borrower = owner.share(40);
        assert_eq!(listed(borrower.grow(1, &pool)), [(0, 32), (1, 8), (3, 1)]);
        drop(owner);
        assert_eq!(listed(PageTable::default().grow(33, &pool)), [(2, 32), (4, 1)]);
    }
}

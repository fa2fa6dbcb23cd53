//! The cache of conversations that are between two turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};

use super::pages::Pages;
use super::sequence::Sequence;
use super::{Job, Order, Version};

/// A conversation's right to park. Dropping it frees what is parked.
pub(super) struct Claim {
    /// `None` only while it is dropped.
    token: Option<Arc<()>>,
    orders: mpsc::Sender<Order>,
    /// How many claims the sampler has out.
    claims: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct Parking(Vec<Parked>);

struct Parked {
    claim: Weak<()>,
    /// Old weights must not stay in memory for a cache's sake.
    version: Weak<Version>,
    tokens: Vec<u32>,
    pages: Pages,
}

impl Claim {
    pub fn new(orders: mpsc::Sender<Order>, claims: Arc<AtomicUsize>) -> Self {
        claims.fetch_add(1, Ordering::Relaxed);
        Self { token: Some(Arc::new(())), orders, claims }
    }

    pub fn ticket(&self) -> Weak<()> {
        self.token.as_ref().map(Arc::downgrade).unwrap_or_default()
    }
}

/// The last claim waits until the cache is freed, since learning may need that memory next.
impl Drop for Claim {
    fn drop(&mut self) {
        self.token = None;
        let (done, swept) = mpsc::channel();
        // An engine that has stopped holds nothing, and then the wait ends at once.
        let _ = self.orders.send(Order::Sweep(done));
        if self.claims.fetch_sub(1, Ordering::Relaxed) == 1 {
            let _ = swept.recv();
        }
    }
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the pages of a sequence that has ended, if its conversation may go on.
    pub fn park(&mut self, sequence: &mut Sequence) {
        let Job { claim, version, .. } = &sequence.job;
        if claim.strong_count() > 0 {
            self.0.retain(|parked| !parked.claim.ptr_eq(claim));
            let (claim, version) = (claim.clone(), Arc::downgrade(version));
            let (tokens, pages) = (sequence.cached_tokens(), std::mem::take(&mut sequence.pages));
            self.0.push(Parked { claim, version, tokens, pages });
        }
    }

    /// Forgets the conversations that have ended.
    pub fn sweep(&mut self) {
        self.0.retain(|parked| parked.claim.strong_count() > 0);
    }

    /// How many tokens at the start of the job's prompt its conversation has parked.
    pub fn known(&self, job: &Job) -> usize {
        let is_own = |parked: &&Parked| {
            parked.claim.ptr_eq(&job.claim) && parked.version.as_ptr() == Arc::as_ptr(&job.version)
        };
        let tokens = self.0.iter().find(is_own).map_or(&[][..], |parked| &parked.tokens);
        tokens.iter().zip(&job.request.ids).take_while(|(a, b)| a == b).count()
    }

    /// Gives up what the job's conversation has parked, and returns its first `len` positions.
    pub fn take(&mut self, job: &Job, len: usize) -> Option<Pages> {
        let index = self.0.iter().position(|parked| parked.claim.ptr_eq(&job.claim))?;
        let Parked { tokens, pages, .. } = self.0.swap_remove(index);
        Some(if len == tokens.len() { pages } else { pages.share(len) })
    }

    /// The most pages that [`Parking::evict`] could free.
    pub fn page_count(&self) -> usize {
        self.0.iter().map(|parked| parked.pages.count()).sum()
    }

    /// Frees the cache that is quickest to compute again, other than that of `spared`. Returns
    /// whether there was one.
    pub fn evict(&mut self, spared: &Weak<()>) -> bool {
        let others = (0..self.0.len()).filter(|index| !self.0[*index].claim.ptr_eq(spared));
        let shortest = others.min_by_key(|index| self.0[*index].tokens.len());
        shortest.map(|index| self.0.swap_remove(index)).is_some()
    }
}

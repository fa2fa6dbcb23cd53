//! The KV cache pages of conversations that are between two turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};

use super::pages::PageTable;
use super::sequence::Sequence;
use super::{Command, Job, WeightVersion};

/// Keeps a conversation's pages cached between its turns. Dropping it frees them.
pub(super) struct ConversationHandle {
    /// `None` only while it is dropped.
    token: Option<Arc<()>>,
    commands: mpsc::Sender<Command>,
    /// How many of the sampler's handles are alive.
    live_handles: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct IdleConversations(Vec<IdleConversation>);

struct IdleConversation {
    conversation: Weak<()>,
    /// Old weights must not stay in memory for a cache's sake.
    version: Weak<WeightVersion>,
    tokens: Vec<u32>,
    pages: PageTable,
}

impl ConversationHandle {
    pub fn new(commands: mpsc::Sender<Command>, live_handles: Arc<AtomicUsize>) -> Self {
        live_handles.fetch_add(1, Ordering::Relaxed);
        Self { token: Some(Arc::new(())), commands, live_handles }
    }

    pub fn downgrade(&self) -> Weak<()> {
        self.token.as_ref().map(Arc::downgrade).unwrap_or_default()
    }
}

/// The last handle waits until the cache is freed, since learning may need that memory next.
impl Drop for ConversationHandle {
    fn drop(&mut self) {
        self.token = None;
        let (done, pruned) = mpsc::channel();
        // An engine that has stopped holds nothing, and then the wait ends at once.
        let _ = self.commands.send(Command::Prune(done));
        if self.live_handles.fetch_sub(1, Ordering::Relaxed) == 1 {
            let _ = pruned.recv();
        }
    }
}

impl IdleConversations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the pages of a sequence that has ended, if its conversation may go on.
    pub fn insert(&mut self, sequence: &mut Sequence) {
        let Job { conversation, version, .. } = &sequence.job;
        if conversation.strong_count() > 0 {
            self.0.retain(|idle| !idle.conversation.ptr_eq(conversation));
            let conversation = conversation.clone();
            let version = Arc::downgrade(version);
            let tokens = sequence.cached_tokens();
            let pages = std::mem::take(&mut sequence.pages);
            self.0.push(IdleConversation { conversation, version, tokens, pages });
        }
    }

    /// Forgets the conversations that have ended.
    pub fn prune(&mut self) {
        self.0.retain(|idle| idle.conversation.strong_count() > 0);
    }

    /// How many leading tokens of the job's prompt its conversation has cached.
    pub fn cached_len(&self, job: &Job) -> usize {
        let is_own = |idle: &&IdleConversation| {
            idle.conversation.ptr_eq(&job.conversation)
                && idle.version.as_ptr() == Arc::as_ptr(&job.version)
        };
        let tokens = self.0.iter().find(is_own).map_or(&[][..], |idle| &idle.tokens);
        tokens.iter().zip(&job.request.ids).take_while(|(a, b)| a == b).count()
    }

    /// Removes the entry of the job's conversation, and returns its first `len` positions.
    pub fn take(&mut self, job: &Job, len: usize) -> Option<PageTable> {
        let index = self.0.iter().position(|idle| idle.conversation.ptr_eq(&job.conversation))?;
        let IdleConversation { tokens, pages, .. } = self.0.swap_remove(index);
        Some(if len == tokens.len() { pages } else { pages.share(len) })
    }

    /// The most pages that [`IdleConversations::evict`] could free.
    pub fn page_count(&self) -> usize {
        self.0.iter().map(|idle| idle.pages.count()).sum()
    }

    /// Frees the cache that is quickest to compute again, other than that of `spared`. Returns
    /// whether there was one.
    pub fn evict(&mut self, spared: &Weak<()>) -> bool {
        let others = (0..self.0.len()).filter(|index| !self.0[*index].conversation.ptr_eq(spared));
        let shortest = others.min_by_key(|index| self.0[*index].tokens.len());
        shortest.map(|index| self.0.swap_remove(index)).is_some()
    }
}

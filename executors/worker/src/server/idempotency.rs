//! Requests by their idempotency keys. Work outlives its connection, so that a retry finds it.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use axum::http::StatusCode;
use blake3::Hash;
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::{Reply, lock, until};

/// How many keys of ended work are remembered.
const MAX_KEYS: usize = 1 << 16;
/// How much of their replies is kept, beside the newest. An older key is then refused.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// Clones share everything.
#[derive(Clone, Default)]
pub(super) struct IdempotencyCache(Arc<Mutex<Table>>);

/// A handle on a reply that may be pending. The work does not expire while there is one.
pub(super) struct ReplyHandle {
    /// The hash of the request's path and body, unless it was cancelled before it came.
    digest: Option<Hash>,
    reply: watch::Receiver<Option<Reply>>,
}

/// Keys are stored as hashes, which bounds their size.
#[derive(Default)]
struct Table {
    running: HashMap<Hash, Running>,
    ended: HashMap<Hash, Ended>,
    /// The keys of `ended`, oldest first.
    order: VecDeque<Hash>,
    /// How many of those, from the oldest, have had their replies dropped.
    evicted: usize,
    reply_bytes: usize,
}

struct Running {
    digest: Hash,
    reply: watch::Sender<Option<Reply>>,
    task: AbortHandle,
    polled_at: Instant,
}

struct Ended {
    digest: Option<Hash>,
    reply: Option<Reply>,
}

pub(super) fn gone() -> Reply {
    let message = "the worker does not have this request: it was cancelled or has expired, or the \
                   worker was restarted";
    Reply::error(StatusCode::GONE, message)
}

impl IdempotencyCache {
    pub fn find(&self, key: Hash) -> Option<ReplyHandle> {
        lock(&self.0).find(key)
    }

    /// Starts `work`, unless the key is known.
    pub fn begin(
        &self,
        key: Hash,
        digest: Hash,
        work: impl Future<Output = Reply> + Send + 'static,
    ) -> ReplyHandle {
        let mut table = lock(&self.0);
        if let Some(handle) = table.find(key) {
            return handle;
        }
        let cache = self.clone();
        let task = tokio::spawn(async move {
            let reply = AssertUnwindSafe(work).catch_unwind().await;
            let reply = reply.unwrap_or_else(|_| anyhow!("the worker panicked").into());
            lock(&cache.0).end(key, Some(reply));
        });
        let task = task.abort_handle();
        let (reply, receiver) = watch::channel(None);
        table.running.insert(key, Running { digest, reply, task, polled_at: Instant::now() });
        ReplyHandle { digest: Some(digest), reply: receiver }
    }

    /// Ends the work, or keeps it from starting if its request is still on its way.
    pub fn cancel(&self, key: Hash) {
        lock(&self.0).end(key, None);
    }

    /// Cancels the work for which nobody has waited in this long, and counts it.
    pub fn expire(&self, age: Duration) -> usize {
        let mut table = lock(&self.0);
        let mut abandoned = Vec::new();
        for (key, work) in &mut table.running {
            if work.reply.receiver_count() > 0 {
                work.polled_at = Instant::now();
            } else if work.polled_at.elapsed() >= age {
                abandoned.push(*key);
            }
        }
        abandoned.iter().for_each(|key| table.end(*key, None));
        abandoned.len()
    }

    pub fn cancel_all(&self) {
        let mut table = lock(&self.0);
        for key in Vec::from_iter(table.running.keys().copied()) {
            table.end(key, None);
        }
    }
}

impl ReplyHandle {
    /// Refuses another request under the same key.
    pub fn check_digest(self, digest: Hash) -> Result<Self, Reply> {
        if self.digest.is_some_and(|first| first != digest) {
            let message = "this Idempotency-Key was used for another request";
            return Err(Reply::error(StatusCode::UNPROCESSABLE_ENTITY, message));
        }
        Ok(self)
    }

    /// The reply, or 202 if the work goes on at `deadline`.
    pub async fn wait(mut self, deadline: Option<Instant>) -> Reply {
        match until(deadline, self.reply.wait_for(Option::is_some)).await {
            Some(reply) => reply.ok().and_then(|reply| reply.clone()).unwrap_or_else(gone),
            None => Reply::empty(StatusCode::ACCEPTED),
        }
    }
}

impl Table {
    fn find(&mut self, key: Hash) -> Option<ReplyHandle> {
        if let Some(work) = self.running.get_mut(&key) {
            work.polled_at = Instant::now();
            return Some(ReplyHandle { digest: Some(work.digest), reply: work.reply.subscribe() });
        }
        let Ended { digest, reply } = self.ended.get(&key)?;
        Some(ReplyHandle { digest: *digest, reply: watch::channel(reply.clone()).1 })
    }

    /// With no reply, the work is cancelled.
    fn end(&mut self, key: Hash, reply: Option<Reply>) {
        if self.ended.contains_key(&key) {
            return;
        }
        let work = self.running.remove(&key);
        if let Some(work) = &work {
            work.reply.send_replace(reply.clone());
            work.task.abort();
        }
        while self.reply_bytes > MAX_REPLY_BYTES {
            self.evict_reply();
        }
        if self.order.len() >= MAX_KEYS {
            if self.evicted == 0 {
                self.evict_reply();
            }
            self.order.pop_front().and_then(|oldest| self.ended.remove(&oldest));
            self.evicted -= 1;
        }
        self.reply_bytes += reply.as_ref().map_or(0, |reply| reply.body.len());
        self.ended.insert(key, Ended { digest: work.map(|work| work.digest), reply });
        self.order.push_back(key);
    }

    /// Drops the reply of the oldest key that may still have one.
    fn evict_reply(&mut self) {
        let reply = self.ended.get_mut(&self.order[self.evicted]).and_then(|one| one.reply.take());
        self.reply_bytes -= reply.map_or(0, |reply| reply.body.len());
        self.evicted += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_replies_and_then_old_keys_are_forgotten() {
        let key = |number: usize| blake3::hash(&number.to_le_bytes());
        let reply = Reply::ok(vec![0; 1 << 20]);
        let mut table = Table::default();
        (0..MAX_KEYS + 10).for_each(|number| table.end(key(number), Some(reply.clone())));
        let kept = table.ended.values().filter(|ended| ended.reply.is_some()).count();
        assert_eq!((table.ended.len(), kept), (MAX_KEYS, 33));
        assert!(!table.ended.contains_key(&key(9)) && table.ended[&key(10)].reply.is_none());
        assert!(table.ended[&key(MAX_KEYS + 9)].reply.is_some());
    }
}

//! Doing at once the work that waits at the same time, for a compiler that is slow to start.

use std::sync::Mutex;

use anyhow::{Context as _, Result};
use tokio::sync::{Semaphore, oneshot};

use crate::sync::lock;

const MAX_BATCH: usize = 32;

pub(super) struct Batches<I, O> {
    waiting: Mutex<Vec<(I, oneshot::Sender<O>)>>,
    turns: Semaphore,
}

impl<I: Clone, O> Batches<I, O> {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { waiting: Mutex::default(), turns: Semaphore::new(cores.div_ceil(2)) }
    }

    /// What `work` gives for `input`, alone or among others. Where it does not give a result for
    /// each of a batch, each is done alone, so that none fails for its neighbour.
    pub(super) async fn submit<F: Future<Output = Result<Vec<O>>>>(
        &self,
        input: I,
        work: impl Fn(Vec<I>) -> F,
    ) -> Result<O> {
        let (sender, mut receiver) = oneshot::channel();
        lock(&self.waiting).push((input.clone(), sender));
        let shared = loop {
            let _turn = tokio::select! {
                biased;
                result = &mut receiver => break result,
                turn = self.turns.acquire() => turn?,
            };
            let (inputs, senders): (Vec<_>, Vec<_>) = {
                let mut waiting = lock(&self.waiting);
                let count = waiting.len().min(MAX_BATCH);
                waiting.drain(..count).unzip()
            };
            if inputs.is_empty() {
                drop(_turn);
                break receiver.await;
            }
            if let Some(results) = work(inputs).await.ok().filter(|all| all.len() == senders.len())
            {
                // A caller may have been cancelled.
                senders
                    .into_iter()
                    .zip(results)
                    .for_each(|(sender, result)| drop(sender.send(result)));
            }
        };
        match shared {
            Ok(result) => Ok(result),
            Err(_) => work(vec![input]).await?.pop().context("the compiler gave no result"),
        }
    }
}

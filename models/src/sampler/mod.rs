//! The local sampler: continuous batching over a paged KV cache, on a thread of its own.

mod engine;
mod pages;
mod parking;
mod replays;
mod reply;
mod sequence;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, PoisonError, RwLock, Weak, mpsc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use rlcore::{Adapter, Completion, Request, Sampler, Stop, Weights, ensure_input};
use tokio::sync::oneshot;

use self::parking::Claim;
use crate::decoder::Decoder;
use crate::lora::{self, Lora};
use crate::template::ChatTemplate;

/// Sequences that are decoded together; more wait.
pub(crate) const MAX_SEQUENCES: usize = 256;

/// The engine's thread ends when this and all that were pinned from it are dropped.
pub(crate) struct LocalSampler {
    decoder: Arc<Decoder>,
    orders: mpsc::Sender<Order>,
    claims: Arc<AtomicUsize>,
    current: RwLock<Arc<Version>>,
    reference: Arc<Version>,
}

/// Weights to sample from. A request keeps those that it started with.
struct Version {
    lora: Option<Lora>,
    number: u64,
}

enum Order {
    Sample(Box<Job>),
    /// A conversation has ended. The sender is dropped once its cache is.
    Sweep(mpsc::Sender<()>),
}

struct Job {
    request: Request,
    version: Arc<Version>,
    /// Alive while the conversation may go on.
    claim: Weak<()>,
    /// Closed when the caller has lost interest.
    done: oneshot::Sender<Result<Completion>>,
}

impl LocalSampler {
    /// Until the first [`Sampler::load`], the current weights are the reference.
    pub fn start(
        decoder: Arc<Decoder>,
        template: Arc<ChatTemplate>,
        reference: Option<Lora>,
        cache_tokens: Option<usize>,
    ) -> Result<Self> {
        let limit = cache_tokens.map_or(usize::MAX, |tokens| tokens.div_ceil(kernels::PAGE));
        let (orders, queue) = mpsc::channel();
        let shared = decoder.clone();
        std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || engine::serve(&shared, &template, limit, &queue))?;
        let reference = Arc::new(Version { lora: reference, number: 0 });
        let (claims, current) = (Arc::default(), RwLock::new(reference.clone()));
        Ok(Self { decoder, orders, claims, current, reference })
    }
}

#[async_trait]
impl Sampler for LocalSampler {
    async fn sample(&self, mut request: Request) -> Result<Completion> {
        ensure_input!(!request.ids.is_empty(), "the prompt has no tokens");
        self.decoder.check_tokens(request.ids.iter().copied())?;
        let version = match request.weights {
            Weights::Reference => self.reference.clone(),
            _ => self.current.read().unwrap_or_else(PoisonError::into_inner).clone(),
        };
        let room = self.decoder.shape.context.saturating_sub(request.ids.len());
        request.sampling.max_new_tokens = request.sampling.max_new_tokens.min(room);
        let may_speak =
            request.budget.as_ref().is_none_or(|all| all.allows(request.sampled_before));
        if request.sampling.max_new_tokens == 0 || !may_speak {
            return Ok(Completion::new(Vec::new(), Vec::new(), version.number, Stop::Length));
        }
        let (done, completion) = oneshot::channel();
        // It stays here: dropping a claim waits for the engine, which must never do that itself.
        let keepsake = request.keepsake.take();
        let make = || Claim::new(self.orders.clone(), self.claims.clone());
        let claim = keepsake.as_ref().and_then(|keepsake| keepsake.get_or_make(make));
        let claim = claim.map(Claim::ticket).unwrap_or_default();
        let _open = self.decoder.turns.open();
        // If the send fails, so does the wait.
        let _ = self.orders.send(Order::Sample(Box::new(Job { request, version, claim, done })));
        completion.await.context("the sampler's thread has stopped")?
    }

    async fn load(&self, adapter: &Adapter, number: u64) -> Result<()> {
        let Adapter { weights, rank, alpha, .. } = adapter;
        let checked = lora::check(&self.decoder.shape, weights, *rank)?;
        let _turn = self.decoder.turns.take();
        // The old weights go first, and no request starts in between.
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        *current = self.reference.clone();
        let lora = Some(Lora::frozen(&self.decoder.processor, &checked, *alpha)?);
        *current = Arc::new(Version { lora, number });
        Ok(())
    }

    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner).clone();
        Some(Arc::new(Self {
            decoder: self.decoder.clone(),
            orders: self.orders.clone(),
            claims: self.claims.clone(),
            current: RwLock::new(current),
            reference: self.reference.clone(),
        }))
    }
}

//! The local sampler: continuous batching over a paged KV cache, on a thread of its own.

mod drafts;
mod engine;
mod kept;
mod pages;
mod parking;
mod replays;
mod reply;
mod sequence;
mod step;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak, mpsc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use burn::tensor::Tensor;
use rlcore::{Adapter, Completion, Request, Sampler, Stop, Weights, ensure_input};
use rltrain::Batch;
use tokio::sync::oneshot;

use self::engine::CacheRoom;
use self::kept::{Kept, Past};
use self::parking::Claim;
use crate::decoder::Decoder;
use crate::lora::{self, Lora};
use crate::plan::Sizes;
use crate::template::ChatTemplate;

/// The engine's thread ends when this and all that were pinned from it are dropped.
pub(crate) struct LocalSampler {
    decoder: Arc<Decoder>,
    orders: mpsc::Sender<Order>,
    claims: Arc<AtomicUsize>,
    current: RwLock<Arc<Version>>,
    reference: Arc<Version>,
    kept_tokens: usize,
}

/// Weights to sample from. A request keeps those that it started with.
#[derive(Default)]
struct Version {
    lora: Option<Arc<Lora>>,
    number: u64,
    kept: Mutex<Kept>,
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
        reference: Option<Arc<Lora>>,
        Sizes { cache_tokens, reserved_tokens, kept_tokens, .. }: Sizes,
    ) -> Result<Self> {
        let room = CacheRoom {
            limit: cache_tokens.map_or(usize::MAX, |tokens| tokens.div_ceil(kernels::PAGE)),
            first: reserved_tokens / kernels::PAGE,
        };
        let (orders, queue) = mpsc::channel();
        let shared = decoder.clone();
        std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || engine::serve(&shared, &template, room, &queue))?;
        let reference = Arc::new(Version { lora: reference, ..Version::default() });
        let (claims, current) = (Arc::default(), RwLock::new(reference.clone()));
        Ok(Self { decoder, orders, claims, current, reference, kept_tokens })
    }

    /// The input of each block from `first` on and the output of the last, if all of the batch was
    /// sampled for a training step with just these weights.
    pub fn recall(&self, batch: &Batch, lora: &Arc<Lora>, first: usize) -> Option<Vec<Tensor<2>>> {
        let version = self.current();
        version.lora.as_ref().filter(|own| Arc::ptr_eq(own, lora))?;
        let (kept, shape) = (version.kept(), &self.decoder.shape);
        let rows = kept.find(batch)?;
        Some((first..=shape.layers).map(|level| kept.level(&rows, level, shape.hidden)).collect())
    }

    /// Has later requests answered by the weights that `make` gives. The caller holds the device's turn.
    pub fn replace(&self, number: u64, make: impl FnOnce() -> Result<Arc<Lora>>) -> Result<()> {
        // The old weights go first, and no request starts in between.
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        *current = self.reference.clone();
        let kept = Mutex::new(Kept::new(self.kept_tokens));
        *current = Arc::new(Version { lora: Some(make()?), number, kept });
        Ok(())
    }

    fn current(&self) -> Arc<Version> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Version {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    /// The past that `tokens` make, if the rows after them are to be kept: those of a training step,
    /// which is known by its [`Request::budget`].
    fn past(&self, tokens: &[u32]) -> Option<Past> {
        self.request.budget.as_ref().and_then(|_| self.version.kept().past(tokens))
    }
}

#[async_trait]
impl Sampler for LocalSampler {
    async fn sample(&self, mut request: Request) -> Result<Completion> {
        ensure_input!(!request.ids.is_empty(), "the prompt has no tokens");
        self.decoder.check_tokens(request.ids.iter().copied())?;
        let version = match request.weights {
            Weights::Reference => self.reference.clone(),
            _ => self.current(),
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
        let cache = request.conversation_cache.take();
        let make = || Claim::new(self.orders.clone(), self.claims.clone());
        let claim = cache.as_ref().and_then(|cache| cache.get_or_make(make));
        let claim = claim.map(Claim::ticket).unwrap_or_default();
        let _open = self.decoder.turns.open();
        // If the send fails, so does the wait.
        let _ = self.orders.send(Order::Sample(Box::new(Job { request, version, claim, done })));
        completion.await.context("the sampler's thread has stopped")?
    }

    async fn load(&self, adapter: &Adapter, number: u64) -> Result<()> {
        let Adapter { weights, rank, alpha, .. } = adapter;
        let Decoder { processor, shape, embeddings, turns, .. } = &*self.decoder;
        lora::check(shape, weights, *rank)?;
        embeddings.check(adapter.embeddings.as_ref())?;
        let _turn = turns.take();
        self.replace(number, || {
            Ok(Lora::new(processor, &lora::upload(processor, shape, weights, *rank)?, *alpha)?
                .into())
        })
    }

    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        Some(Arc::new(Self {
            decoder: self.decoder.clone(),
            orders: self.orders.clone(),
            claims: self.claims.clone(),
            current: RwLock::new(self.current()),
            reference: self.reference.clone(),
            kept_tokens: self.kept_tokens,
        }))
    }
}

#[cfg(test)]
mod tests {
    use kernels::Processor;
    use rlcore::{Budget, Sampling, Seed, config};
    use rltrain::Sequence;

    use super::*;
    use crate::architecture::Architecture;
    use crate::decoder::Keep;
    use crate::hub::Files;

    #[tokio::test]
    async fn what_is_kept_gives_the_learner_its_own_bits() {
        let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/qwen3");
        let (files, cpu) = (Files::Folder(golden.join("model")), Processor::cpu());
        let shape = Architecture::read(&files.required("config.json").unwrap()).unwrap();
        let template = Arc::new(ChatTemplate::load(&files, shape.context).unwrap());
        let (size, trained) = (config::Lora::default(), Adapter::read(&golden).unwrap());
        let matrices = lora::initialize(&shape, &size, Seed(0), Some(&trained)).unwrap();
        let parameters = lora::upload(&cpu, &shape, &matrices, size.rank).unwrap();
        let [lora, other] =
            [(); 2].map(|()| Arc::new(Lora::new(&cpu, &parameters, size.alpha).unwrap()));
        let mut weights = crate::weights::Weights::open(&files, &cpu, Default::default()).unwrap();
        let decoder = Arc::new(Decoder::load(&mut weights, shape, Default::default(), 16).unwrap());
        // The cache is so small that answers are evicted, and computed again.
        let sizes = Sizes {
            micro_batch_tokens: 0,
            chunk_tokens: 16,
            cache_tokens: Some(200),
            reserved_tokens: 0,
            kept_tokens: 1000,
            activation_bytes: 0,
        };
        let sampler = LocalSampler::start(decoder.clone(), template, None, sizes).unwrap();
        sampler.replace(0, || Ok(lora.clone())).unwrap();

        let mut sampling = Sampling::default();
        (sampling.ignore_stop_tokens, sampling.max_new_tokens) = (true, 40);
        let answer = async |seed: u64, budget: Option<Arc<Budget>>| {
            let prompt = Vec::from_iter((0..45).map(|at| at + u32::from(at > 40 && seed > 1)));
            let mut request = Request::new(prompt.clone(), sampling.clone(), Seed(seed));
            request.budget = budget;
            Sequence::new(&prompt, &sampler.sample(request).await.unwrap().ids).unwrap()
        };
        let of_a_step = |seed| answer(seed, Some(Arc::new(Budget::new(1000, 1))));
        let all = tokio::join!(of_a_step(0), of_a_step(1), of_a_step(2), of_a_step(3));
        let batch = Batch::new(&<[_; 4]>::from(all), 1.0);

        let learn = |blocks, known| {
            let keep = Keep { blocks, logits: false };
            let forward = decoder.forward(&batch, Some(&lora), Some(keep), known).unwrap();
            let (scores, mut sums) = (forward.scored.scores.clone(), parameters.zeros_like());
            decoder.backward(forward, &lora, scores.ones_like(), &mut sums);
            (kernels::read(&scores).unwrap(), sums.read().unwrap())
        };
        let replayed = learn(0, None);
        assert!(learn(0, Some(sampler.recall(&batch, &lora, 0).unwrap())) == replayed);
        assert!(learn(1, None) == replayed);

        assert!(sampler.recall(&batch, &other, 0).is_none());
        let evaluated = Batch::new(&[answer(4, None).await], 1.0);
        assert!(sampler.recall(&evaluated, &lora, 0).is_none());
    }
}

//! The local sampler: continuous batching over a paged KV cache, on a thread of its own.

mod activation_cache;
mod conversations;
mod detokenizer;
mod engine;
mod grammar;
mod graphs;
mod pages;
mod sequence;
mod speculation;
mod step;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak, mpsc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use burn::tensor::Tensor;
use rlcore::{Adapter, Completion, Request, Sampler, Stop, Weights, ensure_input};
use rltrain::Batch;
use tokio::sync::oneshot;

use self::activation_cache::{ActivationCache, Prefix};
use self::conversations::ConversationHandle;
use self::engine::CacheBudget;
use self::grammar::{Constraint, GrammarCompiler};
use crate::decoder::Decoder;
use crate::lora::{self, Lora};
use crate::plan::Sizes;
use crate::template::ChatTemplate;

/// The engine's thread ends when this and all its pinned copies are dropped.
pub(crate) struct LocalSampler {
    decoder: Arc<Decoder>,
    commands: mpsc::Sender<Command>,
    live_handles: Arc<AtomicUsize>,
    current: RwLock<Arc<WeightVersion>>,
    reference: Arc<WeightVersion>,
    base: Arc<WeightVersion>,
    grammars: Arc<GrammarCompiler>,
    kept_tokens: usize,
}

/// Weights to sample from. A request keeps those that it started with.
#[derive(Default)]
struct WeightVersion {
    lora: Option<Arc<Lora>>,
    number: u64,
    activations: Mutex<ActivationCache>,
}

enum Command {
    Sample(Box<Job>),
    /// A conversation has ended. The sender is dropped once its cache is.
    Prune(mpsc::Sender<()>),
}

struct Job {
    request: Request,
    version: Arc<WeightVersion>,
    constraint: Option<Constraint>,
    /// Alive while the conversation may go on.
    conversation: Weak<()>,
    /// Closed when the caller cancels.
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
        let budget = CacheBudget {
            limit: cache_tokens.map_or(usize::MAX, |tokens| tokens.div_ceil(kernels::PAGE)),
            reserved: reserved_tokens / kernels::PAGE,
        };
        let (commands, queue) = mpsc::channel();
        let grammars = Arc::new(GrammarCompiler::new(template.clone()));
        let shared = decoder.clone();
        std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || engine::run(&shared, &template, budget, &queue))?;
        let base = Arc::<WeightVersion>::default();
        let reference = match reference {
            None => base.clone(),
            lora => Arc::new(WeightVersion { lora, ..WeightVersion::default() }),
        };
        let live_handles = Arc::default();
        let current = RwLock::new(reference.clone());
        Ok(Self {
            decoder,
            commands,
            live_handles,
            current,
            reference,
            base,
            grammars,
            kept_tokens,
        })
    }

    /// The cached hidden states from block `first` on, if the whole batch was sampled for a
    /// training step with exactly these weights.
    pub fn cached_activations(
        &self,
        batch: &Batch,
        lora: &Arc<Lora>,
        first: usize,
    ) -> Option<Vec<Tensor<2>>> {
        let version = self.current();
        version.lora.as_ref().filter(|own| Arc::ptr_eq(own, lora))?;
        let activations = version.activations();
        let shape = &self.decoder.shape;
        let rows = activations.find(batch)?;
        let layer = |layer| activations.layer(&rows, layer, shape.hidden);
        Some((first..=shape.layers).map(layer).collect())
    }

    /// Serves later requests with the weights that `make` returns. The caller holds the device
    /// lock.
    pub fn replace(&self, number: u64, make: impl FnOnce() -> Result<Arc<Lora>>) -> Result<()> {
        // The old weights go first, and no request starts in between.
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        *current = self.reference.clone();
        let activations = Mutex::new(ActivationCache::new(self.kept_tokens));
        *current = Arc::new(WeightVersion { lora: Some(make()?), number, activations });
        Ok(())
    }

    fn current(&self) -> Arc<WeightVersion> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl WeightVersion {
    fn activations(&self) -> MutexGuard<'_, ActivationCache> {
        self.activations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    /// The cached prefix `tokens`, if this request's hidden states are to be cached. Only a
    /// training step's are, and only its requests have a [`Request::budget`].
    fn prefix(&self, tokens: &[u32]) -> Option<Prefix> {
        self.request.budget.as_ref().and_then(|_| self.version.activations().prefix(tokens))
    }
}

#[async_trait]
impl Sampler for LocalSampler {
    async fn sample(&self, mut request: Request) -> Result<Completion> {
        ensure_input!(!request.ids.is_empty(), "the prompt has no tokens");
        self.decoder.check_tokens(request.ids.iter().copied())?;
        let version = match request.weights {
            Weights::Reference => self.reference.clone(),
            Weights::Base => self.base.clone(),
            _ => self.current(),
        };
        let constraint = request.grammar.as_ref().map(|grammar| self.grammars.compile(grammar));
        let constraint = constraint.transpose()?;
        let room = self.decoder.shape.context.saturating_sub(request.ids.len());
        request.sampling.max_new_tokens = request.sampling.max_new_tokens.min(room);
        let has_budget =
            request.budget.as_ref().is_none_or(|all| all.allows(request.sampled_before));
        if request.sampling.max_new_tokens == 0 || !has_budget {
            return Ok(Completion::new(Vec::new(), Vec::new(), version.number, Stop::Length));
        }
        let (done, completion) = oneshot::channel();
        // Kept out of the request: dropping a handle waits for the engine, which would deadlock if
        // it dropped one itself.
        let cache = request.conversation_cache.take();
        let make = || ConversationHandle::new(self.commands.clone(), self.live_handles.clone());
        let conversation = cache.as_ref().and_then(|cache| cache.get_or_make(make));
        let conversation = conversation.map(ConversationHandle::downgrade).unwrap_or_default();
        // A teacher's requests never cease, so a checkpoint must not wait for them. The trainer pauses
        // them while it learns.
        let is_awaited = request.weights != Weights::Base;
        let _pending = is_awaited.then(|| self.decoder.device_lock.track_request());
        let job = Job { request, version, constraint, conversation, done };
        // If the send fails, so does the wait.
        let _ = self.commands.send(Command::Sample(Box::new(job)));
        completion.await.context("the sampler's thread has stopped")?
    }

    async fn load(&self, adapter: &Adapter, number: u64) -> Result<()> {
        let Adapter { weights, rank, alpha, .. } = adapter;
        let Decoder { processor, shape, embeddings, device_lock, .. } = &*self.decoder;
        lora::check(shape, weights, *rank)?;
        embeddings.check(adapter.embeddings.as_ref())?;
        let _lock = device_lock.lock();
        self.replace(number, || {
            Ok(Lora::new(processor, &lora::upload(processor, shape, weights, *rank)?, *alpha)?
                .into())
        })
    }

    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        Some(Arc::new(Self {
            decoder: self.decoder.clone(),
            commands: self.commands.clone(),
            live_handles: self.live_handles.clone(),
            current: RwLock::new(self.current()),
            reference: self.reference.clone(),
            base: self.base.clone(),
            grammars: self.grammars.clone(),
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
    use crate::decoder::SaveForBackward;
    use crate::hub::Files;
    use crate::weights::WeightLoader;

    #[tokio::test]
    async fn cached_activations_give_the_same_bits_as_a_forward_pass() {
        let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/qwen3");
        let files = Files::Folder(golden.join("model"));
        let cpu = Processor::cpu();
        let shape = Architecture::read(&files.required("config.json").unwrap()).unwrap();
        let template = Arc::new(ChatTemplate::load(&files, shape.context).unwrap());
        let size = config::Lora::default();
        let trained = Adapter::read(&golden).unwrap();
        let matrices = lora::initialize(&shape, &size, Seed(0), Some(&trained)).unwrap();
        let parameters = lora::upload(&cpu, &shape, &matrices, size.rank).unwrap();
        let [lora, other] =
            [(); 2].map(|()| Arc::new(Lora::new(&cpu, &parameters, size.alpha).unwrap()));
        let mut weights = WeightLoader::open(&files, &cpu, Default::default()).unwrap();
        let decoder = Arc::new(Decoder::load(&mut weights, shape, Default::default(), 16).unwrap());
        // The cache is so small that sequences are preempted and recomputed.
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
        let sample = async |seed: u64, budget: Option<Arc<Budget>>| {
            let prompt = Vec::from_iter((0..45).map(|at| at + u32::from(at > 40 && seed > 1)));
            let mut request = Request::new(prompt.clone(), sampling.clone(), Seed(seed));
            request.budget = budget;
            Sequence::new(&prompt, &sampler.sample(request).await.unwrap().ids).unwrap()
        };
        let of_a_step = |seed| sample(seed, Some(Arc::new(Budget::new(1000, 1))));
        let all = tokio::join!(of_a_step(0), of_a_step(1), of_a_step(2), of_a_step(3));
        let batch = Batch::new(&<[_; 4]>::from(all), 1.0);

        let learn = |blocks, cached| {
            let save = SaveForBackward { blocks, logits: false };
            let forward = decoder.forward(&batch, Some(&lora), Some(save), cached).unwrap();
            let scores = [&forward.scores.logprobs, &forward.scores.entropy].map(Vec::clone);
            let mut sums = parameters.zeros_like();
            decoder.backward(forward, &lora, &vec![[1.0; 2]; scores[0].len()], &mut sums).unwrap();
            (scores, sums.read().unwrap())
        };
        let recomputed = learn(0, None);
        assert!(
            learn(0, Some(sampler.cached_activations(&batch, &lora, 0).unwrap())) == recomputed
        );
        assert!(learn(1, None) == recomputed);

        assert!(sampler.cached_activations(&batch, &other, 0).is_none());
        let evaluated = Batch::new(&[sample(4, None).await], 1.0);
        assert!(sampler.cached_activations(&evaluated, &lora, 0).is_none());
    }
}

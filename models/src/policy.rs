//! The decoder as a [`Policy`].

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use burn::tensor::{DType, Device, Tensor};
use kernels::{Parameters, Processor};
use rlcore::config::Model;
use rlcore::{
    Adapter, Context, Matrices, NotFinite, Plugin, Sampler, Seed, Template, TokenLogprobs, Weights,
    bad_input, text,
};
use rltrain::{AdamW, Batch, Policy, Scores};
use serde::{Deserialize, Serialize};

use crate::adamw::Moments;
use crate::architecture::{Architecture, describe};
use crate::decoder::{Decoder, MIN_CHUNK};
use crate::device::{self, retryable};
use crate::embeddings::Embeddings;
use crate::fingerprint::Hashes;
use crate::lora::{self, Lora};
use crate::plan::{Plan, Sizes, Target};
use crate::sampler::LocalSampler;
use crate::template::ChatTemplate;
use crate::weights::WeightLoader;

const OPTIMIZER: &str = "optimizer.json";
const MEAN: &str = "optimizer_mean.safetensors";
const VARIANCE: &str = "optimizer_variance.safetensors";
/// After running out of memory, the planned sizes are tried again at this interval.
const RECOVERY_UPDATES: u64 = 8;

/// The `model.decoder` table. The model's settings stand in `model` itself.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DecoderConfig {
    /// Makes the weights up from the seed, to measure time and memory.
    random_weights: bool,
}

#[derive(Serialize, Deserialize)]
struct OptimizerState {
    updates: u64,
}

struct DecoderPolicy {
    model: Model,
    decoder: Arc<Decoder>,
    template: Arc<ChatTemplate>,
    sampler: Arc<LocalSampler>,
    hashes: Hashes,
    weights: Parameters,
    /// Made from `weights` when it is first needed after they change.
    current: OnceLock<Arc<Lora>>,
    /// The initial adapter; with none, the reference is the base model.
    reference: Option<Arc<Lora>>,
    gradient: Option<Parameters>,
    /// Made at the first update, so that a model which only samples does not pay for them.
    moments: Option<Moments>,
    planned: Sizes,
    /// Less than planned, for a while after memory has run out.
    sizes: Sizes,
    /// The rows of the latest pass.
    last_rows: AtomicUsize,
}

rlcore::register!(dyn Policy, "decoder", DecoderConfig);

impl Plugin<dyn Policy> for DecoderConfig {
    fn build(self, cx: &Context) -> Result<Box<dyn Policy>> {
        let model = cx.config.model.clone();
        let (files, mut shape) = describe(&model)?;
        let (processor, why) = device::processor(cx.config)?;
        let processor = processor.with_tensor_cores_for(shape.widths(), shape.heads);
        let target = Target::of(&processor, cx.config);
        let plan_for = |shape: &Architecture| {
            let plan = Plan::new(shape, cx.config, &target)?;
            plan.refusal().map_or(Ok(plan), |refusal| Err(bad_input!("{refusal}")))
        };
        // A model that cannot fit is refused before it is downloaded.
        plan_for(&shape)?;
        let template =
            ChatTemplate::load(&files, shape.context)?.with(&model.chat_template_kwargs)?;
        let initial = model.adapter.as_deref().map(Adapter::read).transpose()?;
        let mut weights = if self.random_weights {
            WeightLoader::random(&shape, Seed(cx.config.seed), &processor, model.quant)
        } else {
            WeightLoader::open(&files, &processor, model.quant)?
        };
        let saved = initial.as_ref().and_then(|adapter| adapter.embeddings.as_ref());
        let embeddings = Embeddings::choose(&mut weights, &mut shape, saved)?;
        let plan = plan_for(&shape)?;
        announce(&processor, &why, &plan, cx.config);
        let chunk = plan.sizes.chunk_tokens;
        let decoder =
            processor.persistent(|| Decoder::load(&mut weights, shape, embeddings, chunk));
        let decoder = Arc::new(decoder?);
        processor.release();
        let hashes = Hashes { weights: weights.finish()?, tokenizer: template.hash };
        let adapter =
            model.adapter.as_ref().map_or("no adapter".into(), |path| path.display().to_string());
        let origin = if self.random_weights { "random weights in the shape of " } else { "" };
        tracing::info!("loaded {origin}{} with {adapter}", model.name);
        let base = initial.as_ref().map_or("", |adapter| &adapter.base_model);
        if !base.is_empty() && Path::new(base).file_name() != Path::new(&model.name).file_name() {
            tracing::warn!("the adapter was trained on {base}, which may be another model");
        }

        let seed = Seed(cx.config.seed).child("lora", 0);
        let matrices = lora::initialize(&decoder.shape, &model.lora, seed, initial.as_ref())?;
        let weights = lora::upload(&processor, &decoder.shape, &matrices, model.lora.rank)?;
        let reference = initial.map(|_| Lora::new(&processor, &weights, model.lora.alpha));
        let reference = reference.transpose()?.map(Arc::new);
        let template = Arc::new(template);
        let sampler =
            LocalSampler::start(decoder.clone(), template.clone(), reference.clone(), plan.sizes);
        Ok(Box::new(DecoderPolicy {
            model,
            decoder,
            template,
            sampler: Arc::new(sampler?),
            hashes,
            weights,
            current: reference.clone().map_or_else(OnceLock::new, OnceLock::from),
            reference,
            gradient: None,
            moments: None,
            planned: plan.sizes,
            sizes: plan.sizes,
            last_rows: usize::MAX.into(),
        }))
    }
}

impl Policy for DecoderPolicy {
    fn logprobs(&self, batch: &Batch, weights: Weights) -> Result<Vec<f32>> {
        if batch.targets.is_empty() {
            return Ok(Vec::new());
        }
        let _lock = self.decoder.device_lock.lock_after_sampling();
        self.last_rows.store(batch.tokens.len(), Ordering::Relaxed);
        let lora = match weights {
            Weights::Reference => self.reference.clone(),
            Weights::Base => None,
            _ => Some(self.current()?),
        };
        let layers = self.decoder.shape.layers;
        let cached =
            lora.as_ref().and_then(|lora| self.sampler.cached_activations(batch, lora, layers));
        let forward = self
            .decoder
            .processor
            .pass(|| self.decoder.forward(batch, lora.as_deref(), None, cached))?;
        let logprobs = forward.scores.logprobs;
        ensure!(
            logprobs.iter().all(|value| value.is_finite()),
            NotFinite("the model's log-probs".into())
        );
        Ok(logprobs)
    }

    fn top_logprobs(&self, batch: &Batch, top_k: usize) -> Result<Vec<TokenLogprobs>> {
        if batch.targets.is_empty() {
            return Ok(Vec::new());
        }
        let _lock = self.decoder.device_lock.lock_after_sampling();
        self.last_rows.store(batch.tokens.len(), Ordering::Relaxed);
        self.decoder.processor.pass(|| self.decoder.likeliest(batch, top_k))
    }

    fn backward(
        &mut self,
        batch: &Batch,
        loss: &mut dyn FnMut(Scores) -> Result<Scores>,
    ) -> Result<()> {
        if batch.targets.is_empty() {
            return Ok(());
        }
        let (decoder, _lock) = (&self.decoder, self.decoder.device_lock.lock_after_sampling());
        self.last_rows.store(batch.tokens.len(), Ordering::Relaxed);
        let (lora, save) = (self.current()?, self.sizes.save_for_backward(decoder, batch));
        let cached = self.sampler.cached_activations(batch, &lora, 0);
        let forward =
            decoder.processor.pass(|| decoder.forward(batch, Some(&lora), Some(save), cached))?;
        // The loss has a few numbers for each token, so the host computes it.
        let [logprobs, entropy] = [&forward.scores.logprobs, &forward.scores.entropy]
            .map(|scores| Tensor::from_floats(scores.as_slice(), &Device::flex()));
        let Scores { logprobs, entropy } = loss(Scores { logprobs, entropy })?;
        let grad = kernels::read(&logprobs)?.into_iter().zip(kernels::read(&entropy)?);
        let grad = Vec::from_iter(grad.map(<[f32; 2]>::from));
        let targets = batch.targets.len();
        ensure!(
            grad.len() == targets,
            "the loss gave {} gradients for {targets} targets",
            grad.len()
        );
        let checked = decoder.processor.pass(|| {
            let sums = self.gradient.get_or_insert_with(|| self.weights.zeros_like());
            decoder.backward(forward, &lora, &grad, sums)?;
            sums.check()
        });
        checked.map_err(retryable)
    }

    fn micro_batch_tokens(&self) -> usize {
        self.sizes.micro_batch_tokens
    }

    fn shrink(&mut self) -> bool {
        let _lock = self.decoder.device_lock.lock();
        self.gradient = None;
        self.decoder.processor.release();
        if self.sizes.activation_bytes > 0 {
            self.sizes.activation_bytes = 0;
            return true;
        }
        // The limit may be far above what the batches have.
        let before = self.sizes.micro_batch_tokens.min(self.last_rows.load(Ordering::Relaxed));
        self.sizes.micro_batch_tokens = (before / 2).max(before.min(MIN_CHUNK));
        self.decoder.shrink() || self.sizes.micro_batch_tokens < before
    }

    fn make_room(&self) {
        let _lock = self.decoder.device_lock.lock();
        self.decoder.processor.make_room();
    }

    fn gradients(&self) -> Result<Matrices> {
        let _lock = self.decoder.device_lock.lock();
        match &self.gradient {
            Some(gradient) => lora::download(gradient, &self.decoder.shape),
            None => lora::download(&self.weights.zeros_like(), &self.decoder.shape),
        }
    }

    fn set_gradients(&mut self, gradients: &Matrices) -> Result<()> {
        self.gradient = Some(self.upload(gradients)?);
        Ok(())
    }

    fn step(&mut self, optimizer: &AdamW) -> Result<f64> {
        let _lock = self.decoder.device_lock.lock();
        if self.moments.is_some() && self.updates().is_multiple_of(RECOVERY_UPDATES) {
            self.sizes = self.planned;
            self.decoder.set_chunk(self.planned.chunk_tokens);
        }
        self.current.take();
        self.decoder.processor.pass(|| {
            let gradient = self.gradient.take().unwrap_or_else(|| self.weights.zeros_like());
            let moments = self.moments.get_or_insert_with(|| Moments::new(&self.weights));
            moments.update(&mut self.weights, &gradient, optimizer)
        })
    }

    fn adapter(&self) -> Result<Adapter> {
        let (Model { name, lora, .. }, _lock) = (&self.model, self.decoder.device_lock.lock());
        let matrices = lora::download(&self.weights, &self.decoder.shape)?;
        let mut adapter = Adapter::new(name, lora.rank, lora.alpha, matrices);
        adapter.embeddings.clone_from(&self.decoder.embeddings.replaced);
        Ok(adapter)
    }

    fn publish(&self, version: u64) -> Result<bool> {
        let _lock = self.decoder.device_lock.lock();
        let norm = self.decoder.processor.pass(|| self.weights.norm())?;
        ensure!(norm.is_finite(), NotFinite("the updated adapter".into()));
        self.sampler.replace(version, || self.current())?;
        Ok(true)
    }

    fn load(&mut self, adapter: &Adapter) -> Result<()> {
        self.decoder.embeddings.check(adapter.embeddings.as_ref())?;
        (self.gradient, self.current) = (None, OnceLock::new());
        self.weights = self.upload(&adapter.weights)?;
        Ok(())
    }

    fn sampler(&self) -> Arc<dyn Sampler> {
        self.sampler.clone()
    }

    fn template(&self) -> Arc<dyn Template> {
        self.template.clone()
    }

    fn fingerprint(&self) -> String {
        self.hashes.fingerprint(&self.decoder.shape)
    }

    fn hashes(&self) -> Vec<(&'static str, String)> {
        let Hashes { weights, tokenizer } = self.hashes;
        vec![("weights", weights.to_string()), ("tokenizer", tokenizer.to_string())]
    }

    fn save(&self, folder: &Path) -> Result<()> {
        let state = OptimizerState { updates: self.updates() };
        std::fs::write(folder.join(OPTIMIZER), serde_json::to_string(&state)?)?;
        if let Some(moments) = &self.moments {
            let _lock = self.decoder.device_lock.lock();
            lora::download(&moments.mean, &self.decoder.shape)?.write(&folder.join(MEAN))?;
            lora::download(&moments.variance, &self.decoder.shape)?
                .write(&folder.join(VARIANCE))?;
        }
        Ok(())
    }

    fn restore(&mut self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let OptimizerState { updates } = text::read_json(&folder.join(OPTIMIZER))?;
        let read = |file: &str| self.upload(&Matrices::read(&folder.join(file))?);
        let moments = (updates > 0)
            .then(|| anyhow::Ok(Moments { updates, mean: read(MEAN)?, variance: read(VARIANCE)? }));
        self.moments = moments.transpose()?;
        self.load(adapter)
    }
}

impl DecoderPolicy {
    /// The caller holds the device lock.
    fn current(&self) -> Result<Arc<Lora>> {
        if let Some(lora) = self.current.get() {
            return Ok(lora.clone());
        }
        let lora = Lora::new(&self.decoder.processor, &self.weights, self.model.lora.alpha);
        let lora = lora.map_err(retryable)?;
        Ok(self.current.get_or_init(|| Arc::new(lora)).clone())
    }

    fn updates(&self) -> u64 {
        self.moments.as_ref().map_or(0, |moments| moments.updates)
    }

    fn upload(&self, matrices: &Matrices) -> Result<Parameters> {
        let _lock = self.decoder.device_lock.lock();
        lora::upload(&self.decoder.processor, &self.decoder.shape, matrices, self.model.lora.rank)
    }
}

fn announce(processor: &Processor, why: &str, plan: &Plan, config: &rlcore::Config) {
    tracing::info!("running on {processor}, since {why}");
    if processor.is_gpu() {
        let kernels =
            if processor.uses_tensor_cores() { "the tensor-core" } else { "the portable" };
        tracing::info!("this model runs on {kernels} kernels");
    }
    if !config.memory.learns {
        return;
    }
    tracing::info!("{}", plan.summary());
    let tokens = plan.sizes.micro_batch_tokens;
    if tokens < config.train.micro_batch_tokens {
        tracing::warn!(
            "to fit, a micro-batch has at most {tokens} tokens, and a chunk {}",
            plan.sizes.chunk_tokens
        );
    }
    if processor.dtype() == DType::F16 {
        tracing::warn!(
            "`model.precision` is f16, in which small gradients are lost. bf16 and f32 keep them"
        );
    }
}

//! Predicting a run's memory from `config.json`, and choosing sizes that fit.

mod activations;
mod estimate;
mod sizing;

use std::fmt;

use anyhow::Result;
use burn::tensor::DType;
use kernels::{MAX_GPU_VALUES, Processor};
use rlcore::config::{Device, Quant, Settings};
use rlcore::{Adapter, ensure_input};
use serde::Serialize;

use crate::architecture::{Architecture, describe};
use crate::decoder::MIN_CHUNK;
use crate::device::{find_processor, stated_dtype, with_precision};
use crate::embeddings::Embeddings;
use crate::weights::WeightLoader;

/// The most sequences that are decoded together; the rest wait.
pub(crate) const MAX_SEQUENCES: usize = 256;
const GIB: f64 = (1u64 << 30) as f64;
/// The memory of a GPU that is not there, unless `memory.limit_gib` says.
const ASSUMED_GIB: f64 = 24.0;
/// The share of a GPU's memory that is planned with. Each tensor is an allocation of the driver's, and
/// the gaps between them take the rest.
const USABLE_SHARE: f64 = 0.95;

/// What a run will take of its device's memory, if every completion is as long as it may be.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The most at any moment.
    pub peak_bytes: u64,
    /// Whether that is within `available_bytes`, or those are unknown. A GPU keeps 5% of them spare.
    pub fits: bool,
    /// What is held at the peak.
    pub parts: Parts,
    /// What is held at the peak of each phase.
    pub phases: Phases,
    /// What is free, or `memory.limit_gib`.
    pub available_bytes: Option<u64>,
    /// What the plan is for.
    pub device: String,
    /// The sizes that it assumes, and that a run will use.
    pub sizes: Sizes,
    /// If it does not fit, what to change.
    pub advice: Option<String>,
}

/// Bytes by what holds them.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Parts {
    /// The frozen model. With a GPU, the embedding stays on the host.
    pub weights: u64,
    /// The adapter and its copies.
    pub adapter: u64,
    /// AdamW's two moments.
    pub optimizer: u64,
    /// The adapter's gradient.
    pub gradient: u64,
    /// Keys and values of the sequences being sampled.
    pub cache: u64,
    /// Block inputs, and what a pass works on.
    pub activations: u64,
    /// An allowance for the process or the driver's context.
    pub runtime: u64,
}

/// The phases of a step. Each frees its memory before the next, but with `train.staleness` the cache
/// stays.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Phases {
    /// Generating completions.
    pub sampling: Parts,
    /// The forward and backward passes.
    pub learning: Parts,
    /// Handing the adapter to the sampler, or to a file.
    pub updating: Parts,
}

/// How much is worked on at a time.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Sizes {
    /// The limit on a micro-batch. A longer sequence gets one to itself.
    pub micro_batch_tokens: usize,
    /// Rows in a prefill pass and in the MLP.
    pub chunk_tokens: usize,
    /// The limit on the KV cache; `None` if memory is unknown.
    pub cache_tokens: Option<usize>,
    /// What the KV cache takes from the start; 0 if it grows as needed.
    pub reserved_tokens: usize,
    /// The most tokens whose hidden states are cached during sampling, for the learner.
    pub kept_tokens: usize,
    /// The budget for activations that the learner saves rather than recomputes; 0 saves none.
    pub activation_bytes: u64,
}

/// What a plan needs to know of a device.
pub(crate) struct Target {
    name: String,
    gpu: bool,
    dtype: DType,
    available: Option<u64>,
}

/// The plan for these settings. It downloads `config.json` alone, and `device` may name a missing GPU.
pub fn plan(settings: &Settings) -> Result<Plan> {
    let (files, mut shape) = describe(&settings.model)?;
    // Weights that are on this machine may show that the head is not tied after all.
    if shape.tied
        && let Ok(mut weights) = WeightLoader::open(&files.local()?, &Processor::cpu(), Quant::None)
    {
        let adapter = settings.model.adapter.as_deref().and_then(|path| Adapter::read(path).ok());
        let saved = adapter.and_then(|adapter| adapter.embeddings);
        Embeddings::choose(&mut weights, &mut shape, saved.as_ref())?;
    }
    let target = match (find_processor(settings.device), settings.device) {
        (Ok((found, _)), _) => Target::of(&with_precision(found, settings)?, settings),
        (Err(_), Device::Cuda) => Target::absent("a CUDA GPU", DType::BF16, settings),
        (Err(_), Device::Wgpu) => Target::absent("a wgpu GPU", DType::F32, settings),
        (Err(error), _) => return Err(error),
    };
    Plan::new(&shape, settings, &target)
}

/// The pages to allocate when `needed` are in use. The cache grows in steps, since growing copies
/// it, and on a GPU invalidates the captured graphs.
pub(crate) fn cache_capacity(needed: usize, limit: usize, gpu: bool) -> usize {
    let step = (needed.next_power_of_two() / 16).max(if gpu { 128 } else { 16 });
    needed.next_multiple_of(step).min(limit.max(needed))
}

impl Target {
    pub fn of(processor: &Processor, settings: &Settings) -> Self {
        let available = stated_limit(settings).or_else(|| processor.free_bytes());
        Self {
            name: processor.to_string(),
            gpu: processor.is_gpu(),
            dtype: processor.dtype(),
            available,
        }
    }

    /// The bytes to plan with.
    fn room(&self) -> Option<u64> {
        self.available
            .map(|bytes| if self.gpu { (USABLE_SHARE * bytes as f64) as u64 } else { bytes })
    }

    fn absent(name: &str, usual: DType, settings: &Settings) -> Self {
        let dtype = stated_dtype(settings.model.precision).unwrap_or(usual);
        let available = stated_limit(settings).or(Some((ASSUMED_GIB * GIB) as u64));
        Self { name: format!("{name} in {}", dtype.name()), gpu: true, dtype, available }
    }
}

impl Plan {
    pub(crate) fn new(shape: &Architecture, settings: &Settings, target: &Target) -> Result<Self> {
        let per_rank: usize =
            shape.projections().map(|(_, [outputs, inputs])| outputs + inputs).sum();
        let rank = settings.model.lora.rank;
        let max = MAX_GPU_VALUES / (shape.layers * per_rank);
        ensure_input!(
            !target.gpu || rank <= max,
            "`model.lora.rank` is {rank}, but on a GPU this model's adapter can have at most {max}"
        );
        let context = shape.context;
        if settings.sampling.max_new_tokens >= context {
            tracing::info!(
                "`sampling.max_new_tokens` is {}, so completions are clamped to the model's context: {context} tokens with their prompt",
                settings.sampling.max_new_tokens
            );
        }
        let plan = Self::fitted(shape, settings, target);
        Ok(Self { advice: (!plan.fits).then(|| advice(shape, settings, target)), ..plan })
    }

    /// A one-line summary.
    pub(crate) fn summary(&self) -> String {
        let peak = Gib(self.peak_bytes);
        let device = &self.device;
        match (self.refusal(), self.available_bytes) {
            (Some(refusal), _) => format!("the run does not fit: {refusal}"),
            (None, Some(available)) => {
                format!("the run fits: at most {peak} of {} on {device}", Gib(available))
            }
            (None, None) => {
                format!("the run takes at most {peak} on {device}, whose memory is unknown")
            }
        }
    }

    /// Why a run cannot start, if it cannot.
    pub(crate) fn refusal(&self) -> Option<String> {
        let (needed, available) = (Gib(self.peak_bytes), Gib(self.available_bytes?));
        let spare = if self.peak_bytes <= available.0 { " and 5% to spare" } else { "" };
        Some(format!(
            "this needs {needed}{spare} on {}, but {available} are available. {}",
            self.device,
            self.advice.as_ref()?
        ))
    }

    fn fitted(shape: &Architecture, settings: &Settings, target: &Target) -> Self {
        let estimate = sizing::fit(shape, settings, target);
        let room = target.room().unwrap_or(u64::MAX);
        let phases = Phases {
            sampling: estimate.sampling(),
            learning: estimate.learning(),
            updating: estimate.updating(),
        };
        let parts = phases
            .named()
            .map(|(_, parts)| parts)
            .into_iter()
            .max_by_key(Parts::total)
            .unwrap_or_default();
        Self {
            peak_bytes: parts.total(),
            fits: parts.total() <= room,
            parts,
            phases,
            available_bytes: target.available,
            device: target.name.clone(),
            sizes: estimate.sizes,
            advice: None,
        }
    }
}

/// Advice on how to fit: each change that is enough by itself, or else those that are enough
/// together.
fn advice(shape: &Architecture, settings: &Settings, target: &Target) -> String {
    type Lower = fn(&mut Settings) -> Option<String>;
    fn halve(key: &str, value: &mut usize, min: usize) -> Option<String> {
        (*value > min).then(|| {
            *value = (*value / 2).max(min);
            format!("lower `{key}` to {value}")
        })
    }
    let changes: [Lower; 7] = [
        |s| {
            (std::mem::replace(&mut s.model.quant, Quant::Nf4) != Quant::Nf4)
                .then(|| "set `model.quant` to `nf4`".into())
        },
        |s| halve("sampling.max_new_tokens", &mut s.sampling.max_new_tokens, 64),
        |s| halve("model.lora.rank", &mut s.model.lora.rank, 4),
        |s| halve("memory.prompt_tokens", &mut s.memory.prompt_tokens, 256),
        |s| halve("train.staleness", &mut s.train.staleness, 0),
        |s| halve("memory.cache_tokens", &mut s.memory.cache_tokens, 256),
        |s| halve("memory.chunk_tokens", &mut s.memory.chunk_tokens, MIN_CHUNK),
    ];
    let fits = |settings: &Settings| Plan::fitted(shape, settings, target).fits;
    let enough = |lower: &Lower| {
        let mut changed = settings.clone();
        std::iter::from_fn(|| Some((lower(&mut changed)?, fits(&changed))))
            .find_map(|(phrase, fits)| fits.then_some(phrase))
    };
    let alone: Vec<_> = changes.iter().filter_map(enough).collect();
    if !alone.is_empty() {
        return format!("To fit, {}", alone.join(", or "));
    }
    let mut changed = settings.clone();
    let mut phrase = changes.map(|_| None);
    for _ in 0..usize::BITS {
        for (lower, phrase) in changes.iter().zip(&mut phrase) {
            *phrase = lower(&mut changed).or(phrase.take());
        }
        if fits(&changed) {
            return format!(
                "To fit, {}",
                phrase.into_iter().flatten().collect::<Vec<_>>().join(", and ")
            );
        }
    }
    "No setting makes it fit. Name a smaller model in `model.name`".into()
}

fn stated_limit(settings: &Settings) -> Option<u64> {
    Some((settings.memory.limit_gib * GIB) as u64).filter(|_| settings.memory.limit_gib > 0.0)
}

impl Parts {
    /// All together.
    pub fn total(&self) -> u64 {
        self.named().iter().fold(0, |sum, (_, bytes)| bytes.saturating_add(sum))
    }

    fn named(&self) -> [(&'static str, u64); 7] {
        [
            ("weights", self.weights),
            ("adapter", self.adapter),
            ("optimizer", self.optimizer),
            ("gradient", self.gradient),
            ("cache", self.cache),
            ("activations", self.activations),
            ("runtime", self.runtime),
        ]
    }
}

impl Phases {
    fn named(&self) -> [(&'static str, Parts); 3] {
        [("sampling", self.sampling), ("learning", self.learning), ("updating", self.updating)]
    }
}

struct Gib(u64);

impl fmt::Display for Gib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} GiB", self.0 as f64 / GIB)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = self.phases.named();
        let mut line = |name: &str, cells: [String; 3]| {
            writeln!(f, "{name:<12}{}", cells.map(|cell| format!("{cell:>12}")).concat())
        };
        line("", phases.map(|(name, _)| name.into()))?;
        for (row, (name, _)) in self.parts.named().into_iter().enumerate() {
            line(name, phases.map(|(_, parts)| Gib(parts.named()[row].1).to_string()))?;
        }
        line("total", phases.map(|(_, parts)| Gib(parts.total()).to_string()))?;
        let Sizes { micro_batch_tokens, chunk_tokens, cache_tokens, .. } = self.sizes;
        let cache =
            cache_tokens.map_or(String::new(), |max| format!(", at most {max} in the cache"));
        writeln!(
            f,
            "\nat most {micro_batch_tokens} tokens in a micro-batch, {chunk_tokens} in a chunk{cache}"
        )?;
        f.write_str(&self.summary())
    }
}

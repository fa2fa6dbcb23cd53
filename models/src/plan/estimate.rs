//! The bytes that each phase holds. They are counted in f64, which no setting overflows.

use kernels::{NF4_BLOCK, PAGE};
use rlcore::config::{Quant, Settings, Train};

use super::activations::{ActivationBytes, Kernels, PassShape};
use super::{MAX_SEQUENCES, Parts, Sizes, Target, cache_capacity};
use crate::architecture::Architecture;
use crate::decoder::SaveForBackward;

/// The driver's context and the compiled kernels. It is an allowance, and was not measured.
const GPU_RUNTIME: f64 = 450e6;
/// The program and its threads, and for each token of the vocabulary the tokenizer's tables.
const CPU_RUNTIME: [f64; 2] = [90e6, 600.0];
/// Bytes that the CPU's allocator holds for each byte of activations, since it releases freed
/// memory only after a second.
const CPU_SLACK: f64 = 1.25;
/// The KV cache and saved activations each take at most this share of their phase's free memory.
pub(super) const SPARE_SHARE: f64 = 0.9;

pub(super) struct Estimate<'a> {
    pub shape: &'a Architecture,
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub sizes: Sizes,
}

impl Estimate<'_> {
    /// The tokens of a prompt and one completion.
    pub fn longest(&self) -> usize {
        self.prompt() + self.completion()
    }

    /// The tokens of a prompt and all its group's completions.
    pub fn group_rows(&self) -> usize {
        self.prompt() + self.settings.sampling.group_size * self.completion()
    }

    /// One page of every layer's cache.
    pub fn page_bytes(&self) -> f64 {
        self.shape.layers as f64 * self.shape.heads.page_len() as f64 * self.size()
    }

    /// The pages that the cache takes, and whether sequences may have to wait for them.
    pub fn cache_pages(&self) -> (usize, bool) {
        let Settings { sampling, eval, .. } = self.settings;
        let pages = |sequences: usize, group: usize| {
            sequences.div_ceil(group) * self.prompt().div_ceil(PAGE)
                + sequences * (self.completion() - 1).div_ceil(PAGE)
        };
        let held_out =
            if eval.tasks.is_empty() { 0 } else { pages(self.max_concurrent(), eval.samples) };
        let wanted = pages(self.episodes(), sampling.group_size).max(held_out);
        let limit = self.sizes.cache_tokens.map_or(usize::MAX, |tokens| tokens.div_ceil(PAGE));
        (cache_capacity(wanted.min(limit).max(pages(1, 1)), limit, self.target.gpu), wanted > limit)
    }

    pub fn sampling(&self) -> Parts {
        let (pages, is_short) = self.cache_pages();
        // A preempted sequence is recomputed as one long prompt.
        let rows = if is_short { self.longest() } else { self.prompt() };
        let prefill = self.activations().prefill(PassShape { longest: rows, ..self.work(rows) });
        let activations =
            (prefill + self.activations().decoding(self.episodes()) + self.cached_bytes()) as u64;
        // With `train.staleness`, sampling runs between the learner's micro-batches.
        let gradient = if self.steps_ahead() > 0 { self.gradient() } else { 0 };
        let cache = (pages as f64 * self.page_bytes()) as u64;
        Parts { cache, gradient, activations, ..self.persistent() }
    }

    pub fn learning(&self) -> Parts {
        self.learning_of(self.micro_batch())
    }

    /// With a micro-batch of this many rows.
    pub fn learning_of(&self, rows: usize) -> Parts {
        let Settings { memory, train, .. } = self.settings;
        if !memory.learns {
            return self.persistent();
        }
        let (counts, work) = (self.activations(), self.work(rows));
        let pass = counts
            .learning(work, SaveForBackward::default())
            .max(self.sizes.activation_bytes as f64);
        let activations =
            (pass * if self.target.gpu { 1.0 } else { CPU_SLACK } + self.cached_bytes()) as u64;
        let persistent = self.persistent();
        // After a step's first update, the learner's copy is no longer the sampler's.
        let copy =
            if self.target.gpu && train.epochs * train.minibatches > 1 { self.copy() } else { 0.0 };
        let adapter = persistent.adapter.saturating_add(copy as u64);
        Parts {
            adapter,
            gradient: self.gradient(),
            cache: self.retained_cache(),
            activations,
            ..persistent
        }
    }

    /// An adapter that is saved or loaded passes through one more copy.
    pub fn updating(&self) -> Parts {
        let persistent = self.persistent();
        let adapter = persistent.adapter.saturating_add(self.gradient());
        Parts {
            adapter,
            cache: self.retained_cache(),
            activations: self.cached_bytes() as u64,
            ..persistent
        }
    }

    /// The budget for saved activations that minimises recomputation, within most of the spare
    /// memory; 0 saves none. Micro-batches of one chunk save none, so that a small job stays small.
    pub fn activation_bytes(&self, room: u64) -> u64 {
        let counts = self.activations();
        let work = self.work(self.micro_batch());
        let learning = self.learning();
        let is_large = work.rows > self.sizes.chunk_tokens;
        if !(self.uses_tensor_cores() && self.settings.memory.learns && is_large) {
            return 0;
        }
        let spare = SPARE_SHARE * room.saturating_sub(learning.total()) as f64;
        counts.learning(work, counts.savable(work, learning.activations as f64 + spare)).ceil()
            as u64
    }

    pub fn uses_tensor_cores(&self) -> bool {
        kernels::suits_tensor_cores(self.target.dtype, self.shape.widths(), self.shape.heads)
    }

    /// How many tokens the activation cache may hold, in a tenth of the spare memory. It is 0
    /// unless a whole step fits, and unless the learner would compute the same bits: on the CPU,
    /// with the weights that sampled.
    pub fn cacheable_tokens(&self, room: u64) -> usize {
        let totals = [self.sampling(), self.learning(), self.updating()].map(|parts| parts.total());
        let spare = room.saturating_sub(totals.into_iter().max().unwrap_or(0));
        let rows = 0.1 * spare as f64 / self.activations().hidden_states();
        let is_of_use = self.settings.memory.learns && self.steps_ahead() == 0 && !self.target.gpu;
        if is_of_use && rows >= self.step_rows() { rows as usize } else { 0 }
    }

    fn cached_bytes(&self) -> f64 {
        self.step_rows().min(self.sizes.kept_tokens as f64) * self.activations().hidden_states()
    }

    fn max_concurrent(&self) -> usize {
        self.settings.train.concurrency.saturating_mul(1 + self.steps_ahead()).min(MAX_SEQUENCES)
    }

    /// The episodes that are decoded together.
    fn episodes(&self) -> usize {
        let Settings { train, sampling, .. } = self.settings;
        let in_flight = sampling.group_size * (1 + self.steps_ahead());
        train.tasks_per_step().saturating_mul(in_flight).min(self.max_concurrent())
    }

    fn step_rows(&self) -> f64 {
        self.settings.train.tasks_per_step() as f64 * self.group_rows() as f64
    }

    fn steps_ahead(&self) -> usize {
        if self.settings.memory.learns { self.settings.train.staleness } else { 0 }
    }

    /// The KV cache that later steps hold while this one learns.
    fn retained_cache(&self) -> u64 {
        if self.steps_ahead() > 0 { self.sampling().cache } else { 0 }
    }

    fn gradient(&self) -> u64 {
        (4.0 * self.adapter_len()) as u64
    }

    fn persistent(&self) -> Parts {
        let (shape, gpu, learns) = (self.shape, self.target.gpu, self.settings.memory.learns);
        let dense = if gpu { self.size() } else { shape.stored.size() as f64 };
        let linear = if self.quantized() { 0.5 + 4.0 / NF4_BLOCK as f64 } else { dense };
        let tables = if gpu || shape.tied { 1.0 } else { 2.0 }
            * shape.vocabulary as f64
            * shape.hidden as f64;
        // The sampler has a copy, and so has the reference if that is an adapter.
        let copies = f64::from(learns) + f64::from(self.settings.model.adapter.is_some());
        // Each step that samples ahead has its own copy, and the host keeps those and the newest
        // for checkpoints.
        let ahead = self.steps_ahead() as f64;
        let on_host = if gpu || ahead == 0.0 { 0.0 } else { ahead + 1.0 };
        let runtime = if gpu {
            GPU_RUNTIME
        } else {
            CPU_RUNTIME[0] + CPU_RUNTIME[1] * shape.vocabulary as f64
        };
        Parts {
            weights: (self.over_linears(|outputs, inputs| outputs * inputs) * linear
                + shape.dense_weights(self.uses_tensor_cores()) * (dense - linear)
                + tables * dense) as u64,
            adapter: (self.adapter_len() * (4.0 + 4.0 * on_host + (copies + ahead) * self.size()))
                as u64,
            optimizer: (self.adapter_len() * 8.0 * f64::from(learns)) as u64,
            runtime: runtime as u64,
            ..Parts::default()
        }
    }

    /// The rows of the largest micro-batch. A group's prompt is stored once, and short completions
    /// may fill it right up to the limit.
    fn micro_batch(&self) -> usize {
        let group = self.group_rows();
        let joined = match self.settings.train.micro_batch_tokens {
            0 => group.max(Train::JOINED_TOKENS),
            stated => stated,
        };
        (self.groups() * group).min(joined).min(self.sizes.micro_batch_tokens).max(self.longest())
    }

    fn groups(&self) -> usize {
        let train = &self.settings.train;
        train.batch_size.min(train.tasks_per_step().div_ceil(train.minibatches))
    }

    fn work(&self, rows: usize) -> PassShape {
        let completions = self.groups() * self.settings.sampling.group_size * self.completion();
        let targets = completions.min(rows.saturating_sub(self.prompt()));
        PassShape {
            rows,
            targets,
            longest: self.longest(),
            span: self.prompt().max(self.completion()),
        }
    }

    fn activations(&self) -> ActivationBytes<'_> {
        let kernels = match (self.target.gpu, self.uses_tensor_cores()) {
            (false, _) => Kernels::Cpu,
            (true, false) => Kernels::Portable { dequantizes: self.quantized() },
            (true, true) => Kernels::TensorCore,
        };
        ActivationBytes {
            shape: self.shape,
            kernels,
            size: self.size(),
            chunk: self.sizes.chunk_tokens,
        }
    }

    /// The bytes of the adapter in the kernels' layout.
    fn copy(&self) -> f64 {
        self.adapter_len() * self.size()
    }

    fn adapter_len(&self) -> f64 {
        self.settings.model.lora.rank as f64 * self.over_linears(|outputs, inputs| outputs + inputs)
    }

    fn over_linears(&self, count: impl Fn(f64, f64) -> f64) -> f64 {
        let block = self
            .shape
            .projections()
            .map(|(_, [outputs, inputs])| count(outputs as f64, inputs as f64));
        self.shape.layers as f64 * block.sum::<f64>()
    }

    fn quantized(&self) -> bool {
        self.shape.quantized || self.settings.model.quant == Quant::Nf4
    }

    /// The bytes of one activation.
    fn size(&self) -> f64 {
        self.target.dtype.size() as f64
    }

    fn prompt(&self) -> usize {
        self.settings.memory.prompt_tokens.min(self.shape.context - 1)
    }

    fn completion(&self) -> usize {
        self.settings.sampling.max_new_tokens.min(self.shape.context - self.prompt())
    }
}

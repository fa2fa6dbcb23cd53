//! The bytes that each phase holds. The counts follow the tensors that `block.rs` and the kernels keep
//! alive, so a change there is a change here. They are f64, which no setting overflows.

use kernels::{NF4_BLOCK, PAGE};
use rlcore::config::{Quant, Settings};

use super::{Parts, Sizes, Target, cache_room, piece};
use crate::architecture::Architecture;
use crate::sampler::MAX_SEQUENCES;

/// The driver's context and the compiled kernels. It is an allowance, and was not measured.
const GPU_RUNTIME: f64 = 450e6;
/// The program and its threads, and for each token of the vocabulary the tokenizer's tables.
const CPU_RUNTIME: [f64; 2] = [90e6, 600.0];
/// What the CPU's allocator holds for each byte of activations: freed ones stay for a second.
const CPU_SLACK: f64 = 1.25;

pub(super) struct Estimate<'a> {
    pub shape: &'a Architecture,
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub sizes: Sizes,
}

/// The bytes of one row of each kind of activation.
struct Widths {
    hidden: f64,
    inner: f64,
    queries: f64,
    keys: f64,
}

impl Estimate<'_> {
    /// A prompt with its answer.
    pub fn longest(&self) -> usize {
        self.prompt() + self.answer()
    }

    /// One page of every layer's cache.
    pub fn page_bytes(&self) -> f64 {
        self.shape.layers as f64 * self.shape.heads.page_len() as f64 * self.size()
    }

    pub fn sampling(&self) -> Parts {
        let Settings { train, sampling, eval, .. } = self.settings;
        let steps = 1 + self.steps_ahead();
        let at_once = train.concurrency.saturating_mul(steps).min(MAX_SEQUENCES);
        let pages = |sequences: usize, group: usize| {
            sequences.div_ceil(group) * self.prompt().div_ceil(PAGE)
                + sequences * (self.answer() - 1).div_ceil(PAGE)
        };
        let episodes = train.tasks_per_step().saturating_mul(sampling.group_size * steps);
        let held_out = if eval.tasks.is_empty() { 0 } else { pages(at_once, eval.samples) };
        let wanted = pages(episodes.min(at_once), sampling.group_size).max(held_out);
        let limit = self.sizes.cache_tokens.map_or(usize::MAX, |tokens| tokens.div_ceil(PAGE));
        let room = cache_room(wanted.min(limit).max(pages(1, 1)), limit, self.target.gpu);

        // A sequence that had to leave the cache comes back as one long prompt.
        let prefill = if wanted > limit { self.longest() } else { self.prompt() };
        let (rows, w) = (prefill.min(self.sizes.chunk_tokens) as f64, self.widths());
        let mlp = rows * (2.0 * w.inner + 2.0 * w.hidden) + self.dequantized().max(rows * w.inner);
        let attention =
            rows * (2.0 * w.hidden + 2.0 * w.queries) + self.scores(prefill, 4.0 + self.size());
        let logits = (episodes.min(at_once) * self.shape.vocabulary) as f64 * 4.0;
        let activations = (mlp.max(attention) + logits + self.kept()) as u64;
        // With steps ahead, it samples between the learner's micro-batches.
        let gradient = if steps > 1 { self.gradient() } else { 0 };
        let cache = (room as f64 * self.page_bytes()) as u64;
        Parts { cache, gradient, activations, ..self.lasting() }
    }

    /// The height of the backward pass: the output layer, or the last block's MLP or attention.
    pub fn learning(&self) -> Parts {
        if !self.settings.memory.learns {
            return self.lasting();
        }
        let (w, gpu, [rows, targets]) = (self.widths(), self.target.gpu, self.micro_batch());
        let saved =
            rows * (self.shape.layers as f64 * w.hidden + 4.0 * self.shape.heads.size as f64);
        let logits =
            targets.min(piece(self.sizes.chunk_tokens) as f64) * self.shape.vocabulary as f64;
        let head = 3.0 * targets * w.hidden
            + if gpu { logits * (4.0 + self.size()) } else { targets * w.hidden };

        // The gradient, the normed input, and queries, keys and values before and after their norm.
        let normed = if self.shape.head_norms { w.queries + w.keys } else { 0.0 };
        let held = rows * (2.0 * w.hidden + w.queries + 2.0 * w.keys + normed);
        let chunk = rows.min(self.sizes.chunk_tokens as f64);
        let mlp = rows * (w.queries + w.hidden)
            + chunk * (4.0 * w.inner + w.hidden)
            + self.dequantized().max(chunk * w.inner);
        let attention = match gpu {
            true => {
                let keys = 2.0 * w.keys * (1.0 + 4.0 / self.size());
                rows * (2.0 * w.queries + keys)
                    + self.scores(self.longest(), 8.0 + 2.0 * self.size())
            }
            false => rows * (5.0 * w.queries + 6.0 * w.keys),
        };
        let activations = ((saved + head.max(held + mlp.max(attention)))
            * if gpu { 1.0 } else { CPU_SLACK }
            + self.kept()) as u64;
        Parts { gradient: self.gradient(), cache: self.kept_cache(), activations, ..self.lasting() }
    }

    /// The adapter passes through one more copy on the host.
    pub fn updating(&self) -> Parts {
        let (lasting, copy) =
            (self.lasting(), if self.target.gpu { 0.0 } else { 4.0 * self.adapter_len() });
        let adapter = lasting.adapter.saturating_add(copy as u64);
        Parts { adapter, cache: self.kept_cache(), activations: self.kept() as u64, ..lasting }
    }

    /// The rows that the sampler may keep for the learner, in a tenth of the memory that is spare.
    /// Part of a step is of no use, and neither are rows that the learner would round otherwise or
    /// compute with newer weights.
    pub fn keepable(&self, room: u64) -> usize {
        let totals = [self.sampling(), self.learning(), self.updating()].map(|parts| parts.total());
        let spare = room.saturating_sub(totals.into_iter().max().unwrap_or(0));
        let rows = 0.1 * spare as f64 / self.kept_row();
        let is_of_use = self.settings.memory.learns && self.steps_ahead() == 0 && !self.target.gpu;
        if is_of_use && rows >= self.step_rows() { rows as usize } else { 0 }
    }

    fn kept(&self) -> f64 {
        self.step_rows().min(self.sizes.kept_tokens as f64) * self.kept_row()
    }

    fn kept_row(&self) -> f64 {
        (self.shape.layers as f64 + 1.0) * self.widths().hidden
    }

    fn step_rows(&self) -> f64 {
        let Settings { train, sampling, .. } = self.settings;
        let answers = sampling.group_size as f64 * self.answer() as f64;
        train.tasks_per_step() as f64 * (self.prompt() as f64 + answers)
    }

    fn steps_ahead(&self) -> usize {
        if self.settings.memory.learns { self.settings.train.staleness } else { 0 }
    }

    /// What later steps have in the cache while this one learns.
    fn kept_cache(&self) -> u64 {
        if self.steps_ahead() > 0 { self.sampling().cache } else { 0 }
    }

    fn gradient(&self) -> u64 {
        (4.0 * self.adapter_len()) as u64
    }

    fn lasting(&self) -> Parts {
        let (shape, gpu, learns) = (self.shape, self.target.gpu, self.settings.memory.learns);
        let dense = if gpu { self.size() } else { shape.stored.size() as f64 };
        let linear = if self.quantized() { 0.5 + 4.0 / NF4_BLOCK as f64 } else { dense };
        let tables = if gpu || shape.tied { 1.0 } else { 2.0 }
            * shape.vocabulary as f64
            * shape.hidden as f64;
        // The sampler has a copy, and so has the reference if that is an adapter.
        let copies = f64::from(learns) + f64::from(self.settings.model.adapter.is_some());
        // Each step ahead has its own, and the host keeps those and the newest for checkpoints.
        let ahead = self.steps_ahead() as f64;
        let kept = if gpu || ahead == 0.0 { 0.0 } else { ahead + 1.0 };
        let runtime = if gpu {
            GPU_RUNTIME
        } else {
            CPU_RUNTIME[0] + CPU_RUNTIME[1] * shape.vocabulary as f64
        };
        Parts {
            weights: (self.over_linears(|outputs, inputs| outputs * inputs) * linear
                + tables * dense) as u64,
            adapter: (self.adapter_len() * (4.0 + 4.0 * kept + (copies + ahead) * self.size()))
                as u64,
            optimizer: (self.adapter_len() * 8.0 * f64::from(learns)) as u64,
            runtime: runtime as u64,
            ..Parts::default()
        }
    }

    /// The rows and the targets of the largest micro-batch. A group's prompt stands once, and answers
    /// that end early may fill it to the brim.
    fn micro_batch(&self) -> [f64; 2] {
        let Settings { train, sampling, .. } = self.settings;
        let groups = train.batch_size.min(train.tasks_per_step().div_ceil(train.minibatches));
        let answers = groups * sampling.group_size * self.answer();
        let rows = (groups * self.prompt() + answers)
            .min(self.sizes.micro_batch_tokens)
            .max(self.longest());
        [rows, answers.min(rows - self.prompt())].map(|count| count as f64)
    }

    /// On a GPU, a sequence's gathered keys and values, and a piece of its scores at `bytes` each.
    fn scores(&self, len: usize, bytes: f64) -> f64 {
        let rows = piece(self.sizes.chunk_tokens).min(self.prompt().max(self.answer())).min(len);
        let each = rows.next_multiple_of(16) as f64 * self.shape.heads.queries as f64 * bytes;
        f64::from(self.target.gpu)
            * len.next_multiple_of(128) as f64
            * (each + 2.0 * self.widths().keys)
    }

    /// On a GPU, the largest matrix while it is dequantised.
    fn dequantized(&self) -> f64 {
        f64::from(self.target.gpu && self.quantized())
            * self.shape.hidden as f64
            * self.widths().inner
    }

    fn widths(&self) -> Widths {
        let Architecture { hidden, intermediate, heads, .. } = *self.shape;
        let [hidden, inner, queries, keys] =
            [hidden, intermediate, heads.queries * heads.size, heads.keys * heads.size]
                .map(|len| len as f64 * self.size());
        Widths { hidden, inner, queries, keys }
    }

    fn adapter_len(&self) -> f64 {
        self.settings.model.lora.rank as f64 * self.over_linears(|outputs, inputs| outputs + inputs)
    }

    fn over_linears(&self, count: impl Fn(f64, f64) -> f64) -> f64 {
        let block = self
            .shape
            .projections()
            .map(|(_, [outputs, inputs])| count(outputs as f64, inputs as f64));
        self.shape.layers as f64 * block.iter().sum::<f64>()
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

    fn answer(&self) -> usize {
        self.settings.sampling.max_new_tokens.min(self.shape.context - self.prompt())
    }
}

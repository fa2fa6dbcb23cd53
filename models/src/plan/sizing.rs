//! Choosing sizes that fit.

use kernels::{MAX_GPU_VALUES, PAGE};
use rlcore::config::{Settings, Train};

use super::estimate::{Estimate, SPARE_SHARE};
use super::{Parts, Sizes, Target};
use crate::architecture::Architecture;
use crate::decoder::MIN_CHUNK;

/// The tensor cores' kernels dequantise nothing, and larger chunks only fill the GPU more evenly.
const TENSOR_CORE_CHUNK: usize = 4096;
/// Where the plan sets the limit on a micro-batch, it is at most this.
const MAX_MICRO_BATCH: usize = 32_768;
/// The most of the spare memory that whole groups take on the CPU, where running out ends the process.
const CPU_GROUP_SHARE: f64 = 0.5;

/// Fits learning with a small micro-batch, and gives the KV cache what is left. Whole groups and
/// saved activations then get what is still spare.
pub(super) fn fit<'a>(
    shape: &'a Architecture,
    settings: &'a Settings,
    target: &'a Target,
) -> Estimate<'a> {
    let stated = settings.train.micro_batch_tokens;
    let room = target.room().unwrap_or(u64::MAX);
    let sizes = Sizes {
        micro_batch_tokens: if stated == 0 { Train::JOINED_TOKENS } else { stated },
        chunk_tokens: settings.memory.chunk_tokens,
        cache_tokens: None,
        reserved_tokens: 0,
        kept_tokens: 0,
        activation_bytes: 0,
    };
    let mut estimate = Estimate { shape, settings, target, sizes };
    estimate.fit_learning(room);
    estimate.fit_cache(room);
    if stated == 0 {
        estimate.fit_groups(room);
    }
    if estimate.uses_tensor_cores() && settings.memory.learns {
        estimate.sizes.reserved_tokens = estimate.cache_pages().0 * PAGE;
    }
    if target.available.is_some() {
        estimate.sizes.kept_tokens = estimate.cacheable_tokens(room);
        estimate.sizes.activation_bytes = estimate.activation_bytes(room);
    }
    estimate
}

impl Estimate<'_> {
    /// Lowers the micro-batch and then the chunk.
    fn fit_learning(&mut self, room: u64) {
        let (chooses_chunk, longest) = (self.sizes.chunk_tokens == 0, self.longest());
        if chooses_chunk {
            // The MLP's four wide tensors then take about as much as one dequantised matrix of a 7B model.
            let usual =
                (1 << (20_000_000 / self.shape.intermediate).max(1).ilog2()).clamp(MIN_CHUNK, 2048);
            self.sizes.chunk_tokens =
                if self.uses_tensor_cores() { TENSOR_CORE_CHUNK } else { usual };
        }
        // Plan for the smallest KV cache: preempted sequences are then recomputed, which takes the
        // most other memory.
        self.sizes.cache_tokens = Some(longest);
        while self.learning().total() > room {
            let sizes = &mut self.sizes;
            if sizes.micro_batch_tokens > longest {
                sizes.micro_batch_tokens = (sizes.micro_batch_tokens / 2).max(longest);
            } else if chooses_chunk && sizes.chunk_tokens > MIN_CHUNK {
                sizes.chunk_tokens /= 2;
            } else {
                break;
            }
        }
    }

    fn fit_cache(&mut self, room: u64) {
        self.sizes.cache_tokens = Some(self.longest());
        let phases = [self.sampling(), self.learning(), self.updating()];
        let cached = phases.into_iter().filter(|parts| parts.cache > 0);
        let beside = cached.map(|parts| Parts { cache: 0, ..parts }.total()).max();
        let left = room.saturating_sub(beside.unwrap_or(0));
        let fitting = (SPARE_SHARE * left as f64 / self.page_bytes()) as usize * PAGE;
        let tokens = match self.settings.memory.cache_tokens {
            0 => self.target.available.map(|_| fitting.max(self.longest().next_multiple_of(PAGE))),
            stated => Some(stated),
        };
        let max = MAX_GPU_VALUES / self.shape.heads.page_len() * PAGE;
        self.sizes.cache_tokens =
            tokens.map(|tokens| if self.target.gpu { tokens.min(max) } else { tokens });
    }

    /// Raises the micro-batch limit in two stages: to a whole group, beside the expected KV cache;
    /// and then for prompts that are longer than assumed, beside the largest that the cache may
    /// become.
    fn fit_groups(&mut self, room: u64) {
        let spare = room.saturating_sub(self.learning().total()) as f64;
        let ceiling =
            room - (spare * if self.target.gpu { 0.0 } else { 1.0 - CPU_GROUP_SHARE }) as u64;
        self.raise_micro_batch(self.group_rows().next_multiple_of(MIN_CHUNK), ceiling);
        self.fit_cache(room);
        let (expected, limit) = (self.learning().cache, self.sizes.cache_tokens.unwrap_or(0));
        let growth = (limit.div_ceil(PAGE) as f64 * self.page_bytes()) as u64;
        let growth = if expected > 0 { growth.saturating_sub(expected) } else { 0 };
        self.raise_micro_batch(MAX_MICRO_BATCH, ceiling.saturating_sub(growth));
    }

    fn raise_micro_batch(&mut self, max: usize, ceiling: u64) {
        let limits = Vec::from_iter((MIN_CHUNK..=max.min(MAX_MICRO_BATCH)).step_by(MIN_CHUNK));
        let fitting = limits.partition_point(|rows| self.learning_of(*rows).total() <= ceiling);
        self.sizes.micro_batch_tokens = self.sizes.micro_batch_tokens.max(fitting * MIN_CHUNK);
    }
}

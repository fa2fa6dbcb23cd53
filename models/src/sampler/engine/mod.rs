//! The engine: continuous batching, in which requests join and leave between any two tokens.
//!
//! A request waits until the KV cache has room for it. When the running sequences outgrow the
//! cache, the shortest is preempted, and recomputed later from its tokens. A conversation's pages
//! stay cached between its turns, until a running request needs the room.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use anyhow::Result;
use burn::tensor::Tensor;
use kernels::{DeviceError, KvCache, Layout, PAGE, Processor, Run};
use rlcore::Stop;

use super::conversations::IdleConversations;
use super::grammar;
use super::graphs::GraphCache;
use super::pages::PagePool;
use super::sequence::Sequence;
use super::speculation::GroupCorpora;
use super::step::{Sampled, Step};
use super::{Command, Job};
use crate::decoder::Decoder;
use crate::plan::{MAX_SEQUENCES, cache_capacity};
use crate::template::ChatTemplate;

/// A whole chunk would take the CPU seconds, during which it could not notice a cancellation.
const CPU_PREFILL_ROWS: usize = 512;

/// The size of the KV caches, in pages.
#[derive(Clone, Copy)]
pub(super) struct CacheBudget {
    /// A sequence that runs alone may exceed it.
    pub limit: usize,
    /// Allocated up front, since growing invalidates the captured graphs.
    pub reserved: usize,
}

struct Engine<'a> {
    decoder: &'a Decoder,
    template: &'a ChatTemplate,
    caches: Vec<KvCache>,
    /// The pages that are allocated.
    capacity: usize,
    budget: CacheBudget,
    /// How many rows a step of this many sequences has free for draft tokens.
    spare_rows: fn(&Processor, usize) -> usize,
    groups: GroupCorpora,
    pool: PagePool,
    /// `None` unless the decoder uses graphs.
    graphs: Option<GraphCache>,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    ended: Vec<(Sequence, Result<Stop>)>,
    conversations: IdleConversations,
}

/// Runs commands until their senders are dropped. The KV cache is freed before the last completion
/// is sent or the last conversation is released, so that learning has its memory.
pub(super) fn run(
    decoder: &Decoder,
    template: &ChatTemplate,
    budget: CacheBudget,
    queue: &Receiver<Command>,
) {
    let mut engine = Engine::new(decoder, template, budget);
    let mut pruned = Vec::new();
    loop {
        let is_idle = |engine: &Engine| engine.waiting.is_empty() && engine.running.is_empty();
        let awaited = match is_idle(&engine).then(|| queue.recv()) {
            Some(Err(_)) => return,
            awaited => awaited.and_then(Result::ok),
        };
        let _lock = decoder.device_lock.lock();
        if !is_idle(&engine) {
            engine.advance();
        }
        for command in awaited.into_iter().chain(queue.try_iter()) {
            match command {
                Command::Sample(job) => engine.add_request(*job),
                Command::Prune(done) => pruned.push(done),
            }
        }
        engine.conversations.prune();
        engine.graphs.iter_mut().for_each(GraphCache::prune);
        if is_idle(&engine) && engine.conversations.is_empty() {
            if engine.capacity > 0 {
                engine.free_cache();
            }
            engine.budget = budget;
            engine.pool = PagePool::default();
        }
        engine.ended.drain(..).for_each(|(sequence, stop)| sequence.finish(stop));
        pruned.clear();
    }
}

impl<'a> Engine<'a> {
    fn new(decoder: &'a Decoder, template: &'a ChatTemplate, budget: CacheBudget) -> Self {
        let graphs = decoder.uses_graphs.load(Ordering::Relaxed).then(GraphCache::default);
        Self {
            decoder,
            template,
            caches: decoder.caches(),
            capacity: 0,
            budget,
            spare_rows: Processor::spare_rows,
            groups: GroupCorpora::default(),
            pool: PagePool::default(),
            graphs,
            waiting: VecDeque::new(),
            running: Vec::new(),
            ended: Vec::new(),
            conversations: IdleConversations::default(),
        }
    }

    fn add_request(&mut self, job: Job) {
        let drafts = (self.spare_rows)(&self.decoder.processor, 1) > 0;
        let proposer = drafts.then(|| self.groups.join(&job.request));
        self.waiting.push_back(Sequence::new(job, proposer));
    }

    /// Prefills one request, or else decodes a token for each running one.
    fn advance(&mut self) {
        let is_wanted = |sequence: &Sequence| !sequence.job.done.is_closed();
        self.running.retain(is_wanted);
        self.waiting.retain(is_wanted);
        let done = match self.admit() {
            Some(missing) => self.prefill(&missing),
            None => self.decode(),
        };
        if let Err(failure) = done {
            self.recover(failure);
        }
    }

    /// Admits the first waiting request if there is room. It reuses the longest prefix of its
    /// prompt that a running sequence or its own previous turn has cached. Returns the tokens left
    /// to prefill: none, for all but the first of a group.
    fn admit(&mut self) -> Option<Vec<u32>> {
        let next = self.waiting.front().filter(|_| self.running.len() < MAX_SEQUENCES)?;
        let prompt = &next.job.request.ids;
        let sources =
            self.running.iter().filter(|other| Arc::ptr_eq(&other.job.version, &next.job.version));
        let shared = |other: &Sequence| {
            other.job.request.ids.iter().zip(prompt).take_while(|(a, b)| a == b).count()
        };
        let logits = |other: &Sequence| {
            other.prompt_logits.clone().filter(|_| other.job.request.ids == *prompt)
        };
        let source = sources.max_by_key(|other| (shared(other), logits(other).is_some()));
        let prompt_logits = source.and_then(logits);
        let needs_logits = prompt_logits.is_none() && next.ids.is_empty();
        let usable = prompt.len() - usize::from(needs_logits);
        let borrowed = source.map_or(0, shared).min(usable);
        let own_len = self.conversations.cached_len(&next.job).min(usable);
        let cached = borrowed.max(own_len);
        let len = prompt.len() + next.ids.len() - cached;
        // Each sequence may need a page for its very next token.
        let added = len.div_ceil(PAGE) + self.running.len() + 1;
        let is_over =
            |freed: usize| (self.pool.used() + added).saturating_sub(freed) > self.budget.limit;
        if self.running.is_empty() || !is_over(self.conversations.page_count()) {
            while is_over(0) && self.conversations.evict(&next.job.conversation) {}
        }
        if is_over(0) && !self.running.is_empty() {
            return None;
        }
        let own = self.conversations.take(&next.job, own_len).filter(|_| own_len >= borrowed);
        let pages =
            own.or_else(|| source.map(|source| source.pages.share(cached))).unwrap_or_default();
        let mut sequence = self.waiting.pop_front()?;
        sequence.pages = pages;
        sequence.prompt_logits = prompt_logits;
        let mut tokens = sequence.cached_tokens();
        let missing = tokens.split_off(cached);
        sequence.prefix = sequence.job.prefix(&tokens);
        self.running.push(sequence);
        Some(missing)
    }

    /// Prefills the newest sequence, and samples its first token unless it has one. Cancellation is
    /// checked between chunks.
    fn prefill(&mut self, missing: &[u32]) -> Result<(), DeviceError> {
        let (decoder, newest) = (self.decoder, self.running.len() - 1);
        let mut last = None;
        let max_rows = if decoder.processor.is_gpu() { usize::MAX } else { CPU_PREFILL_ROWS };
        for tokens in missing.chunks(decoder.chunk().min(max_rows)) {
            if self.running[newest].job.done.is_closed() {
                self.running.pop();
                return Ok(());
            }
            let run = self.running[newest].pages.grow(tokens.len(), &self.pool);
            let layout = self.layout(vec![run]);
            let (batch, caches) = (&mut self.running[newest..], &mut self.caches);
            let rows = decoder.processor.pass(|| extend(decoder, batch, tokens, layout, caches))?;
            kernels::check([&rows])?;
            last = Some(rows.narrow(0, tokens.len() - 1, 1));
        }
        let sequence = &mut self.running[newest];
        if sequence.ids.is_empty() {
            let computed = last.map(|row| decoder.processor.pooled_pass(|| decoder.logits(&row)));
            sequence.prompt_logits = computed.or(sequence.prompt_logits.take());
            let logits: &Tensor<2> =
                sequence.prompt_logits.as_ref().expect("`admit` leaves a token to compute");
            let constraints = [sequence.job.constraint.as_ref()];
            let logits = grammar::mask(logits.clone(), &constraints, &decoder.processor);
            let sampled = kernels::sample(&logits, &[sequence.draw(0)])?;
            self.push(newest, vec![sampled]);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<(), DeviceError> {
        let is_full = |sequence: &&Sequence| sequence.pages.is_full();
        while self.pool.used() + self.running.iter().filter(is_full).count() > self.budget.limit {
            if self.conversations.evict(&Weak::new()) {
                continue;
            } else if self.running.len() <= 1 {
                break;
            }
            let shortest = (0..self.running.len()).min_by_key(|at| self.running[*at].ids.len());
            let mut sequence = self.running.remove(shortest.unwrap_or(0));
            tracing::debug!(
                "the KV cache is full; a sequence is preempted after {} tokens",
                sequence.ids.len()
            );
            sequence.free_pages();
            self.waiting.push_front(sequence);
        }
        self.running.sort_by_key(|sequence| Arc::as_ptr(&sequence.job.version));
        let version = |sequence: &Sequence| Arc::as_ptr(&sequence.job.version);
        let batches = self.running.chunk_by(|a, b| version(a) == version(b)).map(<[_]>::len);
        let mut sampled = Vec::new();
        for count in Vec::from_iter(batches) {
            let Some(tokens) = self.step(sampled.len()..sampled.len() + count)? else {
                return Ok(());
            };
            sampled.extend(tokens);
        }
        self.push(0, sampled);
        Ok(())
    }

    /// Samples for running sequences that share their weights. `None` if all were preempted.
    fn step(&mut self, batch: Range<usize>) -> Result<Option<Vec<Sampled>>, DeviceError> {
        let (decoder, on) = (self.decoder, &self.decoder.processor);
        // A draft may take a page, but is not worth growing the cache or evicting for.
        let has_pages = self.pool.used() + 2 * self.running.len() <= self.capacity;
        let spare = if has_pages { (self.spare_rows)(on, batch.len()) } else { 0 };
        let step = Step::new(&mut self.running[batch.clone()], &self.pool, spare);
        let layout = self.layout(step.runs.clone());
        let (batch, caches) = (&mut self.running[batch], &mut self.caches[..]);
        // A graph has no place for a mask.
        let is_free = batch.iter().all(|sequence| sequence.job.constraint.is_none());
        let graph = self.graphs.as_mut().filter(|_| is_free).map_or(Ok(None), |graphs| {
            graphs.find(decoder, &batch[0].job.version, &layout, (caches, self.capacity))
        });
        let sampled = match graph {
            Ok(Some(graph)) => {
                graph.replay(decoder.inputs(&step.tokens, &layout), &layout, &step.draws)?
            }
            Ok(None) => on.pass(|| {
                let rows = extend(decoder, batch, &step.tokens, layout, caches)?;
                let constraints = batch.iter().zip(&step.runs).flat_map(|(sequence, run)| {
                    std::iter::repeat_n(sequence.job.constraint.as_ref(), run.len)
                });
                let logits = grammar::mask(decoder.logits(&rows), &Vec::from_iter(constraints), on);
                kernels::sample(&logits, &step.draws)
            })?,
            Err(DeviceError::OutOfMemory) => return Err(DeviceError::OutOfMemory),
            Err(failure) => {
                tracing::warn!("graph capture failed, so decoding is slower: {failure}");
                self.graphs = None;
                decoder.uses_graphs.store(false, Ordering::Relaxed);
                self.preempt_all();
                return Ok(None);
            }
        };
        Ok(Some(step.accepted(&sampled).collect()))
    }

    /// The layout of these runs, with room in the caches for them.
    fn layout(&mut self, runs: Vec<Run>) -> Layout {
        let layout = Layout::new(runs);
        let CacheBudget { limit, reserved } = self.budget;
        if layout.page_count() > self.capacity {
            let needed = layout.page_count().max(reserved.min(limit));
            self.capacity = cache_capacity(needed, limit, self.decoder.processor.is_gpu());
            self.graphs.iter_mut().for_each(|graphs| *graphs = GraphCache::default());
            self.decoder.reserve(&mut self.caches, self.capacity);
        }
        layout
    }

    /// Appends the sampled tokens to each running sequence from `first` on.
    fn push(&mut self, first: usize, sampled: Vec<Sampled>) {
        for (mut sequence, tokens) in self.running.split_off(first).into_iter().zip(sampled) {
            match sequence.extend(&tokens, self.template) {
                None => self.running.push(sequence),
                Some(stop) => {
                    self.conversations.insert(&mut sequence);
                    sequence.free_pages();
                    self.ended.push((sequence, stop));
                }
            }
        }
    }

    /// After any failure the KV cache may be corrupt. If a smaller cache or chunk may help, all
    /// sequences are recomputed with that; otherwise they fail.
    fn recover(&mut self, failure: DeviceError) {
        self.conversations = IdleConversations::default();
        let less = self.capacity * 3 / 4;
        let smaller_cache = self.running.len() > 1 || less >= self.pool.used().max(1);
        if failure == DeviceError::OutOfMemory && (smaller_cache || self.decoder.shrink()) {
            self.budget.limit = if smaller_cache { less } else { self.budget.limit };
            tracing::warn!("{failure} while sampling, which goes on with less at a time");
        } else {
            self.running.iter_mut().for_each(Sequence::free_pages);
            self.ended.extend(
                self.running.drain(..).map(|sequence| (sequence, Err(failure.clone().into()))),
            );
        }
        self.preempt_all();
    }

    fn preempt_all(&mut self) {
        for mut sequence in self.running.drain(..).rev() {
            sequence.free_pages();
            self.waiting.push_front(sequence);
        }
        self.free_cache();
    }

    fn free_cache(&mut self) {
        self.conversations = IdleConversations::default();
        self.graphs.iter_mut().for_each(|graphs| *graphs = GraphCache::default());
        self.caches = self.decoder.caches();
        self.capacity = 0;
        self.decoder.processor.release();
    }
}

/// [`Decoder::extend`] for sequences that share their weights. It caches the hidden states of those
/// that have a `prefix`, and in that case all have equally many of `tokens`.
fn extend(
    decoder: &Decoder,
    batch: &mut [Sequence],
    tokens: &[u32],
    layout: Layout,
    caches: &mut [KvCache],
) -> Result<Tensor<2>, DeviceError> {
    let version = batch[0].job.version.clone();
    let (x, at) = decoder.place(tokens, layout);
    let mut hidden_states = batch.iter().any(|sequence| sequence.prefix.is_some()).then(Vec::new);
    let rows = decoder.extend(x, &at, version.lora.as_deref(), caches, hidden_states.as_mut());
    let Some(hidden_states) = hidden_states else { return Ok(rows) };
    let hidden_states = hidden_states.into_iter().map(|layer| kernels::read(&layer));
    let hidden_states = hidden_states.collect::<Result<Vec<_>, DeviceError>>()?;
    let each = tokens.len() / batch.len();
    let width = decoder.shape.hidden;
    for (row, token) in tokens.iter().enumerate() {
        let parts =
            Vec::from_iter(hidden_states.iter().map(|layer| &layer[row * width..][..width]));
        let sequence = &mut batch[row / each];
        sequence.prefix =
            sequence.prefix.and_then(|prefix| version.activations().add(prefix, *token, &parts));
    }
    Ok(rows)
}

#[cfg(test)]
mod tests;

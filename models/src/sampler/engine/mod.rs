//! The decoding loop. Requests join and leave between any two tokens.
//!
//! A request waits until the cache has room for it. When the running ones outgrow the cache, the
//! shortest gives up its pages, and is computed again later from the tokens that it has. A
//! conversation's pages stay between its turns, until a request that runs needs the room.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use anyhow::Result;
use burn::tensor::Tensor;
use kernels::{Failure, KvCache, Layout, PAGE, Processor, Run};
use rlcore::Stop;

use super::drafts::Groups;
use super::pages::Pool;
use super::parking::Parking;
use super::replays::Replays;
use super::sequence::Sequence;
use super::step::{Drawn, Step};
use super::{Job, Order};
use crate::decoder::Decoder;
use crate::plan::{MAX_SEQUENCES, cache_room};
use crate::template::ChatTemplate;

/// A whole chunk would take the CPU seconds, during which it could not see that the caller has left.
const CPU_PREFILL_ROWS: usize = 512;

/// The pages of the caches.
#[derive(Clone, Copy)]
pub(super) struct CacheRoom {
    /// The most. One sequence by itself is never held back.
    pub limit: usize,
    /// What they take from the start, since growing ends every recording.
    pub first: usize,
}

struct Engine<'a> {
    decoder: &'a Decoder,
    template: &'a ChatTemplate,
    caches: Vec<KvCache>,
    /// The pages that the caches have room for, and what they may have.
    room: usize,
    allowed: CacheRoom,
    /// The rows that a step of so many sequences has for drafts.
    spare_rows: fn(&Processor, usize) -> usize,
    groups: Groups,
    pool: Pool,
    /// `None` unless the decoder records.
    replays: Option<Replays>,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    ended: Vec<(Sequence, Result<Stop>)>,
    parking: Parking,
}

/// Takes orders until their senders are dropped. The cache is freed before the last answer goes out
/// or the last conversation is let go, so that learning has its memory.
pub(super) fn serve(
    decoder: &Decoder,
    template: &ChatTemplate,
    allowed: CacheRoom,
    queue: &Receiver<Order>,
) {
    let (mut engine, mut sweeps) = (Engine::new(decoder, template, allowed), Vec::new());
    loop {
        let is_idle = |engine: &Engine| engine.waiting.is_empty() && engine.running.is_empty();
        let awaited = match is_idle(&engine).then(|| queue.recv()) {
            Some(Err(_)) => return,
            awaited => awaited.and_then(Result::ok),
        };
        let _turn = decoder.turns.take();
        if !is_idle(&engine) {
            engine.advance();
        }
        for order in awaited.into_iter().chain(queue.try_iter()) {
            match order {
                Order::Sample(job) => engine.enter(*job),
                Order::Sweep(done) => sweeps.push(done),
            }
        }
        engine.parking.sweep();
        engine.replays.iter_mut().for_each(Replays::sweep);
        if is_idle(&engine) && engine.parking.is_empty() {
            if engine.room > 0 {
                engine.free_cache();
            }
            engine.allowed = allowed;
            engine.pool = Pool::default();
        }
        engine.ended.drain(..).for_each(|(sequence, stop)| sequence.finish(stop));
        sweeps.clear();
    }
}

impl<'a> Engine<'a> {
    fn new(decoder: &'a Decoder, template: &'a ChatTemplate, allowed: CacheRoom) -> Self {
        let replays = decoder.records.load(Ordering::Relaxed).then(Replays::default);
        Self {
            decoder,
            template,
            caches: decoder.caches(),
            room: 0,
            allowed,
            spare_rows: Processor::spare_rows,
            groups: Groups::default(),
            pool: Pool::default(),
            replays,
            waiting: VecDeque::new(),
            running: Vec::new(),
            ended: Vec::new(),
            parking: Parking::default(),
        }
    }

    fn enter(&mut self, job: Job) {
        let drafts = (self.spare_rows)(&self.decoder.processor, 1) > 0;
        let drafter = drafts.then(|| self.groups.join(&job.request));
        self.waiting.push_back(Sequence::new(job, drafter));
    }

    /// Starts one request, or else draws a token for each that runs.
    fn advance(&mut self) {
        let is_wanted = |sequence: &Sequence| !sequence.job.done.is_closed();
        self.running.retain(is_wanted);
        self.waiting.retain(is_wanted);
        let done = match self.admit() {
            Some(missing) => self.start(&missing),
            None => self.decode(),
        };
        if let Err(failure) = done {
            self.recover(failure);
        }
    }

    /// Lets the first in line run, if there is room, on whatever part of its prompt a running sequence
    /// or its own last turn has. Returns the tokens that are left to compute: none, for the rest of a
    /// group.
    fn admit(&mut self) -> Option<Vec<u32>> {
        let next = self.waiting.front().filter(|_| self.running.len() < MAX_SEQUENCES)?;
        let prompt = &next.job.request.ids;
        let donors =
            self.running.iter().filter(|other| Arc::ptr_eq(&other.job.version, &next.job.version));
        let shared = |other: &Sequence| {
            other.job.request.ids.iter().zip(prompt).take_while(|(a, b)| a == b).count()
        };
        let logits = |other: &Sequence| {
            other.after_prompt.clone().filter(|_| other.job.request.ids == *prompt)
        };
        let donor = donors.max_by_key(|other| (shared(other), logits(other).is_some()));
        let after_prompt = donor.and_then(logits);
        let needs_logits = after_prompt.is_none() && next.ids.is_empty();
        let usable = prompt.len() - usize::from(needs_logits);
        let [borrowed, parked] =
            [donor.map_or(0, shared), self.parking.known(&next.job)].map(|len| len.min(usable));
        let known = borrowed.max(parked);
        let len = prompt.len() + next.ids.len() - known;
        // Each sequence may need a page for its very next token.
        let added = len.div_ceil(PAGE) + self.running.len() + 1;
        let is_over =
            |freed: usize| (self.pool.used() + added).saturating_sub(freed) > self.allowed.limit;
        if self.running.is_empty() || !is_over(self.parking.page_count()) {
            while is_over(0) && self.parking.evict(&next.job.claim) {}
        }
        if is_over(0) && !self.running.is_empty() {
            return None;
        }
        let own = self.parking.take(&next.job, parked).filter(|_| parked >= borrowed);
        let pages = own.or_else(|| donor.map(|donor| donor.pages.share(known))).unwrap_or_default();
        let mut sequence = self.waiting.pop_front()?;
        (sequence.pages, sequence.after_prompt) = (pages, after_prompt);
        let mut tokens = sequence.cached_tokens();
        let missing = tokens.split_off(known);
        sequence.past = sequence.job.past(&tokens);
        self.running.push(sequence);
        Some(missing)
    }

    /// Prefills the newest sequence, and draws its first token unless it has one. A caller that
    /// leaves is noticed between any two chunks.
    fn start(&mut self, missing: &[u32]) -> Result<(), Failure> {
        let (decoder, newest) = (self.decoder, self.running.len() - 1);
        let mut last = None;
        let most = if decoder.processor.is_gpu() { usize::MAX } else { CPU_PREFILL_ROWS };
        for tokens in missing.chunks(decoder.chunk().min(most)) {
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
            let computed = last.map(|row| decoder.processor.quick_pass(|| decoder.logits(&row)));
            sequence.after_prompt = computed.or(sequence.after_prompt.take());
            let logits: &Tensor<2> =
                sequence.after_prompt.as_ref().expect("`admit` leaves a token to compute");
            let drawn = kernels::sample(logits, &[sequence.draw(0)])?;
            self.push(newest, vec![drawn]);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<(), Failure> {
        let is_full = |sequence: &&Sequence| sequence.pages.is_full();
        while self.pool.used() + self.running.iter().filter(is_full).count() > self.allowed.limit {
            if self.parking.evict(&Weak::new()) {
                continue;
            } else if self.running.len() <= 1 {
                break;
            }
            let shortest = (0..self.running.len()).min_by_key(|at| self.running[*at].ids.len());
            let mut sequence = self.running.remove(shortest.unwrap_or(0));
            tracing::debug!(
                "the cache is full; an answer waits after {} tokens",
                sequence.ids.len()
            );
            sequence.evict();
            self.waiting.push_front(sequence);
        }
        self.running.sort_by_key(|sequence| Arc::as_ptr(&sequence.job.version));
        let version = |sequence: &Sequence| Arc::as_ptr(&sequence.job.version);
        let batches = self.running.chunk_by(|a, b| version(a) == version(b)).map(<[_]>::len);
        let mut drawn = Vec::new();
        for count in Vec::from_iter(batches) {
            let Some(tokens) = self.step(drawn.len()..drawn.len() + count)? else { return Ok(()) };
            drawn.extend(tokens);
        }
        self.push(0, drawn);
        Ok(())
    }

    /// Draws for running sequences that share their weights. `None` if all had to start over.
    fn step(&mut self, batch: Range<usize>) -> Result<Option<Vec<Drawn>>, Failure> {
        let (decoder, on) = (self.decoder, &self.decoder.processor);
        // A draft may take a page, but is not worth growing the cache or evicting for.
        let has_pages = self.pool.used() + 2 * self.running.len() <= self.room;
        let spare = if has_pages { (self.spare_rows)(on, batch.len()) } else { 0 };
        let step = Step::new(&mut self.running[batch.clone()], &self.pool, spare);
        let layout = self.layout(step.runs.clone());
        let (batch, caches) = (&mut self.running[batch], &mut self.caches[..]);
        let recording = self.replays.as_mut().map_or(Ok(None), |replays| {
            replays.find(decoder, &batch[0].job.version, &layout, (caches, self.room))
        });
        let drawn = match recording {
            Ok(Some(recording)) => {
                recording.replay(decoder.inputs(&step.tokens, &layout), &layout, &step.draws)?
            }
            Ok(None) => on.pass(|| {
                let rows = extend(decoder, batch, &step.tokens, layout, caches)?;
                kernels::sample(&decoder.logits(&rows), &step.draws)
            })?,
            Err(Failure::OutOfMemory) => return Err(Failure::OutOfMemory),
            Err(failure) => {
                tracing::warn!("decoding goes on unrecorded, which is slower: {failure}");
                self.replays = None;
                decoder.records.store(false, Ordering::Relaxed);
                self.start_over();
                return Ok(None);
            }
        };
        Ok(Some(step.accepted(&drawn).collect()))
    }

    /// The layout of these runs, with room in the caches for them.
    fn layout(&mut self, runs: Vec<Run>) -> Layout {
        let (layout, CacheRoom { limit, first }) = (Layout::new(runs), self.allowed);
        if layout.page_count() > self.room {
            let needed = layout.page_count().max(first.min(limit));
            self.room = cache_room(needed, limit, self.decoder.processor.is_gpu());
            self.replays.iter_mut().for_each(|replays| *replays = Replays::default());
            self.decoder.reserve(&mut self.caches, self.room);
        }
        layout
    }

    /// Gives its tokens to each running sequence from `first` on.
    fn push(&mut self, first: usize, drawn: Vec<Drawn>) {
        for (mut sequence, tokens) in self.running.split_off(first).into_iter().zip(drawn) {
            match sequence.extend(&tokens, self.template) {
                None => self.running.push(sequence),
                Some(stop) => {
                    self.parking.park(&mut sequence);
                    sequence.evict();
                    self.ended.push((sequence, stop));
                }
            }
        }
    }

    /// The cache is in doubt after any failure. If less at a time may help, all start again on that.
    fn recover(&mut self, failure: Failure) {
        self.parking = Parking::default();
        let less = self.room * 3 / 4;
        let smaller_cache = self.running.len() > 1 || less >= self.pool.used().max(1);
        if failure == Failure::OutOfMemory && (smaller_cache || self.decoder.shrink()) {
            self.allowed.limit = if smaller_cache { less } else { self.allowed.limit };
            tracing::warn!("{failure} while sampling, which goes on with less at a time");
        } else {
            self.running.iter_mut().for_each(Sequence::evict);
            self.ended.extend(
                self.running.drain(..).map(|sequence| (sequence, Err(failure.clone().into()))),
            );
        }
        self.start_over();
    }

    fn start_over(&mut self) {
        for mut sequence in self.running.drain(..).rev() {
            sequence.evict();
            self.waiting.push_front(sequence);
        }
        self.free_cache();
    }

    fn free_cache(&mut self) {
        self.parking = Parking::default();
        self.replays.iter_mut().for_each(|replays| *replays = Replays::default());
        (self.caches, self.room) = (self.decoder.caches(), 0);
        self.decoder.processor.release();
    }
}

/// [`Decoder::extend`] for sequences that share their weights. It keeps the rows of those that have a
/// past, and then all have equally many of `tokens`.
fn extend(
    decoder: &Decoder,
    batch: &mut [Sequence],
    tokens: &[u32],
    layout: Layout,
    caches: &mut [KvCache],
) -> Result<Tensor<2>, Failure> {
    let (version, (x, at)) = (batch[0].job.version.clone(), decoder.place(tokens, layout));
    let mut levels = batch.iter().any(|sequence| sequence.past.is_some()).then(Vec::new);
    let rows = decoder.extend(x, &at, version.lora.as_deref(), caches, levels.as_mut());
    let Some(levels) = levels else { return Ok(rows) };
    let levels = levels.into_iter().map(|level| kernels::read(&level));
    let levels = levels.collect::<Result<Vec<_>, Failure>>()?;
    let (each, width) = (tokens.len() / batch.len(), decoder.shape.hidden);
    for (row, token) in tokens.iter().enumerate() {
        let parts = Vec::from_iter(levels.iter().map(|level| &level[row * width..][..width]));
        let sequence = &mut batch[row / each];
        sequence.past = sequence.past.and_then(|past| version.kept().add(past, *token, &parts));
    }
    Ok(rows)
}

#[cfg(test)]
mod tests;

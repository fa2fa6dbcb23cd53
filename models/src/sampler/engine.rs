//! The decoding loop. Requests join and leave between any two tokens.
//!
//! A request waits until the cache has room for it. When the running ones outgrow the cache, the
//! shortest gives up its pages, and is computed again later from the tokens that it has. A
//! conversation's pages stay between its turns, until a request that runs needs the room.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use anyhow::Result;
use burn::tensor::Tensor;
use kernels::{Failure, KvCache, Layout, PAGE, Run};
use rlcore::Stop;

use super::pages::Pool;
use super::parking::Parking;
use super::replays::{Refusal, Replays};
use super::sequence::Sequence;
use super::{MAX_SEQUENCES, Order};
use crate::decoder::Decoder;
use crate::plan::cache_room;
use crate::template::ChatTemplate;

/// With more rows, a GPU's products take large buffers.
const QUICK_ROWS: usize = 32;

struct Engine<'a> {
    decoder: &'a Decoder,
    template: &'a ChatTemplate,
    caches: Vec<KvCache>,
    /// The pages that the caches have room for, and the most that they may have. One sequence by
    /// itself is never held back.
    room: usize,
    limit: usize,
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
    limit: usize,
    queue: &Receiver<Order>,
) {
    let (mut engine, mut sweeps) = (Engine::new(decoder, template, limit), Vec::new());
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
                Order::Sample(job) => engine.waiting.push_back(Sequence::new(*job)),
                Order::Sweep(done) => sweeps.push(done),
            }
        }
        engine.parking.sweep();
        if is_idle(&engine) && engine.parking.is_empty() {
            if engine.room > 0 {
                engine.free_cache();
            }
            (engine.limit, engine.pool) = (limit, Pool::default());
        }
        engine.ended.drain(..).for_each(|(sequence, stop)| sequence.finish(stop));
        sweeps.clear();
    }
}

impl<'a> Engine<'a> {
    fn new(decoder: &'a Decoder, template: &'a ChatTemplate, limit: usize) -> Self {
        let (waiting, running, ended, pool, parking) = Default::default();
        let replays = decoder.records.load(Ordering::Relaxed).then(Replays::default);
        Self {
            decoder,
            template,
            caches: decoder.caches(),
            room: 0,
            limit,
            pool,
            replays,
            waiting,
            running,
            ended,
            parking,
        }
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
        let is_over = |freed: usize| (self.pool.used() + added).saturating_sub(freed) > self.limit;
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

    /// Prefills the newest sequence, and draws its first token unless it has one.
    fn start(&mut self, missing: &[u32]) -> Result<(), Failure> {
        let (decoder, newest) = (self.decoder, self.running.len() - 1);
        let mut last = None;
        for tokens in missing.chunks(decoder.chunk()) {
            let run = self.running[newest].pages.grow(tokens.len(), &self.pool);
            let layout = self.layout(vec![run]);
            let (batch, caches) = (&mut self.running[newest..], &mut self.caches);
            let rows =
                decoder.processor.pass(|| extend(decoder, batch, tokens, &layout, caches))?;
            kernels::check([&rows])?;
            last = Some(rows.narrow(0, tokens.len() - 1, 1));
        }
        let sequence = &mut self.running[newest];
        if sequence.ids.is_empty() {
            let computed = last.map(|row| decoder.processor.quick_pass(|| decoder.logits(&row)));
            sequence.after_prompt = computed.or(sequence.after_prompt.take());
            let logits: &Tensor<2> =
                sequence.after_prompt.as_ref().expect("`admit` leaves a token to compute");
            let drawn = kernels::sample(logits, &[sequence.draw()])?;
            self.push(newest, drawn);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<(), Failure> {
        let is_full = |sequence: &&Sequence| sequence.pages.is_full();
        while self.pool.used() + self.running.iter().filter(is_full).count() > self.limit {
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
        let (decoder, mut drawn) = (self.decoder, Vec::new());
        while let Some(version) =
            self.running.get(drawn.len()).map(|first| first.job.version.clone())
        {
            let batch = self.running[drawn.len()..].iter_mut();
            let (mut tokens, mut draws, mut runs) = (Vec::new(), Vec::new(), Vec::new());
            for sequence in
                batch.take_while(|sequence| Arc::ptr_eq(&sequence.job.version, &version))
            {
                tokens.extend(sequence.ids.last());
                draws.push(sequence.draw());
                runs.push(sequence.pages.grow(1, &self.pool));
            }
            let layout = self.layout(runs);
            let batch = &mut self.running[drawn.len()..][..draws.len()];
            let (on, quick) = (&decoder.processor, draws.len() <= QUICK_ROWS);
            let step = || {
                let logits = match self.replays.as_mut().filter(|_| quick) {
                    Some(replays) => {
                        replays.step(decoder, &version, (&tokens, layout), &mut self.caches)?
                    }
                    None => {
                        let rows = extend(decoder, batch, &tokens, &layout, &mut self.caches);
                        decoder.logits(&rows.map_err(Refusal::Step)?)
                    }
                };
                kernels::sample(&logits, &draws).map_err(Refusal::Step)
            };
            match if quick { on.quick_pass(step) } else { on.pass(step) } {
                Ok(tokens) => drawn.extend(tokens),
                Err(Refusal::Step(failure)) => return Err(failure),
                Err(Refusal::Recording(failure)) => {
                    tracing::warn!("decoding goes on unrecorded, which is slower: {failure}");
                    self.replays = None;
                    decoder.records.store(false, Ordering::Relaxed);
                    self.start_over();
                    return Ok(());
                }
            }
        }
        self.push(0, drawn);
        Ok(())
    }

    /// The layout of these runs, with room in the caches for them.
    fn layout(&mut self, runs: Vec<Run>) -> Layout {
        let layout = Layout::new(runs);
        if layout.page_count() > self.room {
            self.room =
                cache_room(layout.page_count(), self.limit, self.decoder.processor.is_gpu());
            self.replays.iter_mut().for_each(|replays| *replays = Replays::default());
            self.decoder.reserve(&mut self.caches, self.room);
        }
        layout
    }

    /// Gives a token to each running sequence from `first` on.
    fn push(&mut self, first: usize, drawn: Vec<(u32, f32)>) {
        for (mut sequence, (token, logprob)) in self.running.split_off(first).into_iter().zip(drawn)
        {
            match sequence.push(token, logprob, self.template).transpose() {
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
            self.limit = if smaller_cache { less } else { self.limit };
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

/// [`Decoder::extend`] for sequences that share their weights and have equally many of `tokens`. It
/// keeps the rows of those that have a past.
fn extend(
    decoder: &Decoder,
    batch: &mut [Sequence],
    tokens: &[u32],
    layout: &Layout,
    caches: &mut [KvCache],
) -> Result<Tensor<2>, Failure> {
    let (version, inputs) = (batch[0].job.version.clone(), decoder.inputs(tokens, layout));
    let mut levels = batch.iter().any(|sequence| sequence.past.is_some()).then(Vec::new);
    let rows = decoder.extend(inputs, layout, version.lora.as_ref(), caches, levels.as_mut());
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
mod tests {
    use kernels::Processor;
    use rlcore::{Request, Sampling, Seed};
    use tokio::sync::oneshot;

    use super::*;
    use crate::architecture::Architecture;
    use crate::hub::Files;
    use crate::sampler::{Job, Version};
    use crate::weights::Weights;

    /// Gives `test` an engine in which 8 requests with one prompt wait, and their callers.
    fn with_group(
        limit: usize,
        test: impl FnOnce(Engine, Vec<oneshot::Receiver<Result<rlcore::Completion>>>),
    ) {
        let files = Files::Folder(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/llama/model").into(),
        );
        let shape = Architecture::read(&files.required("config.json").unwrap()).unwrap();
        let template = ChatTemplate::load(&files, shape.context).unwrap();
        let mut weights = Weights::open(&files, &Processor::cpu(), Default::default()).unwrap();
        let decoder = Decoder::load(&mut weights, shape, 64).unwrap();
        let (mut engine, version) =
            (Engine::new(&decoder, &template, limit), Arc::new(Version::default()));
        let mut sampling = Sampling::default();
        (sampling.ignore_stop_tokens, sampling.max_new_tokens) = (true, 100);
        let enter = |seed| {
            let (done, completion) = oneshot::channel();
            let request = Request::new(vec![7; 90], sampling.clone(), Seed(seed));
            engine.waiting.push_back(Sequence::new(Job {
                request,
                version: version.clone(),
                claim: Weak::new(),
                done,
            }));
            completion
        };
        let callers = (0..8).map(enter).collect();
        test(engine, callers);
    }

    #[test]
    fn a_group_holds_its_prompt_once_and_a_cancelled_request_leaves() {
        with_group(usize::MAX, |mut engine, mut callers| {
            (0..8).for_each(|_| engine.advance());
            assert_eq!((engine.running.len(), engine.pool.used()), (8, 90usize.div_ceil(PAGE)));
            callers.truncate(3);
            engine.advance();
            assert_eq!(engine.running.len(), 3);
        });
    }

    #[test]
    fn the_cache_stays_within_its_limit() {
        with_group(12, |mut engine, _callers| {
            let mut evicted = false;
            while engine.ended.len() < 8 {
                engine.advance();
                evicted |= engine.waiting.iter().any(|sequence| !sequence.ids.is_empty());
                assert!(engine.room <= 12);
            }
            assert!(evicted && engine.ended.iter().all(|(sequence, _)| sequence.ids.len() == 100));
        });
    }

    #[test]
    fn a_later_turn_computes_only_its_new_tokens_unless_the_room_was_needed() {
        for (stranger, computed) in [(100, 6), (300, 195)] {
            with_group(12, |mut engine, _callers| {
                let claim = Arc::new(());
                engine.waiting.truncate(2);
                engine.waiting[0].job.claim = Arc::downgrade(&claim);
                let mut other = engine.waiting.pop_back();
                for ended in 1..=2 {
                    while engine.ended.len() < ended {
                        engine.advance();
                    }
                    engine.waiting.extend(other.take().map(|mut other| {
                        let request = &mut other.job.request;
                        (request.ids, request.sampling.max_new_tokens) = (vec![8; stranger], 2);
                        other
                    }));
                }
                assert!(engine.room <= 12);
                let (Sequence { mut job, ids, .. }, _) = engine.ended.remove(0);
                job.request.ids.extend(ids.iter().chain(&[9; 5]));
                engine.waiting.push_back(Sequence::new(job));
                assert_eq!(engine.admit().unwrap().len(), computed);
            });
        }
    }
}

//! The decoding loop. Requests join and leave between any two tokens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use kernels::{Draw, KvCache, Layout, on_all_cores};
use rlcore::{Completion, NotFinite, Stop};

use super::Job;
use super::pages::{Pages, Pool};
use super::reply::Reply;
use crate::decoder::Decoder;
use crate::template::ChatTemplate;

/// Sequences that are decoded together; more wait.
const MAX_SEQUENCES: usize = 256;
/// Prompt tokens in one pass, which bounds its activations.
const PREFILL_TOKENS: usize = 1024;

struct Engine<'a> {
    decoder: &'a Decoder,
    template: &'a ChatTemplate,
    caches: Vec<KvCache>,
    pool: Pool,
    running: Vec<Sequence>,
}

struct Sequence {
    job: Job,
    pages: Pages,
    /// The last block's output at the prompt's end, for other requests with this prompt.
    after_prompt: Tensor<2>,
    /// The same at the sequence's end: the next token is drawn from it.
    latest: Tensor<2>,
    ids: Vec<u32>,
    logprobs: Vec<f32>,
    reply: Reply,
}

/// Answers jobs until their sender is dropped. The cache is freed whenever there is no work, so
/// that learning has its memory.
pub(super) fn serve(decoder: &Decoder, template: &ChatTemplate, queue: &Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let mut engine = Engine::new(decoder, template);
        let mut waiting = VecDeque::from([first]);
        while !(waiting.is_empty() && engine.running.is_empty()) {
            let room = engine.running.len() < MAX_SEQUENCES;
            match waiting.pop_front_if(|_| room) {
                Some(job) => on_all_cores(|| engine.admit(job)),
                None => on_all_cores(|| engine.decode()),
            }
            waiting.extend(queue.try_iter());
        }
    }
}

impl<'a> Engine<'a> {
    fn new(decoder: &'a Decoder, template: &'a ChatTemplate) -> Self {
        Self {
            decoder,
            template,
            caches: decoder.caches(),
            pool: Pool::default(),
            running: Vec::new(),
        }
    }

    /// Computes the part of the prompt that no running sequence has: nothing, for the rest of a group.
    fn admit(&mut self, job: Job) {
        if job.done.is_closed() {
            return;
        }
        let prompt = &job.request.ids;
        let donors =
            self.running.iter().filter(|other| Arc::ptr_eq(&other.job.version, &job.version));
        let shared = |other: &Sequence| {
            other.job.request.ids.iter().zip(prompt).take_while(|(a, b)| a == b).count()
        };
        let donor = donors.max_by_key(|other| (shared(other), other.job.request.ids == *prompt));
        let (pages, after_prompt) = match donor {
            Some(twin) if twin.job.request.ids == *prompt => {
                (twin.pages.share(prompt.len()), twin.after_prompt.clone())
            }
            _ => {
                let known = donor.map_or(0, shared).min(prompt.len() - 1);
                let mut pages = donor.map(|donor| donor.pages.share(known)).unwrap_or_default();
                let mut last = None;
                for tokens in prompt[known..].chunks(PREFILL_TOKENS) {
                    let layout = Layout::new(vec![pages.grow(tokens.len(), &self.pool)]);
                    let rows = self.decoder.extend(
                        tokens,
                        layout,
                        job.version.lora.as_ref(),
                        &mut self.caches,
                    );
                    last = Some(rows.narrow(0, tokens.len() - 1, 1));
                }
                let Some(last) = last else { return };
                (pages, last)
            }
        };
        let (latest, ids, logprobs, reply) =
            (after_prompt.clone(), Vec::new(), Vec::new(), Reply::default());
        self.running.push(Sequence { job, pages, after_prompt, latest, ids, logprobs, reply });
    }

    /// Draws one token for every sequence, and moves on those that are not finished.
    fn decode(&mut self) {
        self.running.retain(|sequence| !sequence.job.done.is_closed());
        if self.running.is_empty() {
            return;
        }
        let rows =
            Tensor::cat(self.running.iter().map(|sequence| sequence.latest.clone()).collect(), 0);
        let draws: Vec<Draw> = self.running.iter().map(Sequence::draw).collect();
        let drawn = kernels::sample(&self.decoder.logits(&rows), &draws);
        for (mut sequence, (token, logprob)) in
            std::mem::take(&mut self.running).into_iter().zip(drawn)
        {
            match sequence.push(token, logprob, self.template).transpose() {
                None => self.running.push(sequence),
                Some(stop) => {
                    let Sequence { job, ids, logprobs, .. } = sequence;
                    let _ = job.done.send(
                        stop.map(|stop| Completion::new(ids, logprobs, job.version.number, stop)),
                    );
                }
            }
        }
        self.running.sort_by_key(|sequence| Arc::as_ptr(&sequence.job.version));
        for batch in self.running.chunk_by_mut(|a, b| Arc::ptr_eq(&a.job.version, &b.job.version)) {
            let tokens: Vec<u32> =
                batch.iter().filter_map(|sequence| sequence.ids.last().copied()).collect();
            let layout = Layout::new(
                batch.iter_mut().map(|sequence| sequence.pages.grow(1, &self.pool)).collect(),
            );
            let rows = self.decoder.extend(
                &tokens,
                layout,
                batch[0].job.version.lora.as_ref(),
                &mut self.caches,
            );
            for (row, sequence) in batch.iter_mut().enumerate() {
                sequence.latest = rows.clone().narrow(0, row, 1);
            }
        }
    }
}

impl Sequence {
    /// Each token's random number comes from the request's seed and the token's place alone.
    fn draw(&self) -> Draw {
        let (sampling, seed) = (&self.job.request.sampling, self.job.request.seed);
        Draw {
            temperature: sampling.temperature as f32,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            uniform: seed.child("token", self.ids.len() as u64).uniform(),
        }
    }

    /// Adds a token, and says why the sequence ends with it, if it does.
    fn push(&mut self, token: u32, logprob: f32, template: &ChatTemplate) -> Result<Option<Stop>> {
        ensure!(logprob.is_finite(), NotFinite("the model's logits".into()));
        self.ids.push(token);
        self.logprobs.push(logprob);
        let request = &self.job.request;
        let stop = if !request.sampling.ignore_stop_tokens && template.stop_tokens.contains(&token)
        {
            Stop::Token
        } else if self.reply.push(token, request, template)? {
            Stop::Text
        } else if self.ids.len() >= request.sampling.max_new_tokens {
            Stop::Length
        } else {
            return Ok(None);
        };
        self.reply.finish(&self.ids, request, template)?;
        Ok(Some(stop))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;
    use rlcore::{Request, Sampling, Seed};
    use tokio::sync::oneshot;

    use super::*;
    use crate::architecture::Architecture;
    use crate::hub::Files;
    use crate::sampler::Version;
    use crate::weights::Weights;

    #[test]
    fn a_group_holds_its_prompt_once_and_a_cancelled_request_leaves() {
        let files = Files::Folder(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/llama/model").into(),
        );
        let shape = Architecture::read(&files.required("config.json").unwrap()).unwrap();
        let template = ChatTemplate::load(&files, shape.context).unwrap();
        let mut weights = Weights::open(&files, &Device::flex(), Default::default()).unwrap();
        let decoder = Decoder::load(&mut weights, shape, Device::flex()).unwrap();
        let (mut engine, version) =
            (Engine::new(&decoder, &template), Arc::new(Version { lora: None, number: 0 }));
        let mut callers = Vec::new();
        for seed in 0..8 {
            let (done, completion) = oneshot::channel();
            let request = Request::new(vec![7; 90], Sampling::default(), Seed(seed));
            engine.admit(Job { request, version: version.clone(), done });
            callers.push(completion);
        }
        let next_free = Pages::default().grow(1, &engine.pool).pages[0].index;
        assert_eq!(next_free, 90usize.div_ceil(kernels::PAGE));
        callers.truncate(3);
        engine.decode();
        assert_eq!(engine.running.len(), 3);
    }
}

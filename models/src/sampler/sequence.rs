//! One request on its way, and when it ends.

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use kernels::Draw;
use rlcore::{Completion, NotFinite, Stop};

use super::Job;
use super::pages::Pages;
use super::reply::Reply;
use crate::template::ChatTemplate;

/// A stretch of text counts as stuck if it holds its pattern at least this often.
const REPEATS: usize = 4;

pub(super) struct Sequence {
    pub job: Job,
    /// While it runs, they hold the prompt and all of `ids` but the last.
    pub pages: Pages,
    /// The logits at the prompt's end, for other requests with this prompt.
    pub after_prompt: Option<Tensor<2>>,
    pub ids: Vec<u32>,
    logprobs: Vec<f32>,
    reply: Reply,
    /// For each period from 1 on, how many of the last tokens equal the one that far before them.
    streaks: Vec<usize>,
}

impl Sequence {
    pub fn new(job: Job) -> Self {
        let sampling = &job.request.sampling;
        let periods =
            if sampling.ignore_stop_tokens { 0 } else { sampling.max_repeated_tokens / REPEATS };
        let (streaks, reply) = (vec![0; periods], Reply::default());
        Self {
            job,
            pages: Pages::default(),
            after_prompt: None,
            ids: Vec::new(),
            logprobs: Vec::new(),
            reply,
            streaks,
        }
    }

    /// What the cache must hold before it runs.
    pub fn cached_tokens(&self) -> Vec<u32> {
        [&self.job.request.ids, &self.ids[..self.ids.len().saturating_sub(1)]].concat()
    }

    /// Each token's random number comes from the request's seed and the token's place alone.
    pub fn draw(&self) -> Draw {
        let (sampling, seed) = (&self.job.request.sampling, self.job.request.seed);
        Draw {
            temperature: sampling.temperature as f32,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            uniform: seed.child("token", self.ids.len() as u64).uniform(),
        }
    }

    /// Adds a token, and says why the sequence ends with it, if it does.
    pub fn push(
        &mut self,
        token: u32,
        logprob: f32,
        template: &ChatTemplate,
    ) -> Result<Option<Stop>> {
        ensure!(logprob.is_finite(), NotFinite("the model's logits".into()));
        let repeated = self.repeated_with(token);
        self.ids.push(token);
        self.logprobs.push(logprob);
        let (request, len) = (&self.job.request, self.ids.len());
        let in_all = request.sampled_before + len;
        let affordable = request.budget.as_ref().is_none_or(|budget| budget.spend(in_all));
        let stop = if !request.sampling.ignore_stop_tokens && template.stop_tokens.contains(&token)
        {
            Stop::Token
        } else if self.reply.push(token, request, template)? {
            Stop::Text
        } else if len >= request.sampling.max_new_tokens || !affordable {
            Stop::Length
        } else if repeated.is_some_and(|len| len >= request.sampling.max_repeated_tokens) {
            Stop::Repetition
        } else {
            return Ok(None);
        };
        self.reply.finish(&self.ids, request, template)?;
        Ok(Some(stop))
    }

    /// Gives back its memory, and keeps what it has said.
    pub fn evict(&mut self) {
        (self.pages, self.after_prompt) = (Pages::default(), None);
    }

    /// Hands the result to the caller, if that still listens.
    pub fn finish(self, stop: Result<Stop>) {
        let Self { job, ids, logprobs, .. } = self;
        // The caller may load new weights at once, and must find these gone.
        let Job { version, done, .. } = job;
        let number = version.number;
        drop(version);
        let _ = done.send(stop.map(|stop| Completion::new(ids, logprobs, number, stop)));
    }

    /// The longest stretch that ends with `token` and is one pattern over and over.
    fn repeated_with(&mut self, token: u32) -> Option<usize> {
        let periods = (1..).zip(self.streaks.iter_mut().zip(self.ids.iter().rev()));
        let stretches = periods.map(|(period, (streak, earlier))| {
            *streak = if *earlier == token { *streak + 1 } else { 0 };
            *streak + period
        });
        stretches.max()
    }
}

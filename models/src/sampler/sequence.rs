//! The state of one request, and its stop conditions.

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use kernels::Draw;
use rlcore::{Completion, NotFinite, Repetition, Stop};

use super::Job;
use super::activation_cache::Prefix;
use super::detokenizer::Detokenizer;
use super::pages::PageTable;
use super::speculation::NgramProposer;
use crate::template::ChatTemplate;

pub(super) struct Sequence {
    pub job: Job,
    /// While it runs, they hold the prompt and all of `ids` but the last.
    pub pages: PageTable,
    /// The logits at the prompt's end, for other requests with this prompt.
    pub prompt_logits: Option<Tensor<2>>,
    /// What `pages` hold, as a prefix in the activation cache; `None` if it is not cached there.
    pub prefix: Option<Prefix>,
    pub ids: Vec<u32>,
    logprobs: Vec<f32>,
    /// `None` without speculative decoding.
    proposer: Option<NgramProposer>,
    detokenizer: Detokenizer,
    repetition: Repetition,
}

impl Sequence {
    pub fn new(job: Job, proposer: Option<NgramProposer>) -> Self {
        Self {
            repetition: Repetition::new(&job.request.sampling),
            job,
            pages: PageTable::default(),
            prompt_logits: None,
            prefix: None,
            ids: Vec::new(),
            logprobs: Vec::new(),
            proposer,
            detokenizer: Detokenizer::default(),
        }
    }

    /// What the cache must hold before it runs.
    pub fn cached_tokens(&self) -> Vec<u32> {
        [&self.job.request.ids, &self.ids[..self.ids.len().saturating_sub(1)]].concat()
    }

    /// Up to `max_tokens` draft tokens, stopping short of the last one that `max_new_tokens`
    /// allows.
    pub fn draft(&self, max_tokens: usize) -> Vec<u32> {
        let left = self.job.request.sampling.max_new_tokens - self.ids.len();
        let may_draft = self.prefix.is_none() && self.job.constraint.is_none();
        let proposer = self.proposer.as_ref().filter(|_| may_draft);
        proposer.map_or(Vec::new(), |proposer| proposer.draft(max_tokens.min(left - 1)))
    }

    /// The sampling parameters for the token `ahead` places after the next. Its random number
    /// depends only on the request's seed and the position.
    pub fn draw(&self, ahead: usize) -> Draw {
        let (sampling, seed) = (&self.job.request.sampling, self.job.request.seed);
        Draw {
            temperature: sampling.temperature as f32,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            uniform: seed.child("token", (self.ids.len() + ahead) as u64).uniform(),
        }
    }

    /// Appends tokens until one ends the completion, and then returns the stop reason. The
    /// positions of rejected or surplus draft tokens are freed.
    pub fn extend(
        &mut self,
        sampled: &[(u32, f32)],
        template: &ChatTemplate,
    ) -> Option<Result<Stop>> {
        let stop = sampled
            .iter()
            .find_map(|&(token, logprob)| self.push(token, logprob, template).transpose());
        self.pages.truncate(self.job.request.ids.len() + self.ids.len().saturating_sub(1));
        stop
    }

    fn push(&mut self, token: u32, logprob: f32, template: &ChatTemplate) -> Result<Option<Stop>> {
        ensure!(logprob.is_finite(), NotFinite("the model's logits".into()));
        let is_stuck = self.repetition.is_stuck(&self.ids, token);
        self.ids.push(token);
        self.logprobs.push(logprob);
        self.proposer.iter().for_each(|proposer| proposer.push(token));
        let (request, len) = (&self.job.request, self.ids.len());
        let in_all = request.sampled_before + len;
        let affordable = request.budget.as_ref().is_none_or(|budget| budget.spend(in_all));
        let stop = if !request.sampling.ignore_stop_tokens && template.stop_tokens.contains(&token)
        {
            Stop::Token
        } else if self.detokenizer.push(token, request, template)? {
            Stop::Text
        } else if len >= request.sampling.max_new_tokens || !affordable {
            Stop::Length
        } else if is_stuck {
            Stop::Repetition
        } else {
            self.job.constraint.as_mut().map(|constraint| constraint.advance(token)).transpose()?;
            return Ok(None);
        };
        self.detokenizer.finish(&self.ids, request, template)?;
        Ok(Some(stop))
    }

    /// Frees its KV cache pages, and keeps its tokens.
    pub fn free_pages(&mut self) {
        (self.pages, self.prompt_logits, self.prefix) = (PageTable::default(), None, None);
    }

    /// Sends the result to the caller, unless it has cancelled.
    pub fn finish(self, stop: Result<Stop>) {
        let Self { job, ids, logprobs, .. } = self;
        // The caller may load new weights at once, and must find these gone.
        let Job { version, done, .. } = job;
        let number = version.number;
        drop(version);
        let _ = done.send(stop.map(|stop| Completion::new(ids, logprobs, number, stop)));
    }
}

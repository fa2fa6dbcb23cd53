//! One request on its way, and when it ends.

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use kernels::Draw;
use rlcore::{Completion, NotFinite, Repetition, Stop};

use super::Job;
use super::drafts::Drafter;
use super::kept::Past;
use super::pages::Pages;
use super::reply::Reply;
use crate::template::ChatTemplate;

pub(super) struct Sequence {
    pub job: Job,
    /// While it runs, they hold the prompt and all of `ids` but the last.
    pub pages: Pages,
    /// The logits at the prompt's end, for other requests with this prompt.
    pub after_prompt: Option<Tensor<2>>,
    /// What `pages` hold, for as long as its rows are kept for the learner.
    pub past: Option<Past>,
    pub ids: Vec<u32>,
    logprobs: Vec<f32>,
    /// `None` where no row is spare.
    drafter: Option<Drafter>,
    reply: Reply,
    repetition: Repetition,
}

impl Sequence {
    pub fn new(job: Job, drafter: Option<Drafter>) -> Self {
        Self {
            repetition: Repetition::new(&job.request.sampling),
            job,
            pages: Pages::default(),
            after_prompt: None,
            past: None,
            ids: Vec::new(),
            logprobs: Vec::new(),
            drafter,
            reply: Reply::default(),
        }
    }

    /// What the cache must hold before it runs.
    pub fn cached_tokens(&self) -> Vec<u32> {
        [&self.job.request.ids, &self.ids[..self.ids.len().saturating_sub(1)]].concat()
    }

    /// A guess at its next tokens, at most `most`, and none that would be its last for their number.
    pub fn draft(&self, most: usize) -> Vec<u32> {
        let left = self.job.request.sampling.max_new_tokens - self.ids.len();
        let drafter = self.drafter.as_ref().filter(|_| self.past.is_none());
        drafter.map_or(Vec::new(), |drafter| drafter.draft(most.min(left - 1)))
    }

    /// For the token that is `ahead` of the next. Its random number comes from the request's seed and
    /// its place alone.
    pub fn draw(&self, ahead: usize) -> Draw {
        let (sampling, seed) = (&self.job.request.sampling, self.job.request.seed);
        Draw {
            temperature: sampling.temperature as f32,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            uniform: seed.child("token", (self.ids.len() + ahead) as u64).uniform(),
        }
    }

    /// Adds tokens up to one that it ends with, and then says why. Its pages give up drafts that were
    /// wrong, or came too late.
    pub fn extend(
        &mut self,
        drawn: &[(u32, f32)],
        template: &ChatTemplate,
    ) -> Option<Result<Stop>> {
        let stop = drawn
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
        self.drafter.iter().for_each(|drafter| drafter.push(token));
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
        } else if is_stuck {
            Stop::Repetition
        } else {
            return Ok(None);
        };
        self.reply.finish(&self.ids, request, template)?;
        Ok(Some(stop))
    }

    /// Gives back its memory, and keeps what it has said.
    pub fn evict(&mut self) {
        (self.pages, self.after_prompt, self.past) = (Pages::default(), None, None);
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
}

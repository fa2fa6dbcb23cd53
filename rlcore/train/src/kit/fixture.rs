//! The kit's groups, and a policy whose parameters are the scores of their tokens.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use burn::tensor::{Device, Tensor};
use rlcore::{
    Adapter, Episode, Fault, Group, Matrices, Sampler, Seed, Status, Task, Template, Verdict,
    Weights,
};
use serde_json::json;

use crate::{AdamW, Batch, Policy, Scores};

pub(super) const GROUPS: usize = 3;
/// Group, reward, whether it passed, and the length of each segment. The last group has zero
/// variance.
const COMPLETIONS: [(usize, f32, bool, &[u32]); 9] = [
    (0, 1.0, true, &[3]),
    (0, 0.0, false, &[6]),
    (0, 0.3, false, &[3]),
    (0, 1.4, true, &[4]),
    (1, 0.1, false, &[5]),
    (1, 1.0, true, &[4, 3]),
    (1, 0.0, false, &[3]),
    (2, 0.35, false, &[4]),
    (2, 0.35, false, &[3]),
];
/// No token is sampled twice, so each stands for one place in one completion.
pub(super) const TOKENS: usize = 38;

pub(super) struct TablePolicy {
    /// Each token's log-prob, and then each token's entropy.
    pub scores: Vec<f32>,
    pub gradient: Vec<f32>,
}

pub(super) fn groups() -> Result<Vec<Group>> {
    let mut groups = vec![Group::new(Task::default(), Vec::new()); GROUPS];
    let mut next = 0..;
    for (group, reward, passed, lengths) in COMPLETIONS {
        let segment = |len: &u32| {
            let sampled: Vec<u32> = next.by_ref().take(*len as usize).collect();
            let logprobs =
                Vec::from_iter(sampled.iter().map(|token| TablePolicy::new().logprob(*token)));
            let turn = json!({
                "context": [TOKENS + group], "sampled": sampled, "logprobs": logprobs,
                "policy_version": 0, "stop": if *len == 6 { "length" } else { "token" },
            });
            json!({ "turns": [turn] })
        };
        let status = if passed { Status::Ok } else { Status::WrongAnswer };
        let trace = json!({
            "role": "solver", "segments": Vec::from_iter(lengths.iter().map(segment)), "messages": [],
            "verdict": Verdict::new(status, passed.into(), 1), "scores": {}, "reward": reward,
        });
        groups[group].episodes.push(Ok(Episode::new(vec![serde_json::from_value(trace)?])));
    }
    groups[1].episodes.push(Err(Fault::new("the sandbox is down")));
    Ok(groups)
}

/// A place in [`TablePolicy::scores`], in words.
pub(super) fn describe(index: usize) -> String {
    format!("token {}'s {}", index % TOKENS, if index < TOKENS { "log-prob" } else { "entropy" })
}

impl TablePolicy {
    pub fn new() -> Self {
        let size = |index: usize| 0.2 + 2.0 * Seed(0).child("score", index as u64).uniform() as f32;
        let score = |index| if index < TOKENS { -size(index) } else { size(index) };
        Self { scores: (0..2 * TOKENS).map(score).collect(), gradient: vec![0.0; 2 * TOKENS] }
    }

    pub fn logprob(&self, token: u32) -> f32 {
        self.scores[token as usize]
    }

    fn column(&self, batch: &Batch, start: usize) -> Vec<f32> {
        batch.targets.iter().map(|(_, token)| self.scores[start + *token as usize]).collect()
    }
}

/// An algorithm reaches only `logprobs`, and the learner `backward`.
impl Policy for TablePolicy {
    fn logprobs(&self, batch: &Batch, weights: Weights) -> Result<Vec<f32>> {
        let scale = if weights == Weights::Reference { 1.1 } else { 1.0 };
        Ok(self.column(batch, 0).into_iter().map(|logprob| logprob * scale).collect())
    }

    fn backward(
        &mut self,
        batch: &Batch,
        loss: &mut dyn FnMut(Scores) -> Result<Scores>,
    ) -> Result<()> {
        let [logprobs, entropy] = [0, TOKENS].map(|start| {
            Tensor::from_floats(self.column(batch, start).as_slice(), &Device::flex())
        });
        let Scores { logprobs, entropy } = loss(Scores { logprobs, entropy })?;
        for (start, slopes) in [(0, logprobs), (TOKENS, entropy)] {
            for ((_, token), slope) in batch.targets.iter().zip(slopes.try_into_vec_as::<f32>()?) {
                self.gradient[start + *token as usize] += slope;
            }
        }
        Ok(())
    }

    fn gradients(&self) -> Result<Matrices> {
        bail!("the kit's policy has no adapter")
    }

    fn set_gradients(&mut self, _: &Matrices) -> Result<()> {
        bail!("the kit's policy has no adapter")
    }

    fn step(&mut self, _: &AdamW) -> Result<f64> {
        bail!("the kit's policy has no optimiser")
    }

    fn adapter(&self) -> Result<Adapter> {
        bail!("the kit's policy has no adapter")
    }

    fn sampler(&self) -> Arc<dyn Sampler> {
        unreachable!("the kit samples nothing")
    }

    fn template(&self) -> Arc<dyn Template> {
        unreachable!("the kit reads no text")
    }

    fn fingerprint(&self) -> String {
        String::new()
    }

    fn save(&self, _: &Path) -> Result<()> {
        bail!("the kit's policy has no optimiser")
    }

    fn restore(&mut self, _: &Adapter, _: &Path) -> Result<()> {
        bail!("the kit's policy has no optimiser")
    }
}

//! Whole rows of logits on the host, for distillation, which scores many tokens of each.

use rayon::prelude::*;

use super::math::{dot, exp_all, max, sum};
use super::scores::MIN_LOGPROB;
use super::simd::vectorized;

/// The softmax of one row of logits.
pub struct Distribution<'a> {
    logprobs: &'a mut [f32],
    probs: &'a [f32],
    temperature: f32,
}

/// What `visit` makes of each row of `width` logits, with its index. The rows are overwritten.
pub fn each_distribution<T: Send>(
    logits: &mut [f32],
    width: usize,
    temperature: f32,
    visit: impl Fn(usize, Distribution<'_>) -> T + Sync,
) -> Vec<T> {
    let row = |probs: &mut Vec<f32>, (index, logits): (usize, &mut [f32])| {
        vectorized(
            #[inline(always)]
            || {
                let top = max(logits);
                logits.iter_mut().for_each(|logit| *logit = (*logit - top) / temperature);
                probs.copy_from_slice(logits);
                exp_all(probs, |logit| logit);
                let total: f64 = probs.chunks(256).map(|probs| f64::from(sum(probs))).sum();
                let (log_total, share) = (total.ln() as f32, total.recip() as f32);
                for (logit, prob) in logits.iter_mut().zip(probs.iter_mut()) {
                    *logit -= log_total;
                    *prob = if *logit < MIN_LOGPROB { 0.0 } else { *prob * share };
                }
            },
        );
        visit(index, Distribution { logprobs: logits, probs, temperature })
    };
    logits.par_chunks_mut(width).enumerate().map_init(|| vec![0.0; width], row).collect()
}

impl Distribution<'_> {
    /// That of one token.
    pub fn logprob(&self, token: u32) -> f32 {
        self.logprobs[token as usize]
    }

    /// In nats.
    pub fn entropy(&self) -> f32 {
        -vectorized(
            #[inline(always)]
            || dot(self.probs, self.logprobs),
        )
    }

    /// The `count` likeliest tokens, likeliest first, with their log-probs.
    pub fn likeliest(&self, count: usize) -> Vec<(u32, f32)> {
        let mut top = Vec::<(u32, f32)>::new();
        let mut floor = if count == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
        for (token, &logprob) in (0..).zip(self.logprobs.iter()) {
            if logprob > floor {
                top.insert(top.partition_point(|(_, other)| *other >= logprob), (token, logprob));
                top.truncate(count);
                floor = top.get(count - 1).map_or(floor, |(_, least)| *least);
            }
        }
        top
    }

    /// Replaces the row by the gradient of its logits, from those of some log-probs and of the entropy.
    pub fn backward(self, grad_logprobs: &[(u32, f32)], grad_entropy: f32) {
        let entropy = self.entropy();
        let total: f32 = grad_logprobs.iter().map(|(_, grad)| grad).sum();
        let Self { logprobs, probs, temperature } = self;
        vectorized(
            #[inline(always)]
            || {
                for (value, prob) in logprobs.iter_mut().zip(probs) {
                    *value = -prob * (total + grad_entropy * (*value + entropy)) / temperature;
                }
            },
        );
        for &(token, grad) in grad_logprobs {
            logprobs[token as usize] += grad / temperature;
        }
    }
}

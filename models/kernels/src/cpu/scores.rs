//! Log-probabilities and entropy, from logits that exist a slice of the vocabulary at a time.

use std::ops::Range;

use rayon::prelude::*;

use super::math::{dot, exp, exp_all, max, sum};
use super::operand::{Right, View};
use super::packed::Packed;
use super::product::{add_product, set_product, split};
use super::simd::vectorized;

/// Logits of a row that exist at a time. With `BLOCK_ROWS` of them, they stay in the cache.
const SLICE: usize = 128;
const BLOCK_ROWS: usize = 144;
/// Smaller probabilities would make the products crawl through subnormal numbers.
pub(super) const MIN_LOGPROB: f32 = -50.0;

/// An output layer, with the token that each row is scored on.
pub(super) struct Output<'a> {
    pub x: View<'a>,
    pub weight: Packed<'a>,
    pub targets: &'a [u32],
    pub temperature: f32,
}

/// An online softmax: sums over the logits `z` seen so far, relative to the largest.
#[derive(Clone)]
struct OnlineSoftmax {
    top: f32,
    /// Of `exp(z - top)`.
    mass: f64,
    /// Of `exp(z - top) * (z - top)`.
    moment: f64,
    target: f32,
}

impl Output<'_> {
    /// For each row: the target's log-probability, the entropy, and the log of the softmax's sum.
    pub fn forward(&self) -> Vec<[f32; 3]> {
        let block = |rows: Range<usize>| {
            let start = OnlineSoftmax { top: f32::MIN, mass: 0.0, moment: 0.0, target: f32::NAN };
            let mut sums = vec![start; rows.len()];
            self.each_slice(&rows, |tokens, logits| {
                vectorized(
                    #[inline(always)]
                    || {
                        let rows =
                            logits.chunks_exact_mut(tokens.len()).zip(&self.targets[rows.clone()]);
                        for ((logits, target), sums) in rows.zip(&mut sums) {
                            sums.add(logits, (*target as usize).wrapping_sub(tokens.start));
                        }
                    },
                );
            });
            sums.iter().map(OnlineSoftmax::finish).collect::<Vec<_>>()
        };
        self.blocks().into_par_iter().flat_map_iter(block).collect()
    }

    /// The gradient of `x`, from what [`Output::forward`] gave and the gradient of that.
    pub fn backward(&self, scores: &[[f32; 3]], grad_scores: &[[f32; 3]]) -> Vec<f32> {
        let width = self.weight.inputs;
        let inverse_temperature = 1.0 / self.temperature;
        let block = |rows: Range<usize>| {
            let mut grad = vec![0.0; rows.len() * width];
            self.each_slice(&rows, |tokens, logits| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (row, logits) in rows.clone().zip(logits.chunks_exact_mut(tokens.len()))
                        {
                            let [_, entropy, log_sum] = scores[row];
                            let [grad_logprob, grad_entropy, grad_log_sum] = grad_scores[row];
                            for logit in logits.iter_mut() {
                                let logprob = *logit - log_sum;
                                let pull = grad_logprob + grad_entropy * (logprob + entropy)
                                    - grad_log_sum;
                                *logit = if logprob < MIN_LOGPROB {
                                    0.0
                                } else {
                                    -exp(logprob) * pull * inverse_temperature
                                };
                            }
                            let target = (self.targets[row] as usize).wrapping_sub(tokens.start);
                            if let Some(logit) = logits.get_mut(target) {
                                *logit += grad_logprob * inverse_temperature;
                            }
                        }
                    },
                );
                let grad_logits = View::new(logits, tokens.len());
                add_product(
                    &mut grad,
                    width,
                    (grad_logits, Right::Backward(self.weight.slice(tokens))),
                );
            });
            grad
        };
        self.blocks().into_par_iter().map(block).collect::<Vec<_>>().concat()
    }

    fn blocks(&self) -> Vec<Range<usize>> {
        let rows = self.targets.len();
        split(rows, rows.div_ceil(BLOCK_ROWS).next_multiple_of(rayon::current_num_threads()), 4)
    }

    /// Gives `visit` each slice of the vocabulary, with its logits over the temperature.
    fn each_slice(&self, rows: &Range<usize>, mut visit: impl FnMut(Range<usize>, &mut [f32])) {
        let mut buffer = vec![0.0; rows.len() * SLICE];
        for start in (0..self.weight.outputs).step_by(SLICE) {
            let tokens = start..self.weight.outputs.min(start + SLICE);
            let logits = &mut buffer[..rows.len() * tokens.len()];
            let weight = Right::Forward(self.weight.slice(tokens.clone()));
            set_product(logits, tokens.len(), (self.x.rows(rows.clone()), weight));
            if self.temperature != 1.0 {
                logits.iter_mut().for_each(|logit| *logit /= self.temperature);
            }
            visit(tokens, logits);
        }
    }
}

impl OnlineSoftmax {
    /// `target` is an index into `logits`, or out of their range.
    #[inline(always)]
    fn add(&mut self, logits: &mut [f32], target: usize) {
        self.target = logits.get(target).copied().unwrap_or(self.target);
        let top = max(logits);
        if top > self.top {
            let shift = f64::from(self.top) - f64::from(top);
            self.moment = (self.moment + self.mass * shift) * shift.exp();
            self.mass *= shift.exp();
            self.top = top;
        }
        let mut masses = [0.0; SLICE];
        let masses = &mut masses[..logits.len()];
        for (mass, logit) in masses.iter_mut().zip(logits.iter_mut()) {
            *logit -= self.top;
            *mass = *logit;
        }
        exp_all(masses, |logit| logit);
        self.mass += f64::from(sum(masses));
        self.moment += f64::from(dot(masses, logits));
    }

    fn finish(&self) -> [f32; 3] {
        let log_sum = f64::from(self.top) + self.mass.ln();
        let entropy = self.mass.ln() - self.moment / self.mass;
        [f64::from(self.target) - log_sum, entropy, log_sum].map(|value| value as f32)
    }
}

//! The model in training.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Tensor;
use rlcore::config::{Decay, Train};
use rlcore::registry::Kind;
use rlcore::{Adapter, Matrices, Sampler, Template, TokenLogprobs, Weights};

use crate::Batch;

/// Two numbers for each target of a [`Batch`], or the gradients of a loss with respect to them.
#[derive(Clone, Debug)]
pub struct Scores {
    /// The target's log-probability.
    pub logprobs: Tensor<1>,
    /// The entropy of the distribution that it belongs to.
    pub entropy: Tensor<1>,
}

/// A pass did not fit on the device. The learner then tries [`Policy::shrink`].
#[derive(Debug)]
pub struct OutOfMemory;

/// The settings of one optimiser update.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AdamW {
    /// The learning rate, after warm-up and decay.
    pub lr: f64,
    /// The decay of the mean, and of the variance.
    pub betas: [f64; 2],
    /// Added to the denominator.
    pub epsilon: f64,
    /// Decoupled weight decay.
    pub weight_decay: f64,
    /// All gradients are scaled together to at most this norm; 0 is no limit.
    pub max_grad_norm: f64,
}

/// Frozen base weights with a trainable adapter; chosen with `model.use`.
///
/// ```
/// use rltrain::{AdamW, Batch, Policy, Scores, Sequence};
///
/// /// One update that makes a completion likelier.
/// fn imitate(policy: &mut dyn Policy, prompt: &[u32], completion: &[u32]) -> anyhow::Result<f64> {
///     let batch = Batch::new(&[Sequence::new(prompt, completion)?], 1.0);
///     policy.backward(&batch, &mut |scores| {
///         Ok(Scores { logprobs: -scores.logprobs.ones_like(), entropy: scores.entropy.zeros_like() })
///     })?;
///     policy.step(&AdamW::at_step(&Default::default(), 0))
/// }
/// ```
pub trait Policy: Send {
    /// The log-probability of each target, with no gradient.
    fn logprobs(&self, batch: &Batch, weights: Weights) -> Result<Vec<f32>>;

    /// The same for the base weights, each with the `top_k` likeliest tokens of its row. Only a
    /// teacher needs this.
    fn top_logprobs(&self, _batch: &Batch, _top_k: usize) -> Result<Vec<TokenLogprobs>> {
        anyhow::bail!("this policy cannot be a teacher")
    }

    /// Scores the batch, asks `loss` for the gradients of those scores, and adds the adapter's
    /// gradient to what has accumulated. The loss is a closure so that the policy is free to keep
    /// or replay whatever it needs in between.
    fn backward(
        &mut self,
        batch: &Batch,
        loss: &mut dyn FnMut(Scores) -> Result<Scores>,
    ) -> Result<()>;

    /// The most rows that it wants in a batch, whatever `train.micro_batch_tokens` allows.
    fn micro_batch_tokens(&self) -> usize {
        usize::MAX
    }

    /// After [`OutOfMemory`]: discards the accumulated gradient, and works on less at a time for a
    /// while. Returns false if it cannot.
    fn shrink(&mut self) -> bool {
        false
    }

    /// Lets other programs have the device's memory that it is not using now.
    fn make_room(&self) {}

    /// The accumulated gradient, under the adapter's names.
    fn gradients(&self) -> Result<Matrices>;

    /// Replaces the accumulated gradient, as several learners do with their sum.
    fn set_gradients(&mut self, gradients: &Matrices) -> Result<()>;

    /// Applies and clears the accumulated gradient, and returns its norm before clipping. A
    /// gradient that is not finite gives [`rlcore::NotFinite`].
    fn step(&mut self, optimizer: &AdamW) -> Result<f64>;

    /// The adapter as it is now.
    fn adapter(&self) -> Result<Adapter>;

    /// Gives [`Policy::sampler`] the adapter as it is now, without a trip through the host. Returns
    /// false if it cannot, and then [`Sampler::load`] is used. An adapter that is not finite gives
    /// [`rlcore::NotFinite`].
    fn publish(&self, _version: u64) -> Result<bool> {
        Ok(false)
    }

    /// Takes over another learner's adapter, and discards the accumulated gradient. Only
    /// `learners.count` above 1 needs this.
    fn load(&mut self, _adapter: &Adapter) -> Result<()> {
        anyhow::bail!("this policy cannot be one of several learners")
    }

    /// A sampler that shares the base weights. It sees updates only through [`Sampler::load`] and
    /// [`Policy::publish`].
    fn sampler(&self) -> Arc<dyn Sampler>;

    /// The model's tokenizer and chat template.
    fn template(&self) -> Arc<dyn Template>;

    /// A hash of all that is frozen: base weights, tokenizer and template.
    fn fingerprint(&self) -> String;

    /// The parts of [`Policy::fingerprint`] by name, for the run's record.
    fn hashes(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Writes the optimiser's state into an existing folder.
    fn save(&self, folder: &Path) -> Result<()>;

    /// Returns to `adapter`, and to the optimiser's state that [`Policy::save`] wrote beside it.
    fn restore(&mut self, adapter: &Adapter, folder: &Path) -> Result<()>;
}

impl Kind for dyn Policy {
    const TABLE: &'static str = "model";
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the device ran out of memory")
    }
}

impl std::error::Error for OutOfMemory {}

impl AdamW {
    /// The settings after `done` steps. They do not depend on `train.steps`, so that a run can be
    /// lengthened without changing its past.
    pub fn at_step(train: &Train, done: u64) -> Self {
        let share = if done < train.warmup_steps {
            (done + 1) as f64 / train.warmup_steps as f64
        } else if train.decay_steps == 0 {
            1.0
        } else {
            let progress = ((done - train.warmup_steps) as f64 / train.decay_steps as f64).min(1.0);
            let left = match train.decay {
                Decay::Cosine => (1.0 + (std::f64::consts::PI * progress).cos()) / 2.0,
                _ => 1.0 - progress,
            };
            train.final_lr_fraction + (1.0 - train.final_lr_fraction) * left
        };
        Self {
            lr: train.lr * share,
            betas: [train.beta1, train.beta2],
            epsilon: train.epsilon,
            weight_decay: train.weight_decay,
            max_grad_norm: train.max_grad_norm,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_falls_and_holds() {
        let mut train = Train::default();
        (train.lr, train.warmup_steps, train.decay_steps, train.final_lr_fraction) =
            (1.0, 2, 4, 0.2);
        let linear = [0.5, 1.0, 1.0, 0.8, 0.6, 0.4, 0.2, 0.2];
        let cosine = [0.5, 1.0, 1.0, 0.882_843, 0.6, 0.317_157, 0.2, 0.2];
        for (decay, rates) in [(Decay::Linear, linear), (Decay::Cosine, cosine)] {
            train.decay = decay;
            for (done, rate) in (0..).zip(rates) {
                assert!(
                    (AdamW::at_step(&train, done).lr - rate).abs() < 1e-6,
                    "{decay:?} at {done}"
                );
            }
        }
        train.decay_steps = 0;
        assert_eq!(AdamW::at_step(&train, 1000).lr, 1.0);
    }
}

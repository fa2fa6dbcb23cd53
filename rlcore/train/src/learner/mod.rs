//! From credit to optimiser updates.

pub(crate) mod distributed;
mod metrics;
mod objective;
mod support;

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use rlcore::config::Settings;
use rlcore::{Group, Weights};

use self::distributed::Followers;
pub use self::metrics::Metrics;
use self::objective::{MicroBatch, differentiate};
use self::support::Support;
use crate::micro_batch::{logprobs, micro_batches};
use crate::{AdamW, Algorithm, Datum, OutOfMemory, Policy};

/// What stays the same through all the updates of a step.
#[derive(Clone, Copy)]
pub(crate) struct Learner<'a> {
    pub algorithm: &'a dyn Algorithm,
    pub groups: &'a [Group],
    pub settings: &'a Settings,
}

/// Adds the gradient of one update's loss to the policy's, a micro-batch at a time. Log-probs that
/// were missing from `data` are stored there.
pub fn accumulate(
    policy: &mut dyn Policy,
    algorithm: &dyn Algorithm,
    groups: &[Group],
    data: &mut [Datum],
    settings: &Settings,
    metrics: &mut Metrics,
) -> Result<()> {
    let learner = Learner { algorithm, groups, settings };
    learner.with_weighted(data, |mut weighted| {
        learner.differentiate_all(policy, &mut weighted, metrics)?;
        Ok(weighted)
    })
}

/// Retries `work` with smaller micro-batches, for as long as it runs out of memory and that is
/// possible.
pub(crate) fn retry_on_oom<T>(
    policy: &mut dyn Policy,
    mut work: impl FnMut(&mut dyn Policy) -> Result<T>,
) -> Result<T> {
    loop {
        match work(policy) {
            Err(error) if error.is::<OutOfMemory>() => {
                if !policy.shrink() {
                    return Err(error.context("even one completion is too much. Lower `sampling.max_new_tokens` or `model.lora.rank`"));
                }
                tracing::warn!(
                    "{error}; trying again with micro-batches of {} tokens",
                    policy.micro_batch_tokens()
                );
            }
            result => return result,
        }
    }
}

impl Learner<'_> {
    /// Takes all the updates of one step.
    pub fn learn(
        self,
        policy: &mut dyn Policy,
        mut data: Vec<Datum>,
        optimizer: &AdamW,
        followers: &mut Option<Followers>,
    ) -> Result<Metrics> {
        let Self { groups, settings, .. } = self;
        data.sort_by_key(|datum| datum.segment);
        let parts = minibatches(&data, settings.train.minibatches);
        // Later minibatches meet changed weights, so their old log-probs must be taken now.
        let later = data[parts.first().map_or(0, |first| first.end)..].iter_mut();
        let later: Vec<_> =
            later.filter(|datum| datum.old_logprobs.is_none() && self.is_trained(datum)).collect();
        let segments: Vec<_> = later.iter().map(|datum| datum.segment).collect();
        let old = retry_on_oom(policy, |policy| {
            logprobs(policy, groups, &segments, Weights::Current, settings)
        })?;
        later.into_iter().zip(old).for_each(|(datum, old)| datum.old_logprobs = Some(old));

        let mut metrics = Metrics::default();
        for part in (0..settings.train.epochs).flat_map(|_| &parts) {
            self.with_weighted(&mut data[part.clone()], |mut data| {
                if let Some(all) = followers {
                    return all.differentiate(self, policy, data, &mut metrics);
                }
                self.differentiate(policy, &mut data, &mut metrics)?;
                Ok(data)
            })?;
            let start = Instant::now();
            metrics.grad_norms.push(policy.step(optimizer)?);
            metrics.optimizer_time += start.elapsed();
        }
        Ok(metrics)
    }

    /// Gives `work` those of an update's data that have a gradient, with their final weights. The
    /// log-probs in what it returns are kept.
    fn with_weighted(
        self,
        data: &mut [Datum],
        work: impl FnOnce(Vec<Datum>) -> Result<Vec<Datum>>,
    ) -> Result<()> {
        let mut weighted = data.to_vec();
        self.algorithm.normalize(&mut weighted);
        let pairs = data.iter_mut().zip(weighted);
        let (stored, weighted): (Vec<_>, Vec<_>) =
            pairs.filter(|(_, datum)| self.is_trained(datum)).unzip();
        for (stored, datum) in stored.into_iter().zip(work(weighted)?) {
            stored.old_logprobs = datum.old_logprobs;
            stored.reference_logprobs = datum.reference_logprobs;
        }
        Ok(())
    }

    /// Gives the policy the gradient of weighted data, in smaller micro-batches if memory runs out.
    fn differentiate(
        self,
        policy: &mut dyn Policy,
        data: &mut [Datum],
        metrics: &mut Metrics,
    ) -> Result<()> {
        *metrics = retry_on_oom(policy, |policy| {
            let mut metrics = metrics.clone();
            self.differentiate_all(policy, data, &mut metrics)?;
            Ok(metrics)
        })?;
        Ok(())
    }

    fn differentiate_all(
        self,
        policy: &mut dyn Policy,
        data: &mut [Datum],
        metrics: &mut Metrics,
    ) -> Result<()> {
        let Self { algorithm, groups, settings } = self;
        let segments: Vec<_> = data.iter().map(|datum| datum.segment).collect();
        for (range, mut batch) in micro_batches(policy, groups, &segments, settings)? {
            let data = &mut data[range];
            if algorithm.needs().reference
                && data.iter().any(|datum| datum.reference_logprobs.is_none())
            {
                let start = Instant::now();
                let reference = batch.by_sequence(&policy.logprobs(&batch, Weights::Reference)?);
                for (datum, logprobs) in data.iter_mut().zip(reference) {
                    datum.reference_logprobs.get_or_insert(logprobs);
                }
                metrics.reference_time += start.elapsed();
            }
            let support = algorithm.teacher().map(|_| Support::add_to(&mut batch, data));
            let support = support.transpose()?;
            policy.backward(&batch, &mut |scores| {
                // Before the first update, the current weights are those that the step starts from.
                let current = batch.by_sequence(&scores.logprobs.try_to_vec_as()?);
                for (datum, logprobs) in data.iter_mut().zip(current) {
                    datum.old_logprobs.get_or_insert(logprobs);
                }
                let inputs = MicroBatch { groups, data, batch: &batch, support: support.as_ref() };
                differentiate(algorithm, &settings.algorithm, inputs, scores, metrics)
            })?;
            metrics.rows += batch.tokens.len();
        }
        Ok(())
    }

    fn is_trained(self, datum: &Datum) -> bool {
        datum.weights.iter().any(|weight| *weight != 0.0)
            && (self.settings.algorithm.entropy_coef != 0.0 || self.algorithm.has_gradient(datum))
    }
}

/// Divides sorted data among at most `count` updates, by whole groups.
fn minibatches(data: &[Datum], count: usize) -> Vec<Range<usize>> {
    let mut edges = vec![0];
    for group in data.chunk_by(|a, b| a.segment.group == b.segment.group) {
        edges.push(edges[edges.len() - 1] + group.len());
    }
    let groups = edges.len() - 1;
    let count = count.min(groups);
    (0..count)
        .map(|part| edges[part * groups / count]..edges[(part + 1) * groups / count])
        .collect()
}

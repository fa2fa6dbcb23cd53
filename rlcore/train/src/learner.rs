//! From credit to optimiser updates.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use burn::tensor::{Int, Tensor, TensorData};
use rlcore::config::Settings;
use rlcore::{Group, NotFinite, Weights};

use crate::{
    AdamW, Algorithm, Batch, Datum, LossInputs, OutOfMemory, Policy, Scores, SegmentId, Sequence,
};

/// What learning showed, summed over micro-batches and updates.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// The weighted sum of the token losses.
    pub loss: f64,
    /// Rows that went through the model in training, after sharing.
    pub rows: usize,
    pub(crate) grad_norms: Vec<f64>,
    pub(crate) reference_time: Duration,
    pub(crate) optimizer_time: Duration,
    /// By name, the sum over tokens and their number.
    sums: BTreeMap<&'static str, (f64, f64)>,
}

impl Metrics {
    /// Each per-token metric, as its mean over the tokens that were trained on.
    pub fn means(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.sums.iter().map(|(name, (sum, count))| (*name, sum / count))
    }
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
    let mut weighted = data.to_vec();
    algorithm.normalize(&mut weighted);
    let mut pairs: Vec<_> = data.iter_mut().zip(weighted).collect();
    pairs.retain(|(_, datum)| is_trained(algorithm, datum));
    let segments: Vec<_> = pairs.iter().map(|(_, datum)| datum.segment).collect();
    for (range, batch) in micro_batches(policy, groups, &segments, settings)? {
        let (mut stored, mut data): (Vec<_>, Vec<_>) =
            pairs[range].iter_mut().map(|(stored, datum)| (stored, datum)).unzip();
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
        policy.backward(&batch, &mut |scores| {
            // Before the first update, the current weights are those that sampled.
            let current = batch.by_sequence(&scores.logprobs.try_to_vec_as()?);
            for (datum, logprobs) in data.iter_mut().zip(current) {
                datum.old_logprobs.get_or_insert(logprobs);
            }
            differentiate(algorithm, groups, &data, &batch, scores, metrics)
        })?;
        metrics.rows += batch.tokens.len();
        for (stored, datum) in stored.iter_mut().zip(data) {
            stored.old_logprobs = datum.old_logprobs.take();
            stored.reference_logprobs = datum.reference_logprobs.take();
        }
    }
    Ok(())
}

/// Takes all the updates of one step.
pub(crate) fn learn(
    policy: &mut dyn Policy,
    algorithm: &dyn Algorithm,
    groups: &[Group],
    mut data: Vec<Datum>,
    settings: &Settings,
    optimizer: &AdamW,
) -> Result<Metrics> {
    data.sort_by_key(|datum| datum.segment);
    let parts = minibatches(&data, settings.train.minibatches);
    // Later minibatches meet changed weights, so their old log-probs must be taken now.
    let later = data[parts.first().map_or(0, |first| first.end)..].iter_mut();
    let later: Vec<_> = later
        .filter(|datum| datum.old_logprobs.is_none() && is_trained(algorithm, datum))
        .collect();
    let segments: Vec<_> = later.iter().map(|datum| datum.segment).collect();
    let old =
        fitting(policy, |policy| logprobs(policy, groups, &segments, Weights::Current, settings))?;
    later.into_iter().zip(old).for_each(|(datum, old)| datum.old_logprobs = Some(old));

    let mut metrics = Metrics::default();
    for part in (0..settings.train.epochs).flat_map(|_| &parts) {
        metrics = fitting(policy, |policy| {
            let mut metrics = metrics.clone();
            accumulate(policy, algorithm, groups, &mut data[part.clone()], settings, &mut metrics)?;
            Ok(metrics)
        })?;
        let start = Instant::now();
        metrics.grad_norms.push(policy.step(optimizer)?);
        metrics.optimizer_time += start.elapsed();
    }
    Ok(metrics)
}

/// The log-probs of each segment's sampled tokens.
pub(crate) fn logprobs(
    policy: &dyn Policy,
    groups: &[Group],
    segments: &[SegmentId],
    weights: Weights,
    settings: &Settings,
) -> Result<Vec<Vec<f32>>> {
    let mut all = Vec::new();
    for (_, batch) in micro_batches(policy, groups, segments, settings)? {
        all.extend(batch.by_sequence(&policy.logprobs(&batch, weights)?));
    }
    Ok(all)
}

/// Starts `work` over with less at a time, for as long as it runs out of memory and that is possible.
pub(crate) fn fitting<T>(
    policy: &mut dyn Policy,
    mut work: impl FnMut(&mut dyn Policy) -> Result<T>,
) -> Result<T> {
    loop {
        match work(policy) {
            Err(error) if error.is::<OutOfMemory>() => {
                if !policy.shrink() {
                    return Err(error.context("even one answer is too much. Lower `sampling.max_new_tokens` or `model.lora.rank`"));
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

fn is_trained(algorithm: &dyn Algorithm, datum: &Datum) -> bool {
    datum.weights.iter().any(|weight| *weight != 0.0) && algorithm.has_gradient(datum)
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

/// Cuts the segments into batches of at most `batch_size` groups and `micro_batch_tokens` rows. A
/// segment that is longer than that stands alone.
fn micro_batches(
    policy: &dyn Policy,
    groups: &[Group],
    segments: &[SegmentId],
    settings: &Settings,
) -> Result<Vec<(Range<usize>, Batch)>> {
    let sequences = segments.iter().map(|id| Sequence::of(id.find(groups)?));
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    let most = settings.train.micro_batch_tokens.min(policy.micro_batch_tokens());
    let mut batches = Vec::new();
    let mut start = 0;
    while start < segments.len() {
        let (mut end, mut rows, mut tasks) = (start + 1, sequences[start].rows_beyond(None), 1);
        while end < segments.len() {
            rows += sequences[end].rows_beyond(Some(&sequences[end - 1]));
            tasks += usize::from(segments[end].group != segments[end - 1].group);
            if rows > most || tasks > settings.train.batch_size {
                break;
            }
            end += 1;
        }
        batches
            .push((start..end, Batch::new(&sequences[start..end], settings.sampling.temperature)));
        start = end;
    }
    Ok(batches)
}

/// Runs the algorithm's loss under autodiff, and returns the gradients of the scores.
fn differentiate(
    algorithm: &dyn Algorithm,
    groups: &[Group],
    data: &[&mut Datum],
    batch: &Batch,
    scores: Scores,
    metrics: &mut Metrics,
) -> Result<Scores> {
    let device = scores.logprobs.device().autodiff();
    let width = batch.picks.iter().map(Vec::len).max().unwrap_or(0);
    let shape = [data.len(), width];
    // Masked slots are 0 before any arithmetic sees them: infinity times 0 would be NaN.
    let padded = |values: &dyn Fn(&Datum) -> Result<Vec<f32>>| {
        let mut table = vec![0.0; data.len() * width];
        for ((datum, row), picks) in data.iter().zip(table.chunks_mut(width)).zip(&batch.picks) {
            let values = values(datum)?;
            ensure!(
                values.len() == picks.len(),
                "a datum has {} values for {} tokens",
                values.len(),
                picks.len()
            );
            for ((slot, value), weight) in row.iter_mut().zip(values).zip(&datum.weights) {
                *slot = if *weight == 0.0 { 0.0 } else { value };
            }
        }
        Ok(Tensor::<2>::from_data(TensorData::new(table, shape), &device))
    };
    let weights = padded(&|datum| Ok(datum.weights.clone()))?;
    let masked = weights.clone().equal_scalar(0.0);
    let picks = batch
        .picks
        .iter()
        .flat_map(|row| (0..width).map(|at| row.get(at).map_or(0, |pick| *pick as i64)));
    let picks =
        Tensor::<1, Int>::from_data(TensorData::new(picks.collect(), [shape[0] * width]), &device);
    let leaves = [scores.logprobs, scores.entropy].map(|leaf| leaf.autodiff().require_grad());
    let [logprobs, entropy] = leaves
        .clone()
        .map(|leaf| leaf.select(0, picks.clone()).reshape(shape).mask_fill(masked.clone(), 0.0));
    let sampled = |datum: &Datum| {
        Ok(datum
            .segment
            .find(groups)?
            .turns
            .iter()
            .flat_map(|turn| turn.logprobs.clone())
            .collect())
    };
    let reference = |datum: &Datum| Ok(datum.reference_logprobs.clone().unwrap_or_default());
    let inputs = LossInputs {
        logprobs,
        entropy,
        old_logprobs: padded(&|datum| Ok(datum.old_logprobs.clone().unwrap_or_default()))?,
        sampler_logprobs: padded(&sampled)?,
        reference_logprobs: algorithm.needs().reference.then(|| padded(&reference)).transpose()?,
        advantages: padded(&|datum| Ok(datum.advantages.clone()))?,
        mask: masked.clone().bool_not().float(),
    };

    let gap = (inputs.old_logprobs.clone() - inputs.sampler_logprobs.clone()).abs();
    let loss = algorithm.loss(&inputs).with("entropy", inputs.entropy).with("logprob_gap", gap);
    ensure!(
        loss.per_token.dims() == shape,
        "the algorithm's loss is {:?}, not {shape:?}",
        loss.per_token.dims()
    );
    let total = (loss.per_token.mask_fill(masked.clone(), 0.0) * weights).sum();
    let value = f64::from(total.clone().into_scalar::<f32>());
    ensure!(value.is_finite(), NotFinite("the loss".into()));
    ensure!(total.is_tracked(), "the algorithm's loss does not depend on the policy");
    metrics.loss += value;
    let count = f64::from(inputs.mask.sum().into_scalar::<f32>());
    for (name, values) in loss.metrics {
        let sum = values.without_autodiff().mask_fill(masked.clone().without_autodiff(), 0.0).sum();
        let sums = metrics.sums.entry(name).or_default();
        *sums = (sums.0 + f64::from(sum.into_scalar::<f32>()), sums.1 + count);
    }
    let gradients = total.backward();
    let [logprobs, entropy] = leaves
        .map(|leaf| leaf.grad(&gradients).unwrap_or_else(|| leaf.without_autodiff().zeros_like()));
    Ok(Scores { logprobs, entropy })
}

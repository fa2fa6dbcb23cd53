//! From credit to optimiser updates.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use rlcore::config::{Settings, Train};
use rlcore::{Group, Weights};

use crate::learners::Followers;
use crate::objective::differentiate;
use crate::{AdamW, Algorithm, Batch, Datum, Metrics, OutOfMemory, Policy, SegmentId, Sequence};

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
    with_weighted(algorithm, settings, data, |mut weighted| {
        differentiate_all(policy, algorithm, groups, &mut weighted, settings, metrics)?;
        Ok(weighted)
    })
}

/// Gives `work` those of an update's data that have a gradient, with their final weights. The
/// log-probs in what it returns are kept.
fn with_weighted(
    algorithm: &dyn Algorithm,
    settings: &Settings,
    data: &mut [Datum],
    work: impl FnOnce(Vec<Datum>) -> Result<Vec<Datum>>,
) -> Result<()> {
    let mut weighted = data.to_vec();
    algorithm.normalize(&mut weighted);
    let pairs = data.iter_mut().zip(weighted);
    let (stored, weighted): (Vec<_>, Vec<_>) =
        pairs.filter(|(_, datum)| is_trained(algorithm, settings, datum)).unzip();
    for (stored, datum) in stored.into_iter().zip(work(weighted)?) {
        stored.old_logprobs = datum.old_logprobs;
        stored.reference_logprobs = datum.reference_logprobs;
    }
    Ok(())
}

/// Gives the policy the gradient of weighted data, with less at a time if memory runs out.
pub(crate) fn differentiate_fitting(
    policy: &mut dyn Policy,
    algorithm: &dyn Algorithm,
    groups: &[Group],
    data: &mut [Datum],
    settings: &Settings,
    metrics: &mut Metrics,
) -> Result<()> {
    *metrics = fitting(policy, |policy| {
        let mut metrics = metrics.clone();
        differentiate_all(policy, algorithm, groups, data, settings, &mut metrics)?;
        Ok(metrics)
    })?;
    Ok(())
}

fn differentiate_all(
    policy: &mut dyn Policy,
    algorithm: &dyn Algorithm,
    groups: &[Group],
    data: &mut [Datum],
    settings: &Settings,
    metrics: &mut Metrics,
) -> Result<()> {
    let segments: Vec<_> = data.iter().map(|datum| datum.segment).collect();
    for (range, batch) in micro_batches(policy, groups, &segments, settings)? {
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
        policy.backward(&batch, &mut |scores| {
            // Before the first update, the current weights are those that the step starts from.
            let current = batch.by_sequence(&scores.logprobs.try_to_vec_as()?);
            for (datum, logprobs) in data.iter_mut().zip(current) {
                datum.old_logprobs.get_or_insert(logprobs);
            }
            differentiate(algorithm, &settings.algorithm, groups, data, &batch, scores, metrics)
        })?;
        metrics.rows += batch.tokens.len();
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
    followers: &mut Option<Followers>,
) -> Result<Metrics> {
    data.sort_by_key(|datum| datum.segment);
    let parts = minibatches(&data, settings.train.minibatches);
    // Later minibatches meet changed weights, so their old log-probs must be taken now.
    let later = data[parts.first().map_or(0, |first| first.end)..].iter_mut();
    let later: Vec<_> = later
        .filter(|datum| datum.old_logprobs.is_none() && is_trained(algorithm, settings, datum))
        .collect();
    let segments: Vec<_> = later.iter().map(|datum| datum.segment).collect();
    let old =
        fitting(policy, |policy| logprobs(policy, groups, &segments, Weights::Current, settings))?;
    later.into_iter().zip(old).for_each(|(datum, old)| datum.old_logprobs = Some(old));

    let mut metrics = Metrics::default();
    for part in (0..settings.train.epochs).flat_map(|_| &parts) {
        with_weighted(algorithm, settings, &mut data[part.clone()], |mut data| {
            let metrics = &mut metrics;
            if let Some(all) = followers {
                return all.differentiate(policy, algorithm, groups, data, settings, metrics);
            }
            differentiate_fitting(policy, algorithm, groups, &mut data, settings, metrics)?;
            Ok(data)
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

fn is_trained(algorithm: &dyn Algorithm, settings: &Settings, datum: &Datum) -> bool {
    datum.weights.iter().any(|weight| *weight != 0.0)
        && (settings.algorithm.entropy_coef != 0.0 || algorithm.has_gradient(datum))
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

/// Cuts the segments into batches of at most `batch_size` groups and `micro_batch_tokens` rows. A group
/// is cut only if it is larger than that, and a segment that is stands alone.
fn micro_batches(
    policy: &dyn Policy,
    groups: &[Group],
    segments: &[SegmentId],
    settings: &Settings,
) -> Result<Vec<(Range<usize>, Batch)>> {
    let sequences = segments.iter().map(|id| Sequence::of(id.find(groups)?));
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    let [joined, most] = match settings.train.micro_batch_tokens {
        0 => [Train::JOINED_TOKENS, usize::MAX],
        stated => [stated; 2],
    }
    .map(|rows| rows.min(policy.micro_batch_tokens()));
    let added = |at: usize| sequences[at].rows_beyond(Some(&sequences[at - 1]));
    let mut batches = Vec::new();
    let mut start = 0;
    while start < segments.len() {
        let (mut end, mut rows, mut tasks) = (start + 1, sequences[start].rows_beyond(None), 1);
        while end < segments.len() {
            let group = segments[end].group;
            if group != segments[end - 1].group {
                let whole = (end..segments.len()).take_while(|at| segments[*at].group == group);
                tasks += 1;
                if tasks > settings.train.batch_size
                    || rows + whole.map(added).sum::<usize>() > joined
                {
                    break;
                }
            }
            rows += added(end);
            if rows > most {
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

//! One micro-batch's loss: the algorithm's own, with the options that apply to all.

use anyhow::{Result, ensure};
use burn::tensor::{Int, Tensor, TensorData};
use rlcore::config::{Correction, Importance, Objective};
use rlcore::{Group, NotFinite};

use super::support::Support;
use crate::{Algorithm, Batch, Datum, Loss, LossInputs, Metrics, Scores};

/// Some of an update's data, and the batch that was made of them.
pub(super) struct MicroBatch<'a> {
    pub groups: &'a [Group],
    pub data: &'a [Datum],
    pub batch: &'a Batch,
    pub support: Option<&'a Support>,
}

/// Runs the algorithm's loss under autodiff, and returns the gradients of the scores.
pub(super) fn differentiate(
    algorithm: &dyn Algorithm,
    options: &Objective,
    MicroBatch { groups, data, batch, support }: MicroBatch<'_>,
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
        fixed_logprobs: logprobs.clone().detach(),
        logprobs,
        entropy,
        old_logprobs: padded(&|datum| Ok(datum.old_logprobs.clone().unwrap_or_default()))?,
        sampler_logprobs: padded(&sampled)?,
        reference_logprobs: algorithm.needs().reference.then(|| padded(&reference)).transpose()?,
        advantages: padded(&|datum| Ok(datum.advantages.clone()))?,
        mask: masked.clone().bool_not().float(),
        teacher: support.map(|support| support.inputs(leaves[0].clone(), &masked)),
    };

    let count = f64::from(inputs.mask.clone().sum().into_scalar::<f32>());
    let loss = loss(algorithm, options, inputs);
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

/// An importance weight scales the advantage. So it scales any policy term, and leaves KL alone.
fn loss(algorithm: &dyn Algorithm, options: &Objective, mut x: LossInputs) -> Loss {
    let mut metrics = vec![("entropy", x.entropy.clone())];
    // A reference solution was never sampled.
    if !algorithm.needs().demonstrations {
        let gap = x.old_logprobs.clone() - x.sampler_logprobs.clone();
        metrics.push(("logprob_gap", gap.clone().abs()));
        if options.importance.mode != Correction::None {
            let (weights, outside) = importance(&options.importance, gap);
            x.advantages = x.advantages * weights;
            metrics.push(("importance_cut", outside));
        }
    }
    let mut loss = algorithm.loss(&x);
    loss.metrics.extend(metrics);
    if options.entropy_coef != 0.0 && loss.per_token.dims() == x.entropy.dims() {
        loss.per_token = loss.per_token - x.entropy * options.entropy_coef;
    }
    loss
}

/// Each token's weight, and 1 where that was out of bounds.
fn importance(options: &Importance, mut gap: Tensor<2>) -> (Tensor<2>, Tensor<2>) {
    if options.per_sequence {
        gap = gap.ones_like() * gap.sum_dim(1);
    }
    let free = gap.exp();
    let bounded = free.clone().clamp(options.min, options.max);
    let outside = bounded.clone().not_equal(free);
    match options.mode {
        Correction::Mask => (bounded.mask_fill(outside.clone(), 0.0), outside.float()),
        _ => (bounded, outside.float()),
    }
}

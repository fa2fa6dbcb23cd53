//! Ratios, and the terms of a per-token loss that are made of them.

use rltrain::tensor::Tensor;
use rltrain::{Loss, LossInputs};

/// Log-ratios are held within this, so that their exponentials stay finite.
const MAX_LOG_RATIO: f32 = 20.0;

/// Each token's probability over its old one.
pub fn ratio(x: &LossInputs) -> Tensor<2> {
    bounded(x.logprobs.clone() - x.old_logprobs.clone()).exp()
}

/// The same with no gradient.
pub fn fixed_ratio(x: &LossInputs) -> Tensor<2> {
    bounded(x.fixed_logprobs.clone() - x.old_logprobs.clone()).exp()
}

/// The product of a segment's ratios, for each of its tokens.
pub fn sequence_ratio(x: &LossInputs) -> Tensor<2> {
    bounded(summed_log_ratio(x)).exp() * x.mask.clone()
}

/// The geometric mean of a segment's ratios, for each of its tokens.
pub fn mean_ratio(x: &LossInputs) -> Tensor<2> {
    let lengths = x.mask.clone().sum_dim(1).clamp_min(1.0);
    bounded(summed_log_ratio(x) / lengths).exp() * x.mask.clone()
}

/// PPO's `-min(ratio A, clamp(ratio, 1 - low, 1 + high) A)`. Its metric `clip_fraction` is 1 where
/// the clip has cut the gradient.
pub fn clipped(ratio: Tensor<2>, advantages: &Tensor<2>, low: f64, high: f64) -> Loss {
    let unclipped = ratio.clone() * advantages.clone();
    let clipped = ratio.detach().clamp(1.0 - low, 1.0 + high) * advantages.clone();
    let is_clipped = clipped.clone().lower(unclipped.clone());
    Loss::new(-unclipped.mask_where(is_clipped.clone(), clipped))
        .with("clip_fraction", is_clipped.float())
}

/// `-A logprob`, which is the supervised loss where `A` is 1.
pub fn likelihood(x: &LossInputs) -> Loss {
    Loss::new(-x.advantages.clone() * x.logprobs.clone())
}

pub(crate) fn bounded(log_ratio: Tensor<2>) -> Tensor<2> {
    log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
}

fn summed_log_ratio(x: &LossInputs) -> Tensor<2> {
    (x.logprobs.clone() - x.old_logprobs.clone()).sum_dim(1)
}

#[cfg(test)]
mod tests {
    use rltrain::tensor::{Device, Tolerance};

    use super::*;

    #[test]
    fn the_clip_cuts_only_moves_in_the_advantages_direction() {
        let row = |values: [f32; 5]| Tensor::<2>::from_floats([values], &Device::flex().autodiff());
        let assert_close = |found: Tensor<2>, expected| {
            let expected = row(expected).into_data();
            found.into_data().assert_approx_eq::<f32>(&expected, Tolerance::absolute(1e-6));
        };
        let ratio = row([1.5, 1.5, 0.5, 0.5, 1.0]).require_grad();
        let loss = clipped(ratio.clone(), &row([1.0, -1.0, -1.0, 1.0, 1.0]), 0.2, 0.28);
        assert_close(loss.per_token.clone(), [-1.28, 1.5, 0.8, -0.5, -1.0]);
        assert_close(loss.metrics[0].1.clone(), [1.0, 0.0, 1.0, 0.0, 0.0]);
        let slopes = ratio.grad(&loss.per_token.sum().backward()).unwrap();
        assert_close(slopes, [0.0, 1.0, 0.0, -1.0, -1.0]);
    }
}

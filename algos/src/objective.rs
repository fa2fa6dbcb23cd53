//! Terms of a per-token loss.

use burn::tensor::Tensor;

/// Log-ratios are held within this, so that their exponentials stay finite.
const MAX_LOG_RATIO: f32 = 20.0;

/// `exp(logprobs - old_logprobs)`.
pub(crate) fn ratio(logprobs: &Tensor<2>, old_logprobs: &Tensor<2>) -> Tensor<2> {
    log_ratio(logprobs, old_logprobs).exp()
}

/// PPO's `-min(ratio A, clamp(ratio) A)`, and 1 where the clip has cut the gradient.
pub(crate) fn clipped(
    ratio: Tensor<2>,
    advantages: &Tensor<2>,
    low: f64,
    high: f64,
) -> (Tensor<2>, Tensor<2>) {
    let free = ratio.clone() * advantages.clone();
    let bounded = ratio.detach().clamp(1.0 - low, 1.0 + high) * advantages.clone();
    let cut = bounded.clone().lower(free.clone());
    (-free.mask_where(cut.clone(), bounded), cut.float())
}

/// The k3 estimate of the KL divergence: `exp(d) - d - 1`, with `d = reference - policy`.
pub(crate) fn k3(logprobs: &Tensor<2>, reference_logprobs: &Tensor<2>) -> Tensor<2> {
    let gap = log_ratio(reference_logprobs, logprobs);
    gap.clone().exp() - gap - 1.0
}

fn log_ratio(above: &Tensor<2>, below: &Tensor<2>) -> Tensor<2> {
    (above.clone() - below.clone()).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tolerance};

    use super::*;

    fn row<const N: usize>(values: [f32; N]) -> Tensor<2> {
        Tensor::from_floats([values], &Device::flex().autodiff())
    }

    fn assert_close<const N: usize>(found: Tensor<2>, expected: [f32; N]) {
        found
            .into_data()
            .assert_approx_eq::<f32>(&row(expected).into_data(), Tolerance::absolute(1e-6));
    }

    #[test]
    fn k3_has_its_worked_values() {
        assert_close(k3(&row([-1.0, -1.0]), &row([-0.5, -1.5])), [0.148_721, 0.106_531]);
    }

    #[test]
    fn the_clip_cuts_only_moves_in_the_advantages_direction() {
        let ratio = row([1.5, 1.5, 0.5, 0.5, 1.0]).require_grad();
        let (loss, cut) = clipped(ratio.clone(), &row([1.0, -1.0, -1.0, 1.0, 1.0]), 0.2, 0.28);
        assert_close(loss.clone(), [-1.28, 1.5, 0.8, -0.5, -1.0]);
        assert_close(cut, [1.0, 0.0, 1.0, 0.0, 0.0]);
        assert_close(ratio.grad(&loss.sum().backward()).unwrap(), [0.0, 1.0, 0.0, -1.0, -1.0]);
    }
}

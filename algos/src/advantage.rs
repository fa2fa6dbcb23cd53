//! How much better a completion did than its peers.

use rlcore::{Trace, TraceId};
use rltrain::{Datum, Step};

/// The data of every scored trace. `estimate` turns the rewards of a set of peers into advantages.
pub fn among_peers(step: &Step<'_>, estimate: impl Fn(&[f32]) -> Vec<f32>) -> Vec<Datum> {
    shaped(step, |_, _| 0.0, estimate)
}

/// Like [`among_peers`], after each reward has gained the `bonus` of its group and trace.
pub fn shaped(
    step: &Step<'_>,
    bonus: impl Fn(usize, TraceId) -> f32,
    estimate: impl Fn(&[f32]) -> Vec<f32>,
) -> Vec<Datum> {
    let mut data = Vec::new();
    for peers in step.peers() {
        let rewards = peers.iter().map(|(group, trace, reward)| reward + bonus(*group, *trace));
        for ((group, trace, _), advantage) in peers.iter().zip(estimate(&Vec::from_iter(rewards))) {
            data.extend(step.data(*group, *trace, advantage));
        }
    }
    data
}

/// Takes truncated completions out of training. They have still counted in their baselines.
pub fn drop_truncated(step: &Step<'_>, data: &mut Vec<Datum>) {
    data.retain(|Datum { segment, .. }| {
        !step.trace(segment.group, segment.trace).is_some_and(Trace::truncated)
    });
}

/// `reward - mean`.
///
/// Equal rewards, and a reward with no peer, give exactly 0: equal f32 values sum exactly in f64,
/// so no rounding error is left for a division to blow up.
pub fn centred(rewards: &[f32]) -> Vec<f32> {
    let mean = rewards.iter().map(|reward| f64::from(*reward)).sum::<f64>() / rewards.len() as f64;
    rewards.iter().map(|reward| (f64::from(*reward) - mean) as f32).collect()
}

/// `(reward - mean) / (std + epsilon)`, where the variance divides by `n - 1`.
pub fn standardized(rewards: &[f32], epsilon: f64) -> Vec<f32> {
    let gaps: Vec<f64> = centred(rewards).into_iter().map(f64::from).collect();
    let variance = gaps.iter().map(|gap| gap * gap).sum::<f64>() / (gaps.len().max(2) - 1) as f64;
    let scaled = |gap: f64| if gap == 0.0 { 0.0 } else { gap / (variance.sqrt() + epsilon) };
    gaps.into_iter().map(|gap| scaled(gap) as f32).collect()
}

/// The reward minus the mean of the others, which is `n / (n - 1)` times [`centred`].
pub fn leave_one_out(rewards: &[f32]) -> Vec<f32> {
    let gain = rewards.len() as f32 / (rewards.len().max(2) - 1) as f32;
    centred(rewards).into_iter().map(|gap| gap * gain).collect()
}

/// `(A - mean) / sqrt(variance + 1e-8)`, over all unmasked tokens of the data.
pub fn whiten(data: &mut [Datum]) {
    let tokens = data.iter().flat_map(|datum| datum.advantages.iter().zip(&datum.weights));
    let values = Vec::from_iter(tokens.filter(|(_, w)| **w != 0.0).map(|(a, _)| f64::from(*a)));
    let mean = values.iter().sum::<f64>() / values.len().max(1) as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let spread = (squares / (values.len().max(2) - 1) as f64 + 1e-8).sqrt();
    for advantage in data.iter_mut().flat_map(|datum| &mut datum.advantages) {
        *advantage = ((f64::from(*advantage) - mean) / spread) as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimators_give_their_worked_values() {
        let advantages = standardized(&[1.0, 0.0, 0.0, 0.0], 1e-4);
        for (found, expected) in advantages.iter().zip([1.4997, -0.4999, -0.4999, -0.4999]) {
            assert!((found - expected).abs() < 1e-5, "{advantages:?}");
        }
        assert_eq!(centred(&[1.0, 0.0, 0.0, 0.0]), [0.75, -0.25, -0.25, -0.25]);
        assert_eq!(leave_one_out(&[1.0, 0.0, 0.0, 0.0]), [1.0, -1.0 / 3.0, -1.0 / 3.0, -1.0 / 3.0]);
    }

    #[test]
    fn equal_rewards_give_exactly_zero() {
        for epsilon in [1e-4, 0.0] {
            for size in 1..=64 {
                assert_eq!(standardized(&vec![0.35; size], epsilon), vec![0.0; size]);
            }
            let one_off = standardized(&[0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.0], epsilon);
            assert!(one_off.iter().all(|advantage| advantage.abs() < 3.0) && one_off[7] < -2.0);
        }
    }
}

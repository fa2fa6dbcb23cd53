//! How much better an answer did than its peers.

/// `reward - mean`.
///
/// Equal rewards, and a reward with no peer, give exactly 0: equal f32 values sum exactly in f64,
/// so no rounding error is left for a division to blow up.
pub(crate) fn centred(rewards: &[f32]) -> Vec<f32> {
    let mean = rewards.iter().map(|reward| f64::from(*reward)).sum::<f64>() / rewards.len() as f64;
    rewards.iter().map(|reward| (f64::from(*reward) - mean) as f32).collect()
}

/// `(reward - mean) / (std + epsilon)`, where the variance divides by `n - 1`.
pub(crate) fn standardized(rewards: &[f32], epsilon: f64) -> Vec<f32> {
    let gaps: Vec<f64> = centred(rewards).into_iter().map(f64::from).collect();
    let variance = gaps.iter().map(|gap| gap * gap).sum::<f64>() / (gaps.len().max(2) - 1) as f64;
    let scaled = |gap: f64| if gap == 0.0 { 0.0 } else { gap / (variance.sqrt() + epsilon) };
    gaps.into_iter().map(|gap| scaled(gap) as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::standardized;

    #[test]
    fn worked_values() {
        let advantages = standardized(&[1.0, 0.0, 0.0, 0.0], 1e-4);
        for (found, expected) in advantages.iter().zip([1.4997, -0.4999, -0.4999, -0.4999]) {
            assert!((found - expected).abs() < 1e-5, "{advantages:?}");
        }
    }

    #[test]
    fn pitfall_01_equal_rewards_give_exactly_zero() {
        for epsilon in [1e-4, 0.0] {
            for size in 1..=64 {
                assert_eq!(standardized(&vec![0.35; size], epsilon), vec![0.0; size]);
            }
            let one_off = standardized(&[0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.0], epsilon);
            assert!(one_off.iter().all(|advantage| advantage.abs() < 3.0) && one_off[7] < -2.0);
        }
    }
}

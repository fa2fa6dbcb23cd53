//! How much better an answer did than its peers.

/// `(reward - mean) / (std + epsilon)`, where the deviation divides by `n - 1`.
///
/// Equal rewards, and a reward with no peer, give exactly 0: f32 values sum exactly in f64 when
/// they are equal, so no rounding error is left for the division to blow up.
pub(crate) fn standardized(rewards: &[f32], epsilon: f64) -> Vec<f32> {
    let count = rewards.len() as f64;
    let mean = rewards.iter().map(|reward| f64::from(*reward)).sum::<f64>() / count;
    let centred = || rewards.iter().map(|reward| f64::from(*reward) - mean);
    let deviation = (centred().map(|gap| gap * gap).sum::<f64>() / (count - 1.0).max(1.0)).sqrt();
    centred()
        .map(|gap| if gap == 0.0 { 0.0 } else { (gap / (deviation + epsilon)) as f32 })
        .collect()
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

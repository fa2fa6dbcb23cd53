//! Unbiased pass@k, with intervals.

/// The chance that at least one of `k` completions passes every test, averaged over tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PassRate {
    /// How many completions.
    pub k: usize,
    /// The estimate.
    pub rate: f64,
    /// Its 95% interval, with the tasks taken as a sample of such tasks.
    pub interval: [f64; 2],
}

impl PassRate {
    /// From each task's id, passes and completions. `None` if no task has `k` completions.
    pub fn estimate(by_task: &[(String, usize, usize)], k: usize) -> Option<Self> {
        let tested = by_task.iter().filter(|(_, _, tested)| *tested >= k);
        let rates: Vec<f64> =
            tested.map(|(_, passed, tested)| pass_at_k(*tested, *passed, k)).collect();
        if rates.is_empty() {
            return None;
        }
        let tasks = rates.len() as f64;
        let rate = rates.iter().sum::<f64>() / tasks;
        let variance = rates.iter().map(|r| (r - rate).powi(2)).sum::<f64>() / tasks;
        // Wilson's interval, for as many coin tosses as would vary this much. Unlike the normal
        // interval, it keeps a width when every task passes or fails.
        let tosses = if variance > 1e-12 { tasks * rate * (1.0 - rate) / variance } else { tasks };
        let pull = 1.96_f64.powi(2) / tosses.min(by_task.iter().map(|task| task.2 as f64).sum());
        let centre = (rate + pull / 2.0) / (1.0 + pull);
        let radius = (pull * rate * (1.0 - rate) + pull * pull / 4.0).sqrt() / (1.0 + pull);
        Some(Self {
            k,
            rate,
            interval: [(centre - radius).clamp(0.0, rate), (centre + radius).clamp(rate, 1.0)],
        })
    }
}

impl std::fmt::Display for PassRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { k, rate, interval: [low, high] } = self;
        write!(f, "pass@{k} {rate:.3} [{low:.3}, {high:.3}]")
    }
}

/// Equation 1 of arXiv 2107.03374, as a product so that nothing overflows.
fn pass_at_k(tested: usize, passed: usize, k: usize) -> f64 {
    if tested - passed < k {
        return 1.0;
    }
    1.0 - (tested - passed + 1..=tested).map(|j| 1.0 - k as f64 / j as f64).product::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pass_at_k_has_its_worked_values() {
        assert!((pass_at_k(10, 3, 5) - 0.916_667).abs() < 1e-6);
        assert!((pass_at_k(8, 3, 1) - 0.375).abs() < 1e-12);
        assert_eq!((pass_at_k(8, 0, 4), pass_at_k(8, 5, 4)), (0.0, 1.0));
    }

    #[test]
    fn one_sample_a_task_gives_wilsons_interval() {
        for (passed, expected) in [(0, [0.0, 0.2775]), (8, [0.4902, 0.9433])] {
            let tasks: Vec<_> =
                (0..10).map(|task| (String::new(), usize::from(task < passed), 1)).collect();
            let interval = PassRate::estimate(&tasks, 1).unwrap().interval;
            assert!(
                (interval[0] - expected[0]).abs() + (interval[1] - expected[1]).abs() < 2e-4,
                "{interval:?}"
            );
        }
    }
}

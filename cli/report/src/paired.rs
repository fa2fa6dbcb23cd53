//! The interval of a difference that was measured on the same tasks, with the same seeds.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The mean of `differences[seed][task]`, and its 95% interval if there are two tasks.
///
/// Seeds and tasks are both samples, and each seed meets each task. So the mean's variance is
/// `(MS_seeds + MS_tasks - MS_rest) / n`, from a two-way analysis of variance, with Satterthwaite's
/// degrees of freedom. With one seed this is the paired t interval over tasks.
pub(crate) fn difference(differences: &[Vec<f64>]) -> Option<(f64, Option<[f64; 2]>)> {
    let (seeds, tasks) = (differences.len(), differences.first()?.len());
    let by_seed = Vec::from_iter(differences.iter().map(|row| mean(row.iter().copied())));
    let by_task = (0..tasks).map(|task| mean(differences.iter().map(|row| row[task])));
    let by_task = Vec::from_iter(by_task);
    let centre = mean(by_seed.iter().copied());
    if tasks < 2 {
        return (tasks > 0).then_some((centre, None));
    }
    let squares = |means: &[f64]| means.iter().map(|mean| (mean - centre).powi(2)).sum::<f64>();
    let (seeds, tasks) = (seeds as f64, tasks as f64);
    let (of_seeds, of_tasks) = (tasks * squares(&by_seed), seeds * squares(&by_task));
    let rest = (squares(&differences.concat()) - of_seeds - of_tasks).max(0.0);
    // Each is a mean square with its degrees of freedom.
    let term = |sum: f64, df: f64| (sum / df.max(1.0), df.max(1.0));
    let rest = term(rest, (seeds - 1.0) * (tasks - 1.0));
    let mut terms = vec![term(of_seeds, seeds - 1.0), term(of_tasks, tasks - 1.0)];
    // A source that varies less than the rest does has no variance of its own.
    terms.retain(|(square, _)| *square > rest.0);
    terms.push((rest.0 * (1.0 - terms.len() as f64), rest.1));
    let total: f64 = terms.iter().map(|(square, _)| square).sum();
    let satterthwaite_denominator: f64 =
        terms.iter().map(|(square, df)| square * square / df).sum();
    let radius = if total > 1e-18 {
        t_quantile(total * total / satterthwaite_denominator) * (total / (seeds * tasks)).sqrt()
    } else {
        0.0
    };
    // Pass rates differ by 1 at most. Rewards that differ by more have no known bound.
    let is_bounded = differences.iter().flatten().all(|difference| difference.abs() <= 1.0);
    let bound = if is_bounded { 1.0 } else { f64::INFINITY };
    Some((centre, Some([(centre - radius).max(-bound), (centre + radius).min(bound)])))
}

pub(crate) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The 97.5% point of Student's t. The degrees of freedom are rounded down, which errs on the wide
/// side.
fn t_quantile(df: f64) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, (df + 1e-9).floor().max(1.0));
    distribution.map_or(f64::INFINITY, |distribution| distribution.inverse_cdf(0.975))
}

#[cfg(test)]
mod tests {
    use rlcore::Seed;

    use super::*;

    #[test]
    fn one_seed_gives_the_paired_t_interval() {
        // Student's sleep data, in tens of hours: 1.58 hours, from 0.700 to 2.460.
        let gains = [0.12, 0.24, 0.13, 0.13, 0.0, 0.1, 0.18, 0.08, 0.46, 0.14];
        let (centre, interval) = difference(&[gains.into()]).unwrap();
        let [low, high] = interval.unwrap();
        assert!((centre - 0.158).abs() + (low - 0.0700).abs() + (high - 0.2460).abs() < 1e-4);
        assert!((t_quantile(11.0) - 2.201).abs() + (t_quantile(30.0) - 2.042).abs() < 1e-3);
        assert!((t_quantile(1.0) - 12.706).abs() + (t_quantile(1e5) - 1.960).abs() < 1e-3);
        assert_eq!(difference(&[vec![0.0; 4], vec![0.0; 4]]), Some((0.0, Some([0.0, 0.0]))));
        assert_eq!((difference(&[vec![0.5]]), difference(&[vec![]])), (Some((0.5, None)), None));
    }

    /// With three seeds it falls a little short where they are the main source, and is wide elsewhere.
    #[test]
    fn the_interval_covers_the_true_mean_whichever_source_varies() {
        for (of_seed, of_task) in [(0.0, 0.0), (0.03, 0.0), (0.2, 0.0), (0.0, 0.2), (0.05, 0.1)] {
            let holds = |trial: &u64| {
                let normal = |label: &str, index: u64| {
                    let draw =
                        |part| Seed(*trial).child(label, index).child("part", part).uniform();
                    (-2.0 * (1.0 - draw(0)).ln()).sqrt() * (std::f64::consts::TAU * draw(1)).cos()
                };
                let cell = |seed: u64, task: u64| {
                    let noise = 0.15 * normal("cell", seed * 100 + task);
                    of_seed * normal("seed", seed) + of_task * normal("task", task) + noise
                };
                let table = (0..3).map(|seed| (0..26).map(|task| cell(seed, task)).collect());
                let [low, high] = difference(&Vec::from_iter(table)).unwrap().1.unwrap();
                (low..=high).contains(&0.0)
            };
            let share = (0..1000).filter(holds).count() as f64 / 1000.0;
            assert!((0.91..0.995).contains(&share), "{share} at {of_seed} and {of_task}");
        }
    }
}

//! A metric's course through a run, in one short line and in bounded memory.

use std::fmt;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// An even number.
const MAX_BUCKETS: usize = 16;

/// The means of equally long stretches of steps, which grow with the run.
#[derive(Default)]
pub(crate) struct Trend {
    /// Each is a sum and its count.
    buckets: Vec<(f64, usize)>,
    halvings: u32,
}

impl Trend {
    pub fn add(&mut self, value: f64) {
        match self.buckets.last_mut().filter(|(_, count)| *count < 1 << self.halvings) {
            Some((sum, count)) => (*sum, *count) = (*sum + value, *count + 1),
            None => {
                if self.buckets.len() == MAX_BUCKETS {
                    self.buckets = self.buckets.chunks(2).map(merged).collect();
                    self.halvings += 1;
                }
                self.buckets.push((value, 1));
            }
        }
    }

    pub fn is_known(&self) -> bool {
        self.buckets.len() > 1
    }
}

/// The bars start at 0, so that noise looks no larger than it is. The figures are the means of the
/// first and the last quarter.
impl fmt::Display for Trend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mean = |(sum, count): (f64, usize)| sum / count as f64;
        let means = || self.buckets.iter().copied().map(mean);
        let (low, high) = (means().fold(0.0, f64::min), means().fold(0.0, f64::max));
        let bar = |value: f64| BARS[(7.0 * (value - low) / (high - low)).round() as usize];
        let quarter = self.buckets.len().div_ceil(4);
        let first = mean(merged(&self.buckets[..quarter]));
        let last = mean(merged(&self.buckets[self.buckets.len() - quarter..]));
        write!(f, "{first:.3} {} {last:.3}", String::from_iter(means().map(bar)))
    }
}

fn merged(buckets: &[(f64, usize)]) -> (f64, usize) {
    buckets.iter().fold((0.0, 0), |all, one| (all.0 + one.0, all.1 + one.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_any_length_takes_one_short_line() {
        let shown = |values: Vec<f64>| {
            let mut trend = Trend::default();
            values.into_iter().for_each(|value| trend.add(value));
            trend.to_string()
        };
        assert_eq!(shown(vec![0.0, 0.0]), "0.000 ▁▁ 0.000");
        assert_eq!(shown(vec![-1.0, 0.0, 6.0]), "-1.000 ▁▂█ 6.000");
        let rising = (0..4096).map(|step| f64::from(step / 512)).collect();
        assert_eq!(shown(rising), "0.500 ▁▁▂▂▃▃▄▄▅▅▆▆▇▇██ 6.500");
    }
}

//! The rule of `sampling.max_repeated_tokens`, for every sampler.

use crate::Sampling;

/// A stretch of text counts as stuck if it holds its pattern at least this often.
const REPEATS: usize = 4;

/// Watches one completion for a pattern that goes on and on.
pub struct Repetition {
    limit: usize,
    /// For each period from 1 on, how many of the last tokens equal the one that far before them.
    streaks: Vec<usize>,
}

impl Repetition {
    /// For a completion with no tokens yet.
    pub fn new(sampling: &Sampling) -> Self {
        let limit = if sampling.ignore_stop_tokens { 0 } else { sampling.max_repeated_tokens };
        Self { limit, streaks: Vec::new() }
    }

    /// Whether the completion must end with `token`. It is to see each token once, in order.
    pub fn is_stuck(&mut self, before: &[u32], token: u32) -> bool {
        self.streaks.resize(before.len().min(self.limit / REPEATS), 0);
        let periods = (1..).zip(self.streaks.iter_mut().zip(before.iter().rev()));
        let stretches = periods.map(|(period, (streak, earlier))| {
            *streak = if *earlier == token { *streak + 1 } else { 0 };
            *streak + period
        });
        stretches.max().is_some_and(|len| len >= self.limit)
    }
}

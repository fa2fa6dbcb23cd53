//! Which known problems a new one may be a copy of, going by its words.
//!
//! Execution settles the matter, so this casts a wider net than a split's index can: it compares
//! with every problem, at a few nanoseconds a shingle.

use crate::dataset::duplicates::shingles;

/// The share of the shorter text that the other must hold.
const RELATED: f64 = 0.3;
const MOST_SUSPECTS: usize = 6;
/// A text of a few words stands in many others by chance, so it counts as this long.
const LEAST_SHINGLES: usize = 6;
const HEADINGS: [&str; 5] = ["input", "output", "constraints", "example", "write a whole program"];

/// The shingles of a statement's [`gist`].
pub(super) struct Sketch(Box<[u16]>);

impl Sketch {
    pub fn of(statement: &str) -> Self {
        let mut short =
            Vec::from_iter(shingles::of(&gist(statement)).into_iter().map(|one| one as u16));
        short.sort_unstable();
        short.dedup();
        Self(short.into())
    }

    /// The indices of the most alike, best first, each with the share that the two have in common.
    pub fn suspects<'a>(&self, known: impl Iterator<Item = &'a Self>) -> Vec<(usize, f64)> {
        let mut is_ours = vec![false; 1 << 16];
        self.0.iter().for_each(|shingle| is_ours[usize::from(*shingle)] = true);
        let mut related = Vec::new();
        for (index, Self(other)) in known.enumerate() {
            let shared = other.iter().filter(|shingle| is_ours[usize::from(**shingle)]).count();
            let share = shared as f64 / self.0.len().min(other.len()).max(LEAST_SHINGLES) as f64;
            if share >= RELATED {
                related.push((index, share));
            }
        }
        related.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        related.truncate(MOST_SUSPECTS);
        related
    }
}

/// What a statement asks: without its title, formats and examples, which copies vary and strangers
/// share.
pub(super) fn gist(statement: &str) -> String {
    let is_heading = |line: &&str| {
        let line = line.trim_start_matches(['#', '*', '-', ' ']).to_lowercase();
        HEADINGS.iter().any(|heading| line.starts_with(heading))
    };
    let mut lines =
        statement.lines().skip_while(|line| line.trim().is_empty() || line.starts_with("# "));
    let first = lines.next();
    Vec::from_iter(first.into_iter().chain(lines.take_while(|line| !is_heading(line)))).join("\n")
}

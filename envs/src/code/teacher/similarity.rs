//! Which known problems a new one may be a copy of, going by its words and by its code.
//!
//! Execution settles the matter, so this casts a wider net than a split's index can: it compares
//! with every problem, at a few nanoseconds a shingle.

use std::hash::{DefaultHasher, Hash, Hasher};

use rlcore::Task;

use crate::data::duplicates::shingles;
use crate::data::text::is_name_char;

/// The share of the shorter text, or of the longer program, that the other must hold.
const RELATED: f64 = 0.3;
/// How many candidates are taken for their words, and how many for their code.
const MAX_SIMILAR: usize = 4;
/// A text of a few words stands in many others by chance, so it counts as this long.
const MIN_SHINGLES: usize = 6;
/// The tokens in a shingle of code.
const CODE_WINDOW: usize = 4;
const HEADINGS: [&str; 5] = ["input", "output", "constraints", "example", "write a whole program"];

/// The shingles of a statement's [`summary`], and of its solution.
pub(super) struct Fingerprint {
    words: Box<[u16]>,
    code: Box<[u16]>,
}

impl Fingerprint {
    pub fn new(statement: &str, solution: &str) -> Self {
        let hash = |window: &[&str]| {
            let mut hasher = DefaultHasher::new();
            window.hash(&mut hasher);
            hasher.finish()
        };
        let code = shorten(shape(solution).windows(CODE_WINDOW).map(hash));
        Self { words: shorten(shingles::of(&summary(statement)).into_iter()), code }
    }

    pub fn of_task(task: &Task) -> Self {
        Self::new(&task.prompt, task.spec["solution"].as_str().unwrap_or_default())
    }

    /// The indices of the most alike, each with the share of words that the two have in common. It
    /// is 0 for one that is taken for its code.
    pub fn candidates<'a>(
        &self,
        known: impl Iterator<Item = &'a Self> + Clone,
    ) -> Vec<(usize, f64)> {
        let mut candidates =
            nearest(&self.words, known.clone().map(|other| &*other.words), usize::min);
        for (index, _) in nearest(&self.code, known.map(|other| &*other.code), usize::max) {
            if candidates.iter().all(|(other, _)| *other != index) {
                candidates.push((index, 0.0));
            }
        }
        candidates
    }
}

/// `whole` picks, from two sizes, the one of which the share is taken.
fn nearest<'a>(
    ours: &[u16],
    known: impl Iterator<Item = &'a [u16]>,
    whole: fn(usize, usize) -> usize,
) -> Vec<(usize, f64)> {
    let mut is_ours = vec![false; 1 << 16];
    ours.iter().for_each(|shingle| is_ours[usize::from(*shingle)] = true);
    let share = |other: &[u16]| {
        let shared = other.iter().filter(|shingle| is_ours[usize::from(**shingle)]).count();
        shared as f64 / whole(ours.len(), other.len()).max(MIN_SHINGLES) as f64
    };
    let mut related =
        Vec::from_iter(known.map(share).enumerate().filter(|(_, share)| *share >= RELATED));
    related.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
    related.truncate(MAX_SIMILAR);
    related
}

fn shorten(hashes: impl Iterator<Item = u64>) -> Box<[u16]> {
    let mut short = Vec::from_iter(hashes.map(|hash| hash as u16));
    short.sort_unstable();
    short.dedup();
    short.into()
}

/// The tokens of a program, in which all names are alike but those that are called. A new story
/// renames the rest.
fn shape(code: &str) -> Vec<&str> {
    // In a short function, annotations would outweigh the body.
    let is_telling = |line: &&str| !line.starts_with(['#', '`', '/']) && !line.starts_with("def ");
    let lines = code.lines().map(str::trim).filter(is_telling);
    let mut tokens = Vec::new();
    for piece in lines.flat_map(|line| line.split_inclusive(|c| !is_name_char(c))) {
        let (word, mark) = piece.split_at(piece.trim_end_matches(|c| !is_name_char(c)).len());
        let is_kept = word.is_empty() || mark == "(" || word.starts_with(char::is_numeric);
        tokens.extend([if is_kept { word } else { "name" }, mark.trim()]);
    }
    tokens.retain(|token| !token.is_empty());
    tokens
}

/// What a statement asks: without its title, formats and examples, which copies vary and other
/// problems share.
pub(super) fn summary(statement: &str) -> String {
    let is_heading = |line: &&str| {
        let line = line.trim_start_matches(['#', '*', '-', ' ']).to_lowercase();
        HEADINGS.iter().any(|heading| line.starts_with(heading))
    };
    let mut lines =
        statement.lines().skip_while(|line| line.trim().is_empty() || line.starts_with("# "));
    let first = lines.next();
    Vec::from_iter(first.into_iter().chain(lines.take_while(|line| !is_heading(line)))).join("\n")
}

//! Finding tasks that pose nearly the same problem, one task at a time.
//!
//! A statement is a set of shingles, which are pairs of words. A MinHash signature estimates the
//! overlap of two sets, and only tasks that agree on a whole band of it are compared,
//! so the work for a task does not grow with the index.

pub(crate) mod shingles;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rlcore::Task;

/// How many tasks are enough to show a set's boilerplate.
pub(crate) const SAMPLE: usize = 1000;

/// A pair at [`JACCARD`] shares a band with a chance of 99%.
const BANDS: usize = 32;
const BAND_HASHES: usize = 4;
const HASHES: usize = BANDS * BAND_HASHES;

/// The share of all their shingles that two statements must have in common.
const JACCARD: f64 = 0.6;
/// For functions of the same name, the share of the shorter statement that the other must hold.
/// Translations add and drop whole paragraphs.
const CONTAINMENT: f64 = 0.6;

/// How many of a bucket's newest tasks are compared. A crowded bucket is mostly copies.
const COMPARED: usize = 16;
const NONE: u32 = u32::MAX;

/// The tasks seen so far, at about 1 KiB each.
pub(crate) struct Index {
    boilerplate: HashSet<u64>,
    entries: Vec<Entry>,
    /// The newest task in each bucket. Keys that collide only cost a comparison.
    newest: HashMap<u32, u32>,
}

struct Entry {
    signature: [u16; HASHES],
    shingles: usize,
    /// The hash of the tested function's name.
    name: Option<u64>,
    /// The task before this one in the bucket of each band, and then in that of its name.
    previous: [u32; BANDS + 1],
}

impl Index {
    /// An empty index, which ignores wording that many of `sample` share, such as instructions.
    pub(crate) fn new(sample: impl IntoIterator<Item = Result<Task>>) -> Result<Self> {
        let (mut counts, mut tasks) = (HashMap::<u64, usize>::new(), 0);
        for task in sample {
            tasks += 1;
            shingles::of(&task?.prompt)
                .into_iter()
                .for_each(|one| *counts.entry(one).or_default() += 1);
        }
        // More than one problem has in all its languages, unless that is most of a small set.
        let most = (tasks / 50).max(12).min((tasks * 3 / 4).max(3));
        let boilerplate = counts.into_iter().filter(|(_, count)| *count > most).map(|(one, _)| one);
        Ok(Self { boilerplate: boilerplate.collect(), entries: Vec::new(), newest: HashMap::new() })
    }

    /// Adds `task`, and returns earlier tasks that it is like, numbered from 0 as they were added.
    pub(crate) fn add(&mut self, task: &Task) -> Vec<usize> {
        let mut entry = self.entry(task);
        let like = self.alike(&entry);
        for (slot, bucket) in entry.buckets().into_iter().enumerate() {
            let newest = self.newest.insert(bucket, self.entries.len() as u32);
            entry.previous[slot] = newest.unwrap_or(NONE);
        }
        self.entries.push(entry);
        like
    }

    /// The tasks that `task` is like, without adding it.
    pub(crate) fn find(&self, task: &Task) -> Vec<usize> {
        self.alike(&self.entry(task))
    }

    fn alike(&self, entry: &Entry) -> Vec<usize> {
        let known = |task: u32| Some(task as usize).filter(|task| *task < self.entries.len());
        let mut candidates = Vec::new();
        for (slot, bucket) in entry.buckets().into_iter().enumerate() {
            let newest = self.newest.get(&bucket).copied().and_then(known);
            let older = |task: &usize| known(self.entries[*task].previous[slot]);
            candidates.extend(std::iter::successors(newest, older).take(COMPARED));
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates.retain(|&other| entry.is_like(&self.entries[other]));
        candidates
    }

    fn entry(&self, task: &Task) -> Entry {
        let mut shingles = shingles::of(&task.prompt);
        if !shingles.is_subset(&self.boilerplate) {
            shingles.retain(|shingle| !self.boilerplate.contains(shingle));
        }
        // The low bits of the least hash are as random as any.
        let signature = std::array::from_fn(|index| {
            let salt = mix(index as u64 + 1);
            shingles.iter().map(|shingle| mix(shingle ^ salt)).min().unwrap_or(0) as u16
        });
        let name = shingles::name(task);
        Entry { signature, shingles: shingles.len(), name, previous: [NONE; BANDS + 1] }
    }
}

impl Entry {
    /// That of each band, and then that of its name.
    fn buckets(&self) -> Vec<u32> {
        let bands = self.signature.chunks(BAND_HASHES);
        let keys = bands.map(|band| band.iter().fold(0, |key, &hash| key << 16 | u64::from(hash)));
        keys.chain(self.name).zip(0..).map(|(key, slot)| mix(mix(key) ^ slot) as u32).collect()
    }

    fn is_like(&self, other: &Self) -> bool {
        let agreed = self.signature.iter().zip(&other.signature).filter(|(a, b)| a == b).count();
        let jaccard = agreed as f64 / HASHES as f64;
        let shared = jaccard / (1.0 + jaccard) * (self.shingles + other.shingles) as f64;
        let is_contained = shared >= CONTAINMENT * self.shingles.min(other.shingles) as f64;
        jaccard >= JACCARD || (self.name.is_some() && self.name == other.name && is_contained)
    }
}

/// SplitMix64's finaliser. A split must be the same in every release, which `std` does not promise.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

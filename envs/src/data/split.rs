//! A seeded split into training and held-out tasks, with near-duplicates on one side only. Mined
//! tasks are split by time, since a workspace holds the fixes of all earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use rlcore::{Seed, ensure_input};
use serde::{Deserialize, Serialize};

use super::duplicates::{self, Index};
use super::native::write::Output;
use super::shell::harbor::origin;
use super::source::{Source, Spool};

const MANIFEST_VERSION: u64 = 1;
const FILES: [&str; 3] = ["train.jsonl", "heldout.jsonl", "manifest.json"];

/// How to [`split`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SplitOptions {
    /// Decides which tasks go where.
    pub seed: u64,
    /// How many tasks to hold out.
    pub heldout: HeldOut,
    /// How many tasks to train on. `None` takes all the others.
    pub train: Option<usize>,
}

/// The size of the held-out side.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum HeldOut {
    /// This many tasks.
    Count(usize),
    /// This share of the tasks, above 0 and below 1, and at least one task.
    Share(f64),
}

/// What a split's `manifest.json` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The version of this format.
    pub version: u64,
    /// The path that was split, as it was given.
    pub source: String,
    /// The BLAKE3 hash of all its tasks, as parsed.
    pub hash: String,
    /// The seed.
    pub seed: u64,
    /// How many tasks the source has.
    pub tasks: usize,
    /// The training side.
    pub train: Subset,
    /// The held-out side.
    pub heldout: Subset,
    /// The ids of each set of tasks that are alike. No set is on both sides.
    pub near_duplicates: Vec<Vec<String>>,
}

/// One side of a split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subset {
    /// How many tasks it has.
    pub count: usize,
    /// Their ids, in the source's order.
    pub ids: Vec<String>,
}

impl SplitOptions {
    /// Options that train on all tasks which are not held out.
    pub fn new(seed: u64, heldout: HeldOut) -> Self {
        Self { seed, heldout, train: None }
    }
}

/// Writes `train.jsonl`, `heldout.jsonl` and `manifest.json` into the folder `out`, which must
/// hold none of them. `path` is anything that `tasks.dataset.path` takes.
pub fn split(path: &str, out: &Path, options: &SplitOptions) -> Result<Manifest> {
    let files = FILES.map(|name| out.join(name));
    for file in &files {
        ensure_input!(
            file.symlink_metadata().is_err(),
            "{} exists, and results may rest on it. Name another folder, or remove it",
            file.display()
        );
    }
    check(options)?;
    let tasks = Spool::read(&Source::parse(path)?)?;
    let (ids, sets) = alike(&tasks)?;
    let origins = tasks.iter().map(|task| origin(&task?)).collect::<Result<Vec<_>>>()?;
    let sides = if origins.iter().any(Option::is_some) {
        by_time(&ids, &sets, &origins, options)
    } else {
        at_random(&ids, &sets, options)
    };
    let sides = finish(&ids, sides, options)?;
    let names = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&index| ids[index].clone()));
    let [train, heldout] =
        sides.each_ref().map(|side| Subset { count: side.len(), ids: names(side) });
    let manifest = Manifest {
        version: MANIFEST_VERSION,
        source: path.into(),
        hash: tasks.hash(),
        seed: options.seed,
        tasks: ids.len(),
        train,
        heldout,
        near_duplicates: sets.iter().filter(|set| set.len() > 1).map(|set| names(set)).collect(),
    };
    let mut outputs = files.iter().map(|file| Output::create(file)).collect::<Result<Vec<_>>>()?;
    for (side, output) in sides.iter().zip(&mut outputs) {
        side.iter().try_for_each(|&index| output.task(&tasks.get(index)?))?;
    }
    outputs[2].line(&serde_json::to_vec_pretty(&manifest)?)?;
    // The manifest comes last, so a folder that has one is whole.
    outputs.into_iter().try_for_each(|output| output.finish().map(drop))?;
    Ok(manifest)
}

fn check(options: &SplitOptions) -> Result<()> {
    ensure_input!(options.train != Some(0), "the training count is 0, but must be at least 1");
    match options.heldout {
        HeldOut::Count(count) => {
            ensure_input!(count > 0, "the held-out count is 0, but must be at least 1");
        }
        HeldOut::Share(share) => {
            ensure_input!(
                share > 0.0 && share < 1.0,
                "the held-out share is {share}, but must be above 0 and below 1"
            );
        }
    }
    Ok(())
}

/// Each task's id, and the tasks in sets: two that are alike, even through others, share one.
fn alike(tasks: &Spool) -> Result<(Vec<String>, Vec<Vec<usize>>)> {
    let sample = (0..tasks.len()).step_by(tasks.len().div_ceil(duplicates::SAMPLE));
    let mut index = Index::new(sample.map(|index| tasks.get(index)))?;
    let mut ids = Vec::new();
    let mut parents = Vec::from_iter(0..tasks.len());
    for (this, task) in tasks.iter().enumerate() {
        let task = task?;
        for other in index.add(&task) {
            let (a, b) = (root(&mut parents, this), root(&mut parents, other));
            parents[a.max(b)] = a.min(b);
        }
        ids.push(task.id);
    }
    let mut sets = BTreeMap::<usize, Vec<usize>>::new();
    for task in 0..ids.len() {
        sets.entry(root(&mut parents, task)).or_default().push(task);
    }
    Ok((ids, sets.into_values().collect()))
}

fn root(parents: &mut [usize], mut task: usize) -> usize {
    while parents[task] != task {
        parents[task] = parents[parents[task]];
        task = parents[task];
    }
    task
}

impl SplitOptions {
    fn wanted(&self, tasks: usize) -> usize {
        match self.heldout {
            HeldOut::Count(count) => count,
            HeldOut::Share(share) => ((share * tasks as f64).round() as usize).max(1),
        }
    }

    /// By id, so that the order of the rows decides nothing.
    fn rank(&self, label: u64, id: &str) -> u64 {
        Seed(self.seed).child(id, label).0
    }
}

/// Holds out each repository's newest tasks, and trains only on those before them.
fn by_time(
    ids: &[String],
    sets: &[Vec<usize>],
    origins: &[Option<(String, i64)>],
    options: &SplitOptions,
) -> [Vec<usize>; 2] {
    let mut histories = BTreeMap::<_, Vec<usize>>::new();
    for (task, origin) in origins.iter().enumerate() {
        histories.entry(origin.as_ref().map(|(repository, _)| repository)).or_default().push(task);
    }
    let mut order = Vec::new();
    for tasks in histories.values_mut() {
        let time = |task: usize| origins[task].as_ref().map(|(_, time)| std::cmp::Reverse(*time));
        tasks.sort_by_cached_key(|&task| (time(task), options.rank(0, &ids[task])));
        let share = |place: usize| (place as f64 + 0.5) / tasks.len() as f64;
        order.extend(tasks.iter().enumerate().map(|(place, task)| (share(place), *task)));
    }
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    let heldout =
        BTreeSet::from_iter(order.iter().map(|(_, task)| *task).take(options.wanted(ids.len())));
    let mut first_fixes = BTreeMap::new();
    for (repository, time) in heldout.iter().filter_map(|task| origins[*task].as_ref()) {
        first_fixes.entry(repository).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
    let is_earlier = |task: &usize| {
        let is_before = |(repository, time): &(String, i64)| {
            first_fixes.get(repository).is_none_or(|first| time < *first)
        };
        origins[*task].as_ref().is_none_or(is_before)
    };
    let apart = sets.iter().filter(|set| !set.iter().any(|task| heldout.contains(task)));
    let train = Vec::from_iter(apart.flatten().copied().filter(is_earlier));
    let unused = ids.len() - train.len() - heldout.len();
    if unused > 0 {
        tracing::warn!(
            "{unused} tasks are like held-out ones, or hold their fixes, and are on neither side"
        );
    }
    [train, heldout.into_iter().collect()]
}

fn at_random(ids: &[String], sets: &[Vec<usize>], options: &SplitOptions) -> [Vec<usize>; 2] {
    let wanted = options.wanted(ids.len());
    let rank = |label: u64, task: usize| options.rank(label, &ids[task]);
    let mut others = Vec::from_iter(sets);
    others
        .sort_by_cached_key(|set| set.iter().min_by_key(|&&task| &ids[task]).map(|&t| rank(0, t)));
    let mut heldout = Vec::new();
    others.retain(|set| {
        let fits = heldout.len() + set.len() <= wanted;
        heldout.extend(set.iter().filter(|_| fits));
        !fits
    });
    if heldout.len() < wanted && !others.is_empty() {
        let mut cut = others.remove(0).clone();
        cut.sort_by_cached_key(|&task| rank(1, task));
        let unused = cut.split_off(wanted - heldout.len()).len();
        tracing::warn!("{unused} near-duplicates of held-out tasks are on neither side");
        heldout.extend(cut);
    }
    [others.into_iter().flatten().copied().collect(), heldout]
}

/// The training and the held-out tasks, each in the source's order.
fn finish(
    ids: &[String],
    [mut train, heldout]: [Vec<usize>; 2],
    options: &SplitOptions,
) -> Result<[Vec<usize>; 2]> {
    let wanted = options.wanted(ids.len());
    let count = options.train.unwrap_or(train.len().max(1));
    ensure_input!(
        count <= train.len(),
        "of {} tasks, {wanted} held out and their near-duplicates leave {} to train on, and {count} \
         must be left. Ask for fewer",
        ids.len(),
        train.len()
    );
    train.sort_by_cached_key(|&task| options.rank(1, &ids[task]));
    train.truncate(count);
    Ok([train, heldout].map(|mut side| {
        side.sort_unstable();
        side
    }))
}

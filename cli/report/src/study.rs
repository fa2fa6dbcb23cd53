//! Runs, gathered into arms that differ in more than the seed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::run::{ABLATION, CONFIG, METRICS, check_version};
use rlcore::{Json, ensure_input};

use crate::Run;

/// How far below a named folder runs are looked for: `runs` may hold `STUDY/ARM/seed-N`.
const DEPTH: usize = 3;

/// Runs to be shown together. The first arm is the baseline.
pub struct Study {
    pub(crate) runs: Vec<Run>,
    pub(crate) arms: Vec<Arm>,
}

/// Runs of one setup.
pub(crate) struct Arm {
    pub name: String,
    /// Indices into [`Study::runs`].
    pub runs: Vec<usize>,
    /// Those of the first.
    pub settings: BTreeMap<String, Json>,
    /// The folder that holds them as `seed-N`, which keeps two arms with equal settings apart.
    parent: Option<PathBuf>,
}

impl Study {
    /// Each path is a run, or a folder with runs in it.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut folders = Vec::new();
        for path in paths {
            let found = find(path, DEPTH)?;
            ensure_input!(
                !found.is_empty(),
                "{} holds no run. Name a run folder, or a folder of them",
                path.display()
            );
            for folder in found {
                let folder = folder.canonicalize()?;
                folders.extend((!folders.contains(&folder)).then_some(folder));
            }
        }
        let runs = folders.iter().map(|folder| Run::open(folder)).collect::<Result<Vec<_>>>()?;
        let mut arms = Vec::<Arm>::new();
        for (index, run) in runs.iter().enumerate() {
            let settings = shared_settings(run);
            let parent = arm_folder(run).map(PathBuf::from);
            let takes = |arm: &&mut Arm| {
                let mut members = arm.runs.iter().map(|index| &runs[*index]);
                arm.parent == parent && members.all(|other| is_another_seed(run, other))
            };
            match arms.iter_mut().find(takes) {
                Some(arm) => arm.runs.push(index),
                None => {
                    let base = last_name(parent.as_deref().unwrap_or(&run.folder));
                    let numbered = (2..).map(|number| format!("{base} ({number})"));
                    let mut names = [base.clone()].into_iter().chain(numbered);
                    let name = names.find(|name| arms.iter().all(|arm| arm.name != *name));
                    arms.push(Arm {
                        name: name.unwrap_or(base),
                        runs: vec![index],
                        settings,
                        parent,
                    });
                }
            }
        }
        Ok(Self { runs, arms })
    }

    /// How many runs it has.
    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub(crate) fn runs_of<'a>(&'a self, arm: &'a Arm) -> impl Iterator<Item = &'a Run> + Clone {
        arm.runs.iter().map(|index| &self.runs[*index])
    }
}

impl Run {
    /// Its folder's name, after its arm's if it is only a seed.
    pub(crate) fn name(&self) -> String {
        let own = last_name(&self.folder);
        arm_folder(self).map_or(own.clone(), |arm| format!("{}/{own}", last_name(arm)))
    }
}

/// A checkpoint has a config too, but no log.
fn find(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if path.join(CONFIG).is_file() && path.join(METRICS).is_file() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    let mut inner = Vec::from_iter(entries.map(|entry| entry.path()));
    // An ablation lists its arms, so that its baseline comes first.
    let manifest = path.join(ABLATION);
    let listed: Json = rlcore::text::read_json(&manifest).unwrap_or_default();
    check_version(&manifest, &listed)?;
    let place = |path: &PathBuf| {
        let arms = listed["arms"].as_array()?;
        arms.iter().position(|arm| arm.as_str() == Some(&last_name(path)))
    };
    inner.sort_by_cached_key(|path| (place(path).unwrap_or(usize::MAX), path.clone()));
    let found = inner.iter().map(|path| find(path, depth - 1)).collect::<Result<Vec<_>>>()?;
    Ok(found.concat())
}

/// Its settings without the seed, and with what only hashes show.
fn shared_settings(run: &Run) -> BTreeMap<String, Json> {
    let mut settings = run.config.clone();
    settings.remove("seed");
    // Each run names its own copy.
    settings.remove("model.adapter");
    for name in ["model", "initial_adapter", "tasks", "held_out"] {
        let short = run.hash(name).map(|hash| hash.chars().take(12).collect::<String>());
        settings.extend(short.map(|hash| (format!("hash of {name}"), hash.into())));
    }
    settings
}

/// Settings that a resume may change, such as the size of a micro-batch, do not part two runs.
fn is_another_seed(a: &Run, b: &Run) -> bool {
    let hashes = |run: &Run| run.hash("settings").map(|_| run.record["hashes"].clone());
    let is_alike = match hashes(a).zip(hashes(b)) {
        Some((a, b)) => a == b,
        None => shared_settings(a) == shared_settings(b),
    };
    is_alike && a.seed() != b.seed()
}

fn arm_folder(run: &Run) -> Option<&Path> {
    run.folder.parent().filter(|_| last_name(&run.folder) == format!("seed-{}", run.seed()))
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

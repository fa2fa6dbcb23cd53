//! What became of each candidate: on disk for a resume, and counted for the summary.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input, text};
use serde::{Deserialize, Serialize};
use serde_json::json;

const VERSION: u64 = 1;
const SUMMARY: &str = "summary.json";

/// How many candidates each filter dropped.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// As `OWNER/NAME`.
    pub repository: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// Those that were looked at.
    pub candidates: usize,
    /// Those that are tasks, from this run or an earlier one.
    pub tasks: usize,
    /// The others, by filter.
    pub dropped: BTreeMap<String, usize>,
    /// Those among them that the next run tries again, since they had no set-up or met a fault.
    pub unsettled: usize,
    /// Why the first of those failed.
    pub first_failure: Option<String>,
    /// This run's wall-clock time.
    pub seconds: f64,
}

/// Why a candidate is no task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dropped {
    pub filter: String,
    pub detail: String,
    /// Whether another run would find the same.
    pub is_settled: bool,
}

/// `mining.jsonl`, which only one process has at a time.
pub(crate) struct Journal {
    file: File,
    folder: PathBuf,
    /// A hash of the options that a candidate's result depends on.
    settings: String,
    earlier: HashMap<String, Option<Dropped>>,
    /// Those of earlier runs.
    summaries: Vec<Json>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    version: u64,
    task: String,
    settings: String,
    /// `None` if it was kept.
    dropped: Option<Dropped>,
}

impl Dropped {
    pub(crate) fn new(filter: &str, detail: impl Into<String>) -> Self {
        Self { filter: filter.into(), detail: detail.into(), is_settled: true }
    }

    /// One that the next run tries again.
    pub(crate) fn retryable(filter: &str, detail: impl Into<String>) -> Self {
        Self { is_settled: false, ..Self::new(filter, detail) }
    }
}

impl Journal {
    pub(crate) fn open(folder: &Path, settings: &Json) -> Result<Self> {
        let path = folder.join("mining.jsonl");
        let opened = fs::create_dir_all(folder)
            .and_then(|()| File::options().create(true).read(true).append(true).open(&path));
        let mut file = opened.map_err(|error| {
            bad_input!("cannot write {}: {error}. Name another --out", path.display())
        })?;
        ensure_input!(
            file.try_lock().is_ok(),
            "another `temper mine` is writing {}. Wait for it, or name another --out",
            folder.display()
        );
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let lines = text::decode(&bytes);
        if !lines.is_empty() && !lines.ends_with('\n') {
            file.write_all(b"\n")?;
        }
        let settings: String = blake3::hash(settings.to_string().as_bytes()).to_hex()[..12].into();
        let mut earlier = HashMap::new();
        // A line that was cut short only costs its candidate another validation.
        let rows = lines.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok());
        for row in rows {
            check_version(&row, &path)?;
            let Ok(row) = serde_json::from_value::<Row>(row) else { continue };
            let still_holds = |dropped: &Dropped| dropped.is_settled && row.settings == settings;
            if row.dropped.as_ref().is_none_or(still_holds) {
                earlier.insert(row.task, row.dropped);
            }
        }
        let summaries = summaries(&folder.join(SUMMARY))?;
        Ok(Self { file, folder: folder.into(), settings, earlier, summaries })
    }

    /// What an earlier run settled. A task that the user has removed stays away.
    pub(crate) fn lookup(&self, task: &str) -> Option<Result<(), Dropped>> {
        if self.folder.join(task).exists() {
            return Some(Ok(()));
        }
        let dropped = self.earlier.get(task)?.clone();
        Some(Err(dropped.unwrap_or_else(|| Dropped::new("removed since", ""))))
    }

    pub(crate) fn record(&self, task: &str, dropped: Option<&Dropped>) -> Result<()> {
        let row = Row {
            version: VERSION,
            task: task.into(),
            settings: self.settings.clone(),
            dropped: dropped.cloned(),
        };
        let line = format!("{}\n", serde_json::to_string(&row)?);
        (&self.file).write_all(line.as_bytes()).context("cannot write mining.jsonl")
    }

    /// Puts `summary` in `summary.json`, beside those of other repositories and pipelines.
    pub(crate) fn write_summary(&self, summary: &Summary) -> Result<()> {
        let is_other = |run: &&Json| {
            run["repository"] != *summary.repository || run["pipeline"] != *summary.pipeline
        };
        let others = self.summaries.iter().filter(is_other).cloned();
        let runs = Vec::from_iter(others.chain([json!(summary)]));
        let text = format!("{:#}\n", json!({ "version": VERSION, "runs": runs }));
        rlcore::fs::write_atomic(&self.folder.join(SUMMARY), text)
    }
}

impl Summary {
    pub(crate) fn count(&mut self, dropped: Option<&Dropped>) {
        self.candidates += 1;
        let Some(Dropped { filter, detail, is_settled }) = dropped else { return self.tasks += 1 };
        *self.dropped.entry(filter.clone()).or_default() += 1;
        if !is_settled {
            self.unsettled += 1;
            self.first_failure.get_or_insert_with(|| detail.clone());
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { repository, pipeline, candidates, tasks, seconds, .. } = self;
        write!(
            f,
            "{repository}, {pipeline}: {tasks} tasks of {candidates} candidates, in {seconds:.0} s"
        )?;
        let mut dropped = Vec::from_iter(&self.dropped);
        dropped.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        dropped.iter().try_for_each(|(filter, count)| write!(f, "\n{count:>6}  {filter}"))
    }
}

fn summaries(path: &Path) -> Result<Vec<Json>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let stored: Json = text::read_json(path)?;
    check_version(&stored, path)?;
    let foreign = || bad_input!("{} is not from `temper mine`. Name another --out", path.display());
    stored["runs"].as_array().cloned().ok_or_else(foreign)
}

fn check_version(stored: &Json, path: &Path) -> Result<()> {
    let version = stored["version"].as_u64().unwrap_or(VERSION);
    let name = path.display();
    ensure_input!(version <= VERSION, "{name} has version {version}, which needs a newer Temper");
    Ok(())
}

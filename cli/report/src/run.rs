//! One run folder, as far as it has been written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::run::{CONFIG, EVALS, EvalRow, PROVENANCE, check_version, rotated};
use rlcore::{Json, bad_input, text};
use serde::de::DeserializeOwned;

/// A run's settings, record and held-out results. Its step logs are read when they are needed.
pub struct Run {
    pub(crate) folder: PathBuf,
    pub(crate) config_text: String,
    /// By dotted key.
    pub(crate) config: BTreeMap<String, Json>,
    /// `run.json`, or null.
    pub(crate) record: Json,
    /// Those at `eval.temperature`, by step.
    pub(crate) evaluations: BTreeMap<u64, EvalRow>,
    pub(crate) greedy: BTreeMap<u64, EvalRow>,
}

impl Run {
    /// Reads a run folder.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let config_text = text::read(&path)?;
        let tables: Json = toml::from_str(&config_text)
            .map_err(|error| bad_input!("{}: {error}", path.display()))?;
        let mut run = Self {
            folder: folder.into(),
            config_text,
            config: leaves(&tables["default"], '.').into_iter().collect(),
            record: text::read_json(&folder.join(PROVENANCE)).unwrap_or_default(),
            evaluations: BTreeMap::new(),
            greedy: BTreeMap::new(),
        };
        let temperature = run.setting("eval.temperature").as_f64();
        for_each_row(folder, EVALS, |row: EvalRow| {
            // A resume may have changed `eval`.
            let is_stale = row.measure.is_some() && row.measure.as_deref() != run.hash("measure");
            if is_stale || row.score().is_none() {
                return;
            }
            if Some(row.summary.temperature) == temperature {
                run.evaluations.insert(row.step, row);
            } else if row.summary.temperature == 0.0 {
                run.greedy.insert(row.step, row);
            }
        })?;
        Ok(run)
    }

    /// The value of a dotted key; null if it is unset.
    pub fn setting(&self, key: &str) -> &Json {
        self.config.get(key).unwrap_or(&Json::Null)
    }

    /// The evaluation after this many steps, if there is one with a result.
    pub fn evaluation(&self, step: u64) -> Option<&EvalRow> {
        self.evaluations.get(&step)
    }

    /// Every value by its dotted key.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.config.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn seed(&self) -> u64 {
        self.setting("seed").as_u64().unwrap_or(0)
    }

    /// One of the hashes in `run.json`.
    pub fn hash(&self, name: &str) -> Option<&str> {
        self.record["hashes"][name].as_str()
    }
}

/// Visits the rows of a log, its older half first. Returns how many whole lines were unreadable.
pub(crate) fn for_each_row<T: DeserializeOwned>(
    folder: &Path,
    log: &str,
    mut visit: impl FnMut(T),
) -> Result<usize> {
    let mut unreadable = 0;
    let mut line = Vec::new();
    let log = folder.join(log);
    for path in [rotated(&log), log].iter().filter(|path| path.exists()) {
        let failure = || format!("cannot read {}", path.display());
        let mut reader = BufReader::new(File::open(path).with_context(failure)?);
        let mut is_first = true;
        while reader.read_until(b'\n', &mut line).with_context(failure)? > 0 {
            // An editor may have saved the log.
            let row = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let parsed = serde_json::from_slice(row);
            if std::mem::take(&mut is_first) || parsed.is_err() {
                check_version(path, &serde_json::from_slice(row).unwrap_or_default())?;
            }
            match parsed {
                Ok(row) => visit(row),
                // The last line may still be being written.
                Err(_) => unreadable += usize::from(!row.is_empty() && line.ends_with(b"\n")),
            }
            line.clear();
        }
    }
    Ok(unreadable)
}

/// Each value that is no table, by its path.
pub(crate) fn leaves(table: &Json, separator: char) -> Vec<(String, Json)> {
    let mut found = Vec::new();
    for (key, value) in table.as_object().into_iter().flatten() {
        let inner = leaves(value, separator).into_iter();
        found.extend(inner.map(|(path, leaf)| (format!("{key}{separator}{path}"), leaf)));
        found.extend((!value.is_object()).then(|| (key.clone(), value.clone())));
    }
    found
}

//! One run folder, as far as it has been written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The newest version of the logs' rows.
const VERSION: u64 = 1;
pub(crate) const PASS: &str = "pass@1";
const REWARD: &str = "reward";

/// A run's settings, record and held-out results. Its step logs are read when they are needed.
pub struct Run {
    pub(crate) folder: PathBuf,
    pub(crate) config_text: String,
    /// By dotted key.
    pub(crate) config: BTreeMap<String, Json>,
    /// `run.json`, or null.
    pub(crate) record: Json,
    /// Those at `eval.temperature`, by step.
    pub(crate) evaluations: BTreeMap<u64, Evaluation>,
    pub(crate) greedy: BTreeMap<u64, Evaluation>,
}

/// A row of `eval.jsonl`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "EvaluationRow")]
#[non_exhaustive]
pub struct Evaluation {
    /// Steps finished.
    pub step: u64,
    /// How many tasks.
    pub tasks: usize,
    /// Answers per task.
    pub samples: usize,
    /// Their temperature.
    pub temperature: f64,
    /// What it is compared by: `pass@1`, or `reward` where tasks give no verdict.
    #[serde(skip_deserializing)]
    pub metric: &'static str,
    /// The value of that.
    pub rate: f64,
    /// The mean reward, if the run recorded it.
    pub reward: Option<f64>,
    /// A hash of the tasks, and of how they were answered.
    measure: Option<String>,
    /// Each task's own value of the metric.
    by_task: Vec<(String, f64)>,
}

#[derive(Deserialize)]
struct EvaluationRow {
    step: u64,
    tasks: usize,
    samples: usize,
    temperature: f64,
    metric: Option<String>,
    #[serde(rename = "pass@1")]
    pass: Option<f64>,
    reward: Option<f64>,
    measure: Option<String>,
    /// Each task's id, and its answers that passed and that were tested.
    #[serde(default)]
    by_task: Vec<(String, u64, u64)>,
    #[serde(default)]
    reward_by_task: Vec<(String, f64)>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Run {
    /// Reads a run folder.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("config.toml");
        let config_text = text::read(&path)?;
        let tables: Json = toml::from_str(&config_text)
            .map_err(|error| bad_input!("{}: {error}", path.display()))?;
        let mut run = Self {
            folder: folder.into(),
            config_text,
            config: leaves(&tables["default"], '.').into_iter().collect(),
            record: text::read_json(&folder.join("run.json")).unwrap_or_default(),
            evaluations: BTreeMap::new(),
            greedy: BTreeMap::new(),
        };
        let temperature = run.setting("eval.temperature").as_f64();
        for_each_row(folder, "eval", |row: Evaluation| {
            // A resume may have changed `eval`.
            if row.measure.is_some() && row.measure.as_deref() != run.hash("measure") {
                return;
            }
            if Some(row.temperature) == temperature {
                run.evaluations.insert(row.step, row);
            } else if row.temperature == 0.0 {
                run.greedy.insert(row.step, row);
            }
        })?;
        Ok(run)
    }

    /// The value of a dotted key; null if it is unset.
    pub fn setting(&self, key: &str) -> &Json {
        self.config.get(key).unwrap_or(&Json::Null)
    }

    /// The evaluation after this many steps.
    pub fn evaluation(&self, step: u64) -> Option<&Evaluation> {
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

impl Evaluation {
    /// The metric of each task that has one.
    pub(crate) fn rates(&self) -> BTreeMap<&str, f64> {
        self.by_task.iter().map(|(id, rate)| (id.as_str(), *rate)).collect()
    }
}

impl TryFrom<EvaluationRow> for Evaluation {
    type Error = &'static str;

    fn try_from(row: EvaluationRow) -> Result<Self, Self::Error> {
        let EvaluationRow { step, tasks, samples, temperature, reward, measure, .. } = row;
        let (metric, rate, by_task) = if row.metric.as_deref() == Some(REWARD) {
            (REWARD, reward, row.reward_by_task)
        } else {
            let tested = row.by_task.into_iter().filter(|(_, _, tested)| *tested > 0);
            let rates = tested.map(|(id, passed, tested)| (id, passed as f64 / tested as f64));
            (PASS, row.pass, rates.collect())
        };
        let rate = rate.ok_or("the evaluation has no result")?;
        Ok(Self { step, tasks, samples, temperature, metric, rate, reward, measure, by_task })
    }
}

/// Visits the rows of a log, its older half first. Returns how many whole lines were unreadable.
pub(crate) fn for_each_row<T: DeserializeOwned>(
    folder: &Path,
    log: &str,
    mut visit: impl FnMut(T),
) -> Result<usize> {
    let (mut unreadable, mut line) = (0, Vec::new());
    let halves = ["old.jsonl", "jsonl"].map(|end| folder.join(format!("{log}.{end}")));
    for path in halves.iter().filter(|path| path.exists()) {
        let failure = || format!("cannot read {}", path.display());
        let mut reader = File::open(path).and_then(text::Utf8::new).with_context(failure)?;
        let mut is_first = true;
        while reader.read_until(b'\n', &mut line).with_context(failure)? > 0 {
            let row = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let parsed = serde_json::from_slice(row);
            if std::mem::take(&mut is_first) || parsed.is_err() {
                let version = serde_json::from_slice(row).map_or(0, |row: Versioned| row.version);
                ensure_input!(
                    version <= VERSION,
                    "{} has format version {version}, and this release reads version {VERSION}. Upgrade Temper",
                    path.display()
                );
            }
            match parsed {
                Ok(row) => visit(row),
                // The last line may be in the writing.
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

//! The run folder's JSON Lines files. Those that grow with each step are bounded, and follow a
//! resume back to its checkpoint.

use std::fs::{self, File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::run::{EVAL_SAMPLES, EVALS, METRICS, ROLLOUTS, rotated};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::RunFolder;

/// Samples are rewound after the results that they belong to.
const LOGS: [&str; 4] = [METRICS, ROLLOUTS, EVALS, EVAL_SAMPLES];

/// What a row of any log belongs to: a step, or with all three fields an evaluation.
#[derive(Serialize, Deserialize, PartialEq)]
pub(crate) struct RowKey {
    pub step: u64,
    pub temperature: Option<f64>,
    pub measure: Option<String>,
}

pub(crate) fn append(
    folder: &RunFolder,
    log: &str,
    rows: &[impl Serialize],
    limit_mib: f64,
) -> Result<()> {
    rotate_if_full(folder, log, limit_mib)?;
    let path = folder.path().join(log);
    let text: String = rows.iter().map(|row| format!("{}\n", json!(row))).collect();
    let written = open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Whether `eval.jsonl` has this evaluation.
pub(crate) fn has_evaluation(folder: &RunFolder, key: &RowKey) -> bool {
    evaluations(folder, key.step).contains(key)
}

/// The evaluations that were finished after this step.
fn evaluations(folder: &RunFolder, step: u64) -> Vec<RowKey> {
    let path = folder.path().join(EVALS);
    let halves = [rotated(&path), path].map(|path| fs::read_to_string(path).unwrap_or_default());
    let lines = halves.iter().flat_map(|half| half.lines()).rev();
    let rows = lines.filter_map(|line| serde_json::from_str::<RowKey>(line).ok());
    rows.take_while(|row| row.step == step).collect()
}

/// Rotates a log once it has half of its limit. What it held replaces its older half.
fn rotate_if_full(folder: &RunFolder, log: &str, limit_mib: f64) -> Result<()> {
    let path = folder.path().join(log);
    let file = open(&path).with_context(|| format!("cannot write {}", path.display()))?;
    if limit_mib == 0.0 || (file.metadata()?.len() as f64) < limit_mib * f64::from(1 << 19) {
        return Ok(());
    }
    let older = rotated(&path);
    if !older.exists() {
        let older = older.display();
        tracing::warn!("{log} moves to {older} whenever it reaches half of `train.log_mib`");
    }
    file.sync_all()?;
    drop(file);
    fs::rename(&path, older).with_context(|| format!("cannot move {}", path.display()))
}

/// Calls fsync on the logs.
pub(crate) fn sync(folder: &RunFolder) -> Result<()> {
    for path in LOGS.map(|log| folder.path().join(log)).iter().filter(|path| path.exists()) {
        let synced = open(path).and_then(|file| file.sync_all());
        synced.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Drops the rows of the steps after `done`, which will be taken again, and the samples of an
/// evaluation that has no result. Returns the last such step that had been finished.
pub(crate) fn rewind(folder: &RunFolder, done: u64) -> Result<Option<u64>> {
    let mut finished = None;
    for log in LOGS {
        let path = folder.path().join(log);
        if [EVALS, EVAL_SAMPLES].contains(&log) && !path.exists() && !rotated(&path).exists() {
            continue;
        }
        let evaluated = (log == EVAL_SAMPLES).then(|| evaluations(folder, done));
        let is_lost = |row: &RowKey| {
            let lacks_result = evaluated.as_ref().is_some_and(|all| !all.contains(row));
            row.step > done || row.step == done && lacks_result
        };
        let rewind = || {
            let (kept, mut last) = truncate(&path, is_lost)?;
            if kept == 0 && rotated(&path).exists() {
                last = last.max(truncate(&rotated(&path), is_lost)?.1);
                fs::rename(rotated(&path), &path)?;
            }
            anyhow::Ok(last)
        };
        let last = rewind().with_context(|| format!("cannot write {}", path.display()))?;
        finished = finished.or(last.filter(|_| log == METRICS));
    }
    Ok(finished)
}

/// Ends a log before its first lost row or its unfinished line. Returns its length, and the
/// last step that it has lost.
fn truncate(path: &Path, is_lost: impl Fn(&RowKey) -> bool) -> Result<(u64, Option<u64>)> {
    let file = OpenOptions::new().create(true).truncate(false).read(true).write(true).open(path)?;
    let mut reader = BufReader::new(&file);
    let mut line = Vec::new();
    let mut kept = 0;
    let mut last = None;
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let row = serde_json::from_slice::<RowKey>(&line).ok();
        last = last.max(row.filter(&is_lost).map(|row| row.step));
        kept += if last.is_none() { line.len() as u64 } else { 0 };
        line.clear();
    }
    file.set_len(kept)?;
    Ok((kept, last))
}

fn open(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}

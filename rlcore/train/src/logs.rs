//! The run folder's JSON Lines files. Those that grow with each step are bounded, and follow a
//! resume back to its checkpoint.

use std::fs::{self, File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::Json;
use serde::Deserialize;

use crate::folder::RunFolder;

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const ROLLOUTS: &str = "rollouts.jsonl";
pub(crate) const EVALS: &str = "eval.jsonl";

#[derive(Deserialize)]
struct Row {
    step: u64,
}

pub(crate) fn append(folder: &RunFolder, log: &str, rows: &[Json]) -> Result<()> {
    let path = folder.path().join(log);
    let text: String = rows.iter().map(|row| format!("{row}\n")).collect();
    let written = open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Appends a row that the log does not hold yet.
pub(crate) fn append_once(folder: &RunFolder, log: &str, row: Json) -> Result<()> {
    let held = fs::read_to_string(folder.path().join(log)).unwrap_or_default();
    let line = row.to_string();
    if held.lines().any(|held| held == line) { Ok(()) } else { append(folder, log, &[row]) }
}

/// Starts a log afresh once it has half of its limit. What it held replaces its older half.
pub(crate) fn make_room(folder: &RunFolder, log: &str, limit_mib: f64) -> Result<()> {
    let path = folder.path().join(log);
    let file = open(&path).with_context(|| format!("cannot write {}", path.display()))?;
    if limit_mib == 0.0 || (file.metadata()?.len() as f64) < limit_mib * f64::from(1 << 19) {
        return Ok(());
    }
    let older = older(&path);
    if !older.exists() {
        let older = older.display();
        tracing::warn!("{log} moves to {older} whenever it reaches half of `train.log_mib`");
    }
    file.sync_all()?;
    drop(file);
    fs::rename(&path, older).with_context(|| format!("cannot move {}", path.display()))
}

/// Puts the step logs on disk.
pub(crate) fn sync(folder: &RunFolder) -> Result<()> {
    [METRICS, ROLLOUTS].iter().try_for_each(|log| Ok(open(&folder.path().join(log))?.sync_all()?))
}

/// Drops the rows of the steps after `done`, which will be taken again.
pub(crate) fn rewind(folder: &RunFolder, done: u64) -> Result<()> {
    for log in [METRICS, ROLLOUTS] {
        let path = folder.path().join(log);
        let rewind = || {
            if cut(&path, done)? == 0 && older(&path).exists() {
                cut(&older(&path), done)?;
                fs::rename(older(&path), &path)?;
            }
            anyhow::Ok(())
        };
        rewind().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Ends a log before its first row past `done` or its unfinished line, and returns its length.
fn cut(path: &Path, done: u64) -> Result<u64> {
    let file = OpenOptions::new().create(true).truncate(false).read(true).write(true).open(path)?;
    let (mut reader, mut line, mut kept) = (BufReader::new(&file), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 {
        let is_later = serde_json::from_slice(&line).is_ok_and(|row: Row| row.step > done);
        if is_later || !line.ends_with(b"\n") {
            break;
        }
        kept += line.len() as u64;
        line.clear();
    }
    file.set_len(kept)?;
    Ok(kept)
}

fn older(log: &Path) -> PathBuf {
    log.with_extension("old.jsonl")
}

fn open(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}

//! `best/`: the checkpoint with the highest held-out pass@1 so far.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::{Json, text};

use crate::folder::RunFolder;

const BEST: &str = "best";
/// A whole successor. Two folders cannot swap names at once, so it waits here for a moment.
const NEXT: &str = "best.next";
const RESULT: &str = "eval.json";

/// Has `write` make the best checkpoint, unless the one there did as well at the same `measure`: the
/// tasks, and how they were answered.
pub(crate) fn offer(
    folder: &RunFolder,
    mut result: Json,
    measure: Json,
    write: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let held = text::read_json::<Json>(&folder.path().join(BEST).join(RESULT)).unwrap_or_default();
    if held["measure"] == measure && held["pass@1"].as_f64() >= result["pass@1"].as_f64() {
        return Ok(());
    }
    result["measure"] = measure;
    folder.publish(&folder.path().join(NEXT), |staged| {
        write(staged)?;
        Ok(fs::write(staged.join(RESULT), format!("{result}\n"))?)
    })?;
    recover(folder)
}

/// Gives a waiting successor its place.
pub(crate) fn recover(folder: &RunFolder) -> Result<()> {
    let [best, next] = [BEST, NEXT].map(|name| folder.path().join(name));
    if !next.is_dir() {
        return Ok(());
    }
    if best.exists() {
        folder.remove(&best)?;
    }
    fs::rename(next, &best).with_context(|| format!("cannot write {}", best.display()))
}

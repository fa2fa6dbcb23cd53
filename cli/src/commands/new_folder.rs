//! Creating a folder, or files, atomically.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{bad_input, ensure_input};
use tempfile::TempDir;

/// Has `fill` write the folder `to`, which must not hold anything yet.
pub fn create<T>(to: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let name = to.display();
    let is_free =
        !to.exists() || fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_none());
    ensure_input!(is_free, "{name} exists, and is no empty folder. Name a new one");
    let begin = || {
        let to = if to.exists() { to.canonicalize()? } else { std::path::absolute(to)? };
        // An empty folder may be a mount or someone's working folder, so it is filled and not replaced.
        let place = if to.exists() { &to } else { to.parent().unwrap_or(&to) };
        let scratch = scratch_in(place)?;
        fs::create_dir(scratch.path().join("new"))?;
        std::io::Result::Ok((scratch, to))
    };
    let (scratch, to) = begin().map_err(|error| bad_input!("cannot write {name}: {error}"))?;
    let staged = scratch.path().join("new");
    let result = fill(&staged)?;
    let finish = || {
        if !to.exists() {
            return fs::rename(&staged, &to);
        }
        fs::read_dir(&staged)?.try_for_each(|entry| {
            let entry = entry?;
            fs::rename(entry.path(), to.join(entry.file_name()))
        })
    };
    finish().with_context(|| format!("cannot write {name}"))?;
    Ok(result)
}

/// Has `write` make new `files` of one folder. It is given the path to use for the first.
pub fn create_files<T>(files: &[PathBuf], write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    for file in files {
        ensure_input!(!file.exists(), "{} exists. Name a new file", file.display());
    }
    let name = files[0].display();
    let scratch =
        std::path::absolute(&files[0]).and_then(|to| scratch_in(to.parent().unwrap_or(&to)));
    let scratch = scratch.map_err(|error| bad_input!("cannot write {name}: {error}"))?;
    let staged = |file: &Path| scratch.path().join(file.file_name().unwrap_or_default());
    let result = write(&staged(&files[0]))?;
    let moved = files.iter().try_for_each(|file| fs::rename(staged(file), file));
    moved.with_context(|| format!("cannot write {name}"))?;
    Ok(result)
}

fn scratch_in(folder: &Path) -> std::io::Result<TempDir> {
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().prefix(".temper-").tempdir_in(folder)
}

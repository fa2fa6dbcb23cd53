//! Creating a folder atomically.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::{bad_input, ensure_input};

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
        fs::create_dir_all(place)?;
        let scratch = tempfile::Builder::new().prefix(".temper-").tempdir_in(place)?;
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

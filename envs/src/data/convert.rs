//! Converting any task set to Temper's own format.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::ensure_input;

use super::native::write::{Output, check_plain_name};
use super::source::Source;

/// Writes the tasks at `path` to `out` as Temper's JSON Lines, and returns how many there are.
///
/// `path` is anything that `tasks.dataset.path` takes. `out` is replaced only on success, and
/// reads back as the same tasks.
pub fn convert(path: &str, out: &Path) -> Result<usize> {
    let source = Source::parse(path)?;
    let name = out.display();
    check_plain_name(out)?;
    if let Ok(target) = out.canonicalize() {
        ensure_input!(target.is_file(), "{name} is not a plain file. Name a file to write");
        let is_target = |file: &PathBuf| file.canonicalize().is_ok_and(|file| file == target);
        ensure_input!(
            !source.files()?.iter().any(is_target),
            "{name} is being read, and would be overwritten. Name another file"
        );
    }
    let mut output = Output::create(out)?;
    let mut count = 0;
    source.for_each(|task| {
        count += 1;
        output.task(&task)
    })?;
    output.finish()?;
    Ok(count)
}

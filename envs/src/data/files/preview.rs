//! The columns of a file on another machine, from a few of its bytes.

use std::io::Write;
use std::ops::Range;

use super::{open, parquet};
use crate::data::fields::Fields;

/// Holds the first row of nearly any text file, or the metadata of nearly any Parquet file.
pub(crate) const BYTES: u64 = 4 << 20;

/// The first row of the file `name`, which has `size` bytes, or for Parquet its columns with no
/// values. `None` if that takes more than [`BYTES`] of it, or fails, as the whole file then will.
pub(crate) fn first_row(
    name: &str,
    size: u64,
    fetch: impl Fn(Range<u64>) -> Option<Vec<u8>>,
) -> Option<Fields> {
    if name.ends_with(".parquet") {
        // It ends with its metadata, the length of that, and four bytes that name the format.
        let tail = fetch(size.saturating_sub(BYTES)..size)?;
        let (before, length) = tail.strip_suffix(b"PAR1")?.split_last_chunk()?;
        let start = before.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
        let columns = parquet::columns(&before[start..]).ok()?;
        return Fields::of_cells(columns.iter().map(|name| (name.as_str(), ""))).ok();
    }
    // Its name tells a table from broken JSON.
    let mut file = tempfile::NamedTempFile::with_suffix(name.rsplit('/').next()?).ok()?;
    file.write_all(&fetch(0..size.min(BYTES))?).ok()?;
    open(file.path()).ok()?.next()?.1.ok()
}

//! A stream of rows in any file format, and its errors.

use std::fmt;

use anyhow::{Result, anyhow, ensure};

use crate::data::fields::Fields;

/// The rows of one file. The caller stops at the first error.
pub(crate) type Rows = Box<dyn Iterator<Item = (Place, Result<Fields>)>>;
/// The column in which OpenThoughts-Agent keeps each task's archive.
pub(crate) const ARCHIVE: &str = "task_binary";

/// Where a row is in its file, counting from 1.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Line(u64),
    Row(u64),
    /// In a JSON array, which may be all on one line.
    Item {
        row: u64,
        line: u64,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
            Self::Item { row, line } => write!(f, "line {line} (row {row})"),
        }
    }
}

/// Refuses a stream that goes on and on with no row.
pub(crate) fn check_gap(blank_bytes: usize) -> Result<()> {
    const MAX_GAP_MIB: usize = 16;
    ensure!(
        blank_bytes <= MAX_GAP_MIB << 20,
        "there are more than {MAX_GAP_MIB} MiB of blank lines. Remove them"
    );
    Ok(())
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| anyhow!("not valid text. Save the file as UTF-8"))
}

pub(crate) fn unreadable(error: std::io::Error) -> anyhow::Error {
    anyhow!("cannot read further: {error}. The file may be damaged or cut short")
}

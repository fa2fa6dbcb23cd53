//! Finding task files, and telling their container from their first bytes.

mod column_names;
pub(crate) mod json_rows;
pub(crate) mod layout;
mod parquet;
pub(crate) mod preview;
pub(crate) mod rows;
mod table;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::read::MultiGzDecoder;
use rlcore::text::Utf8;
use rlcore::{bad_input, ensure_input};
use walkdir::{DirEntry, WalkDir};

pub(crate) use self::column_names::{IDS, STATEMENTS, TESTS};
pub(crate) use self::rows::{ARCHIVE, Place, Rows};
use crate::data::fields::Fields;

const EXTENSIONS: [&str; 4] = [".jsonl", ".ndjson", ".json", ".parquet"];
const TABLE_EXTENSIONS: [&str; 2] = [".csv", ".tsv"];
/// How much of a text is searched for a table's header.
const HEAD_BYTES: u64 = 64 << 10;

/// JSON that lies beside the data, and describes it.
const DESCRIPTIONS: [&str; 6] = [
    "manifest.json",
    "config.json",
    "dataset_dict.json",
    "dataset_info.json",
    "dataset_infos.json",
    "state.json",
];

/// What else people take for a task file, by its first bytes.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (b"PAR1", "gzipped Parquet. Unpack it"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet. Unpack it, or save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz. Unpack it, or use gzip"),
    (b"BZh", "compressed with bzip2. Unpack it, or use gzip"),
    (b"ARROW1", "an Arrow file. Export it as Parquet"),
    (b"\xff\xff\xff\xff", "an Arrow file. Export it as Parquet"),
    (b"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull`"),
];

/// The file at `path`, or the task files under it, by name.
pub(crate) fn at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = path.display();
    let mut files = under(path).map_err(|error| bad_input!("cannot read {name}: {error}"))?;
    drop_side_tables(&mut files);
    ensure_input!(
        !files.is_empty(),
        "cannot read {name}: the folder holds no {} file, gzipped or not",
        [&EXTENSIONS[..], &TABLE_EXTENSIONS].concat().join(" or ")
    );
    let splits = Vec::from_iter(layout::splits(&files));
    if splits.len() > 1 {
        tracing::warn!(
            "{name}: reading {} as one set. Name a file to read less",
            splits.join(" and ")
        );
    }
    Ok(files.iter().map(|file| path.join(file)).collect())
}

/// The task files under `folder`, by their [`relative_name`]. A link to a folder is not followed,
/// since it may make a loop.
pub(crate) fn under(folder: &Path) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).into_iter().filter_entry(is_visible) {
        let entry = entry?;
        if !entry.file_type().is_dir() && is_task_file(&entry.file_name().to_string_lossy()) {
            files.push(relative_name(&entry));
        }
    }
    files.sort();
    Ok(files)
}

/// The path from the root of a walk, with `/` between its parts.
pub(crate) fn relative_name(entry: &DirEntry) -> String {
    let parts = Vec::from_iter(entry.path().iter().map(|part| part.to_string_lossy()));
    parts[parts.len() - entry.depth()..].join("/")
}

pub(crate) fn is_visible(entry: &DirEntry) -> bool {
    !entry.file_name().to_string_lossy().starts_with('.')
}

/// Whether a file of this name, among others, is one to read.
pub(crate) fn is_task_file(name: &str) -> bool {
    has_extension(name) && !name.starts_with('.') && !DESCRIPTIONS.contains(&name)
}

pub(crate) fn has_extension(name: &str) -> bool {
    ends_in(name, &EXTENSIONS) || is_table(name)
}

pub(crate) fn is_table(name: &str) -> bool {
    ends_in(name, &TABLE_EXTENSIONS)
}

/// A CSV file beside other data is mostly a summary of it, or the same rows again.
pub(crate) fn drop_side_tables(files: &mut Vec<String>) {
    if !files.iter().all(|file| is_table(file)) {
        files.retain(|file| !is_table(file));
    }
}

pub(crate) fn open(path: &Path) -> Result<Rows> {
    open_expecting(path, &[])
}

/// `columns` help to find a table's header, as the usual names do.
pub(crate) fn open_expecting(path: &Path, columns: &[&str]) -> Result<Rows> {
    let name = path.display();
    let unreadable = |error| bad_input!("cannot read {name}: {error}");
    let file = File::open(path).map_err(unreadable)?;
    let (mut start, mut stream) =
        peek(file.try_clone().map_err(unreadable)?).map_err(unreadable)?;
    if start.starts_with(b"PAR1") {
        return parquet::rows(file).map_err(|error| bad_input!("cannot read {name}: {error}"));
    }
    if start.starts_with(b"\x1f\x8b") {
        (start, stream) = peek(MultiGzDecoder::new(stream)).map_err(unreadable)?;
    }
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(bad_input!("{name} is {what}"));
    }
    let mut text = Utf8::new(stream).map_err(unreadable)?;
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    let is_expected = |name: &str| {
        column_names::is_usual(name)
            || columns.iter().any(|column| Fields::is_spelling(name, column))
    };
    Ok(match table::Header::find(&head, is_table(&name.to_string()), is_expected) {
        Some(header) => header.rows(head, text),
        None => Box::new(json_rows::Rows::new(Cursor::new(head).chain(text))),
    })
}

fn ends_in(name: &str, extensions: &[&str]) -> bool {
    let lower = name.to_lowercase();
    extensions.iter().any(|extension| lower.trim_end_matches(".gz").ends_with(extension))
}

/// The first bytes, and the whole stream. A pipe cannot seek back.
fn peek(mut stream: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    stream.by_ref().take(32).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

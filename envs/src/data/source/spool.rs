//! Parsed tasks in a nameless temporary file, so that any one is at hand and memory holds none.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use rlcore::Task;
use tempfile::SpooledTempFile;

use super::Source;

/// A set smaller than this needs no disk.
const IN_MEMORY_BYTES: usize = 8 << 20;

/// At least one task, in the source's order.
pub(crate) struct Spool {
    file: Mutex<SpooledTempFile>,
    spans: Vec<Range<u64>>,
    hash: blake3::Hash,
    rows_hash: blake3::Hash,
}

impl Spool {
    /// The tasks of anything that `tasks.dataset.path` takes.
    pub(crate) fn at(path: &str) -> Result<Self> {
        Self::read(&Source::parse(path)?)
    }

    pub(crate) fn read(source: &Source) -> Result<Self> {
        let mut file = SpooledTempFile::new(IN_MEMORY_BYTES);
        let mut spans = Vec::new();
        let mut hasher = blake3::Hasher::new();
        let rows_hash = source.for_each(|task| {
            let json = serde_json::to_vec(&task)?;
            hasher.update(&json);
            file.write_all(&json).with_context(|| {
                let folder = std::env::temp_dir();
                format!(
                    "cannot keep the tasks in {}. Set TMPDIR to a disk with room",
                    folder.display()
                )
            })?;
            let start = spans.last().map_or(0, |last: &Range<u64>| last.end);
            spans.push(start..start + json.len() as u64);
            Ok(())
        })?;
        Ok(Self { file: Mutex::new(file), spans, hash: hasher.finalize(), rows_hash })
    }

    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    /// Of the tasks as parsed, so that the file may be moved or saved another way. Checkpoints
    /// hold it.
    pub(crate) fn hash(&self) -> String {
        self.hash.to_string()
    }

    /// Of the rows that the tasks came from, so that it stays when a reader changes. Checkpoints
    /// hold it.
    pub(crate) fn rows_hash(&self) -> String {
        self.rows_hash.to_string()
    }

    /// Keeps each task whose place in `kept` is true, of which there must be one.
    pub(crate) fn retain(&mut self, kept: &[bool]) {
        let mut kept = kept.iter();
        self.spans.retain(|_| kept.next() == Some(&true));
    }

    pub(crate) fn get(&self, index: usize) -> Result<Task> {
        let Range { start, end } = self.spans[index];
        let mut json = vec![0; (end - start) as usize];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut json));
        read.context("cannot read a task back from its temporary file")?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Result<Task>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// The tasks at `path`, in the file's order. There is at least one.
pub(crate) fn read(path: &str) -> Result<Vec<Task>> {
    Spool::at(path)?.iter().collect()
}

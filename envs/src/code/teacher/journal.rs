//! Verified problems on disk, in the order in which they are drawn. It is an ordinary task file.

use std::collections::HashMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Task, bad_input};
use serde::de::IgnoredAny;

use super::similarity::Fingerprint;
use crate::data::fields::MAX_TASK_MIB;
use crate::data::native::write::{Output, parse_line, to_line};

/// How each of our rows starts.
const ROW_START: &[u8] = br#"{"version":1,"id":"teacher-"#;

pub(super) struct Journal {
    path: PathBuf,
    /// Locked.
    file: File,
    bytes: u64,
    rows: Vec<(Range<u64>, Fingerprint)>,
    positions: HashMap<String, usize>,
}

impl Journal {
    /// Creates the file if need be. A row that a crash left unfinished is removed.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let open = || {
            std::fs::create_dir_all(std::path::absolute(path)?.parent().unwrap_or(path))?;
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)
        };
        let file = open().map_err(|error| bad_input!("cannot write {name}: {error}"))?;
        rlcore::ensure_input!(file.metadata()?.is_file(), "{name} is not a plain file. Name one");
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(bad_input!("another process is writing to {name}"));
        }
        let mut reader = BufReader::new(file.try_clone()?);

        let mut journal =
            Self { path: path.into(), file, bytes: 0, rows: Vec::new(), positions: HashMap::new() };
        for number in 1.. {
            let mut line = Vec::new();
            if reader.by_ref().take((MAX_TASK_MIB as u64) << 20).read_until(b'\n', &mut line)? == 0
            {
                break;
            }
            match parse_line(&line) {
                Ok(task) => journal.note(task.as_ref(), line.len()),
                Err(_) if is_unfinished(&line) => {
                    tracing::warn!(
                        "{name}, line {number}: the row was never finished, and is removed"
                    );
                    journal.file.set_len(journal.bytes)?;
                }
                Err(error) => {
                    return Err(bad_input!(
                        "{name}, line {number}: {error:#}. To be added to, a file must be plain JSON Lines in UTF-8"
                    ));
                }
            }
        }
        Ok(journal)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = &Fingerprint> + Clone {
        self.rows.iter().map(|(_, fingerprint)| fingerprint)
    }

    pub fn get(&self, position: usize) -> Result<Task> {
        let read = || parse_line(&self.read(self.rows[position].0.clone())?)?.context("no row");
        read().with_context(|| format!("{} has changed while in use", self.path.display()))
    }

    /// Call [`Journal::sync`] before the task is used.
    pub fn append(&mut self, task: &Task) -> Result<()> {
        let is_mid_line = self.bytes > 0 && self.read(self.bytes - 1..self.bytes)? != b"\n";
        let line = [&b"\n"[..usize::from(is_mid_line)], &to_line(task)?, b"\n"].concat();
        let written =
            self.file.seek(SeekFrom::Start(self.bytes)).and_then(|_| self.file.write_all(&line));
        if written.is_err() {
            // On a full disk, the rows before this one stay readable.
            let _ = self.file.set_len(self.bytes);
        }
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.note(Some(task), line.len());
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Once past `limit_mib`, drops its older half, but no more than `used` rows. Returns how many.
    pub fn trim(&mut self, limit_mib: f64, used: usize) -> Result<usize> {
        let half = self.rows.partition_point(|(span, _)| span.start < self.bytes / 2);
        let dropped = half.min(used).min(self.len().saturating_sub(1));
        if limit_mib == 0.0 || self.bytes as f64 <= limit_mib * f64::from(1 << 20) || dropped == 0 {
            return Ok(0);
        }
        let start = self.rows[dropped].0.start;
        self.file.seek(SeekFrom::Start(start))?;
        let mut output = Output::create(&self.path)?;
        output.copy(&self.file)?;
        self.file = output.finish()?;
        // The run folder's own lock has kept other writers out all along.
        let _ = self.file.try_lock();
        self.bytes -= start;
        self.rows.drain(..dropped);
        self.rows.iter_mut().for_each(|(span, _)| *span = span.start - start..span.end - start);
        self.positions.retain(|_, position| *position >= dropped);
        self.positions.values_mut().for_each(|position| *position -= dropped);
        Ok(dropped)
    }

    fn note(&mut self, task: Option<&Task>, bytes: usize) {
        let span = self.bytes..self.bytes + bytes as u64;
        self.bytes = span.end;
        if let Some(task) = task {
            self.positions.insert(task.id.clone(), self.rows.len());
            self.rows.push((span, Fingerprint::of_task(task)));
        }
    }

    fn read(&self, span: Range<u64>) -> io::Result<Vec<u8>> {
        let mut file = &self.file;
        let mut bytes = vec![0; (span.end - span.start) as usize];
        file.seek(SeekFrom::Start(span.start))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    }
}

/// Whether this is the start of one of our rows, as a crash leaves it.
fn is_unfinished(line: &[u8]) -> bool {
    line.starts_with(&ROW_START[..ROW_START.len().min(line.len())])
        && !line.ends_with(b"\n")
        && serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

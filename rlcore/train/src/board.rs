//! Metrics as TensorBoard's event files: TFRecords of `tensorflow.Event` messages.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rlcore::Json;
use rlcore::config::Train;

const PREFIX: &str = "events.out.tfevents.";

/// Protobuf keys: a field's number, shifted past the three bits of its wire type.
const WALL_TIME: u8 = 1 << 3 | 1;
const STEP: u8 = 2 << 3;
const FILE_VERSION: u8 = 3 << 3 | 2;
const SUMMARY: u8 = 5 << 3 | 2;
const SESSION_LOG: u8 = 7 << 3 | 2;
const VALUE: u8 = 1 << 3 | 2;
const TAG: u8 = 1 << 3 | 2;
const SIMPLE_VALUE: u8 = 2 << 3 | 5;
/// A `SessionLog` with the status `START`. A TensorBoard that is open then forgets the steps from this one on.
const START: [u8; 2] = [1 << 3, 1];

/// Each process writes files of its own, since a reader never goes back in one.
pub(crate) struct Board {
    /// `None` if `train.tensorboard` is off.
    folder: Option<PathBuf>,
    half_limit_bytes: u64,
    next_step: u64,
    /// The open file, and its length.
    file: Option<(File, u64)>,
}

impl Board {
    /// For a run that has finished `done` steps. Like the logs, its files lose the later ones.
    pub fn open(run: &Path, train: &Train, done: u64) -> Result<Self> {
        let folder = run.join("tensorboard");
        for (_, path) in files(&folder).into_iter().rev() {
            if rewind(&path, done).with_context(|| format!("cannot write {}", path.display()))? {
                break;
            }
        }
        let half_limit_bytes = match train.log_mib {
            0.0 => u64::MAX,
            limit => (limit * f64::from(1 << 19)) as u64,
        };
        let folder = train.tensorboard.then_some(folder);
        Ok(Self { folder, half_limit_bytes, next_step: done + 1, file: None })
    }

    /// Writes the numbers of a log's row under `section`.
    pub fn add(&mut self, section: &str, row: &Json) -> Result<()> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let (step, mut summary) = (row["step"].as_u64().unwrap_or(0), Vec::new());
        let keys = row.as_object().into_iter().flatten();
        for (key, value) in keys.filter(|(key, _)| !["step", "version"].contains(&key.as_str())) {
            add_scalars(&mut summary, &format!("{section}/{key}"), value);
        }
        let written = self.write(&folder, &record(step, SUMMARY, &summary));
        self.next_step = step + 1;
        written.with_context(|| format!("cannot write to {}", folder.display()))
    }

    fn write(&mut self, folder: &Path, record: &[u8]) -> Result<()> {
        let open = self.file.take().filter(|(_, len)| *len < self.half_limit_bytes);
        let (mut file, len) = open.map_or_else(|| self.begin(folder), Ok)?;
        file.write_all(record)?;
        self.file = Some((file, len + record.len() as u64));
        Ok(())
    }

    /// Starts a file whose name sorts last, and keeps about half the limit of older ones.
    fn begin(&self, folder: &Path) -> Result<(File, u64)> {
        fs::create_dir_all(folder)?;
        let (older, mut kept) = (files(folder), 0);
        for (_, path) in older.iter().rev() {
            match kept < self.half_limit_bytes {
                true => kept += fs::metadata(path)?.len(),
                false => fs::remove_file(path)?,
            }
        }
        let (seconds, count) = older.last().map_or((0, 0), |(order, _)| *order);
        let seconds = seconds.max(now() as u64);
        let name = format!("{PREFIX}{seconds:010}.temper.{:06}", count.saturating_add(1));
        let head = [
            record(0, FILE_VERSION, b"brain.Event:2"),
            record(self.next_step, SESSION_LOG, &START),
        ];
        let (mut file, head) = (File::create(folder.join(name))?, head.concat());
        file.write_all(&head)?;
        Ok((file, head.len() as u64))
    }
}

/// Our files, oldest first, with the time and count in their names.
fn files(folder: &Path) -> Vec<((u64, u64), PathBuf)> {
    let ours = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_prefix(PREFIX)?;
        let (seconds, count) = name.split_once(".temper.")?;
        Some((seconds.parse().ok().zip(count.parse().ok())?, path))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(|entry| ours(entry.path())));
    files.sort();
    files
}

/// Ends a file after its last whole summary up to step `done`. With none it is removed, and the
/// result is false.
fn rewind(path: &Path, done: u64) -> Result<bool> {
    let file = File::options().read(true).write(true).open(path)?;
    let (mut reader, mut head, mut end, mut kept) = (BufReader::new(&file), [0; 12], 0, 0);
    while reader.read_exact(&mut head).is_ok() {
        let (len, mut event) = (u64::from_le_bytes(head[..8].try_into()?), Vec::new());
        let whole = len.saturating_add(4);
        // The step's varint follows the time, and the key of the last field follows that.
        let is_whole = reader.by_ref().take(whole).read_to_end(&mut event)? as u64 == whole;
        let Some(rest) = event.get(10..).filter(|_| is_whole) else { break };
        let digits = rest.iter().take_while(|byte| **byte >= 0x80).count() + 1;
        let step =
            rest.iter().take(digits).rev().fold(0, |step, byte| step << 7 | u64::from(byte & 0x7f));
        end += 12 + whole;
        match rest.get(digits) {
            Some(&SUMMARY) if step > done => break,
            Some(&SUMMARY) => kept = end,
            _ => {}
        }
    }
    file.set_len(kept)?;
    drop(file);
    if kept == 0 {
        fs::remove_file(path)?;
    }
    Ok(kept > 0)
}

fn add_scalars(summary: &mut Vec<u8>, tag: &str, value: &Json) {
    if let Some(number) = value.as_f64() {
        let mut scalar = Vec::new();
        add_bytes(&mut scalar, TAG, tag.as_bytes());
        scalar.push(SIMPLE_VALUE);
        scalar.extend((number as f32).to_le_bytes());
        add_bytes(summary, VALUE, &scalar);
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        add_scalars(summary, &format!("{tag}/{key}"), inner);
    }
}

/// An event with one field beside its time and step, framed by its length and two checksums.
fn record(step: u64, key: u8, field: &[u8]) -> Vec<u8> {
    let mut event = [&[WALL_TIME], &now().to_le_bytes()[..], &[STEP]].concat();
    add_varint(&mut event, step);
    add_bytes(&mut event, key, field);
    let len = (event.len() as u64).to_le_bytes();
    let masked = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    [&len[..], &masked(&len).to_le_bytes(), &event, &masked(&event).to_le_bytes()].concat()
}

fn add_bytes(message: &mut Vec<u8>, key: u8, bytes: &[u8]) {
    message.push(key);
    add_varint(message, bytes.len() as u64);
    message.extend(bytes);
}

fn add_varint(message: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        message.push(value as u8 | 0x80);
        value >>= 7;
    }
    message.push(value as u8);
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

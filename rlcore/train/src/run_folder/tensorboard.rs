//! Metrics as TensorBoard's event files: TFRecords of `tensorflow.Event` messages.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use prost::Message;
use rlcore::config::Train;

use super::scalars::Scalars;

const PREFIX: &str = "events.out.tfevents.";

/// `SessionLog.START`. A TensorBoard that is open then forgets the steps from this one on.
const START: i32 = 1;

/// The fields of `tensorflow.Event` that we use. The last three exclude each other.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// Optional, so that 0 is written too.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Each process writes files of its own, since a reader never goes back in one.
pub(crate) struct TensorBoardWriter {
    /// `None` if `train.tensorboard` is off.
    folder: Option<PathBuf>,
    half_limit_bytes: u64,
    next_step: u64,
    /// The open file, and its length.
    file: Option<(File, u64)>,
}

impl TensorBoardWriter {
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

    pub fn add(&mut self, Scalars { step, values }: &Scalars) -> Result<()> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let scalar = |(tag, value): &(String, f64)| Scalar {
            tag: tag.clone(),
            simple_value: Some(*value as f32),
        };
        let summary = Summary { values: values.iter().map(scalar).collect() };
        let written = self.write(
            &folder,
            &record(Event { step: *step, summary: Some(summary), ..Event::default() }),
        );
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
        let older = files(folder);
        let mut kept = 0;
        for (_, path) in older.iter().rev() {
            if kept < self.half_limit_bytes {
                kept += fs::metadata(path)?.len();
            } else {
                fs::remove_file(path)?;
            }
        }
        let (seconds, count) = older.last().map_or((0, 0), |(order, _)| *order);
        let seconds = seconds.max(now() as u64);
        let name = format!("{PREFIX}{seconds:010}.temper.{:06}", count.saturating_add(1));
        let version = Event { file_version: Some("brain.Event:2".into()), ..Event::default() };
        let session_log = Some(SessionLog { status: START });
        let start = Event { step: self.next_step, session_log, ..Event::default() };
        let head = [record(version), record(start)].concat();
        let mut file = File::create(folder.join(name))?;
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
    let mut reader = BufReader::new(&file);
    let mut kept = 0;
    while let Some(event) = read_record(&mut reader)? {
        match event.summary {
            Some(_) if event.step > done => break,
            Some(_) => kept = reader.stream_position()?,
            None => {}
        }
    }
    file.set_len(kept)?;
    drop(file);
    if kept == 0 {
        fs::remove_file(path)?;
    }
    Ok(kept > 0)
}

/// An event of now, framed by its length and two checksums.
fn record(event: Event) -> Vec<u8> {
    let event = Event { wall_time: now(), ..event }.encode_to_vec();
    let len = (event.len() as u64).to_le_bytes();
    let masked = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    [&len[..], &masked(&len).to_le_bytes(), &event, &masked(&event).to_le_bytes()].concat()
}

/// `None` at the end of the file, and at a record that is cut short or damaged.
fn read_record(reader: &mut impl Read) -> Result<Option<Event>> {
    let mut head = [0; 12];
    if reader.read_exact(&mut head).is_err() {
        return Ok(None);
    }
    let mut event = Vec::new();
    reader.take(u64::from_le_bytes(head[..8].try_into()?)).read_to_end(&mut event)?;
    let has_checksum = reader.read_exact(&mut [0; 4]).is_ok();
    Ok(Event::decode(event.as_slice()).ok().filter(|_| has_checksum))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

//! The hash in the first release's checkpoints, which was of the tasks as its readers made them.
//!
//! It tells whether a stored run's data has changed. The next checkpoint holds a hash of the rows,
//! which no reader affects. Tests pin this one for each layout: a reader that comes to give other
//! tasks, but for its set's rules, must leave its first form here.

use std::path::Path;

use anyhow::{Result, ensure};
use rlcore::{Message, Task};

use super::{Source, shell_rows};
use crate::data::fields::{Fields, Unusable};
use crate::data::native;
use crate::data::published::{self, Id};
use crate::data::spec::question;

/// The keys of our own format. Any other went to `extra`.
const KEYS: &[&str] = &[
    "id",
    "prompt",
    "messages",
    "language",
    "entry_point",
    "cases",
    "tests",
    "solution",
    "starter",
    "checker",
    "seconds",
    "memory_mib",
    "packages",
    "version",
];

const UNREAD_BY_SWE: &[&str] = &["eval_script", "log_parser", "install_config", "image_name"];

pub(crate) fn hash(path: &str) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    let add = |mut task: Task| {
        // A message had no other keys.
        let plain = task.messages.into_iter().map(|it| Message::new(it.role, it.content));
        task.messages = plain.collect();
        Ok(serde_json::to_writer(&mut hasher, &task)?)
    };
    Source::parse(path)?.for_each_read_by(read, add)?;
    Ok(hasher.finalize().to_string())
}

fn read(row: Fields, base: &Path, _: usize) -> Result<(Task, Id)> {
    if let Some(read) = published::first_reader(&row) {
        let (task, id) = read(row)?.without_rules().into_task()?;
        ensure!(!question::is_question(&task), Unusable("with a final answer in place of tests"));
        return Ok((task, id));
    }
    let row = if row.has("instance_id") { row.partition(UNREAD_BY_SWE).1 } else { row };
    if let Some(read) = shell_rows::reader(&row) {
        return Ok((read(row, base)?, Id::Given));
    }
    let (known, others) = row.partition(KEYS);
    let mut task = native::parse(known)?;
    task.spec["extra"] = others.rest().into();
    Ok((task, Id::Given))
}

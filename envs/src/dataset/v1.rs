//! The hash in the first release's checkpoints, which was of the tasks as its readers made them.
//!
//! It tells whether a stored run's data has changed. The next checkpoint holds a hash of the rows,
//! which no reader affects. Tests pin this one for each layout: a reader that comes to give other
//! tasks, but for its set's rules, must leave its first form here.

use std::path::Path;

use anyhow::{Result, ensure};
use rlcore::{Message, Task};

use super::fields::Fields;
use super::published::{self, Id, Unusable};
use super::source::Source;
use super::{Dataset, row, worlds};
use crate::question;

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

pub(super) fn hash(path: &str) -> Result<String> {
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

impl Dataset {
    /// The first release left out verl's rows with a final answer. Its runs go on without them, and
    /// so in the same order.
    pub(super) fn drop_questions(&mut self) -> Result<()> {
        let kept = self.tasks.iter().map(|task| Ok(!question::holds(&task?)));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        self.state.without_questions |= kept.contains(&false);
        self.tasks.retain(&kept);
        if let Some(steered) = &mut self.steered {
            let mut kept = kept.iter();
            steered.labels.retain(|_| kept.next() == Some(&true));
            steered.indices = steered.labels.iter().map(|one| one.id.clone()).zip(0..).collect();
        }
        Ok(())
    }
}

fn read(row: Fields, base: &Path, _: usize) -> Result<(Task, Id)> {
    if let Some(read) = published::first_reader(&row) {
        let (task, id) = read(row)?.without_rules().into_task()?;
        ensure!(!question::holds(&task), Unusable("with a final answer in place of tests"));
        return Ok((task, id));
    }
    let row = if row.has("instance_id") { row.partition(UNREAD_BY_SWE).1 } else { row };
    if let Some(read) = worlds::reader(&row) {
        return Ok((read(row, base)?, Id::Given));
    }
    let (known, others) = row.partition(KEYS);
    let mut task = row::parse(known)?;
    task.spec["extra"] = others.rest().into();
    Ok((task, Id::Given))
}

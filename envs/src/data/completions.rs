//! A file of completions, each with its task. Both wait on disk, so either may be of any size.

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::{Json, Task, bad_input, ensure_input, unknown_name};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::fields::Fields;
use super::files;
use super::source::{Source, Spool};
use super::spec::as_whole_program;

const KEYS: &[&str] = &["task_id", "completion", "solution", "language"];
/// Fewer completions than fit in this need no disk.
const IN_MEMORY_BYTES: usize = 8 << 20;

/// At least one completion, and the tasks that they are for.
pub struct Completions {
    tasks: Spool,
    rows: SpooledTempFile,
    /// Each task's number and language, the first time that they are asked for together.
    asked: Vec<(usize, Option<String>)>,
}

/// One completion.
#[non_exhaustive]
pub struct Completion {
    /// As the row has it: text, or a number.
    pub task_id: Json,
    /// Its task.
    pub task: Task,
    /// What the model is taken to have said.
    pub reply: String,
}

#[derive(Serialize, Deserialize)]
struct Row {
    task_id: Json,
    /// Its task's number.
    task: usize,
    language: Option<String>,
    text: String,
    /// Whether `text` is a whole program, and not a reply.
    is_program: bool,
}

impl Completions {
    /// Reads all of `file`, so that a bad row is refused before any is graded.
    pub fn read(file: &Path, tasks: &str) -> Result<Self> {
        let given = files::open_expecting(file, KEYS)?;
        let tasks = Spool::read(&Source::parse(tasks)?.held_out())?;
        let ids = tasks.iter().zip(0..).map(|(task, number)| Ok((task?.id, number)));
        let numbers = ids.collect::<Result<HashMap<_, usize>>>()?;
        let mut rows = SpooledTempFile::new(IN_MEMORY_BYTES);
        let mut writer = BufWriter::new(&mut rows);
        let mut asked = std::collections::BTreeSet::new();
        let no_room = "cannot keep the completions. Set TMPDIR to a disk with room";
        for (place, fields) in given {
            let row = fields.and_then(|fields| Row::read(fields, &numbers));
            let row = row.map_err(|error| bad_input!("{}, {place}: {error:#}", file.display()))?;
            serde_json::to_writer(&mut writer, &row).context(no_room)?;
            asked.insert((row.task, row.language));
        }
        writer.flush().context(no_room)?;
        drop(writer);
        ensure_input!(!asked.is_empty(), "{} has no rows", file.display());
        rows.rewind()?;
        Ok(Self { tasks, rows, asked: asked.into_iter().collect() })
    }

    /// The tasks that have a completion, once for each language that those are in.
    pub fn tasks(&self) -> impl Iterator<Item = Result<Task>> {
        self.asked.iter().map(|(number, language)| task_in(&self.tasks, *number, language))
    }

    /// The completions in the file's order.
    pub fn into_rows(self) -> impl Iterator<Item = Result<Completion>> {
        let rows = serde_json::Deserializer::from_reader(BufReader::new(self.rows));
        rows.into_iter::<Row>().map(move |row| {
            let row = row.context("cannot read a completion back from its temporary file")?;
            let mut task = task_in(&self.tasks, row.task, &row.language)?;
            let reply =
                if row.is_program { as_whole_program(&mut task, &row.text)? } else { row.text };
            Ok(Completion { task_id: row.task_id, task, reply })
        })
    }
}

impl Row {
    fn read(fields: Fields, numbers: &HashMap<String, usize>) -> Result<Self> {
        let mut fields = fields.with_keys(KEYS)?;
        let task_id = fields.take::<Json>("task_id", "text or a number")?;
        let task_id = task_id.ok_or_else(|| fields.missing("task_id", "Name the row's task"))?;
        let id = task_id.as_str().map_or_else(|| task_id.to_string(), str::to_owned);
        let task = *numbers.get(&id).with_context(|| {
            let mut ids = Vec::from_iter(numbers.keys());
            ids.sort_unstable();
            unknown_name("task", &id, ids)
        })?;
        // As in EvalPlus, a solution is graded in place of the completion that it came from.
        let solution = fields.take::<String>("solution", "a string")?;
        let is_program = solution.as_ref().is_some_and(|code| !code.trim().is_empty());
        let completion = fields.take::<String>("completion", "a string")?;
        let text = completion.filter(|_| !is_program).or(solution).ok_or_else(|| {
            fields.missing("completion", "Give the model's reply, or a whole program as `solution`")
        })?;
        Ok(Self { task_id, task, language: fields.filled("language")?, text, is_program })
    }
}

/// As in training, a task that names its language is graded in that one.
fn task_in(tasks: &Spool, number: usize, language: &Option<String>) -> Result<Task> {
    let mut task = tasks.get(number)?;
    if let Some(language) = language
        && task.language().is_none()
        && let Some(spec) = task.spec.as_object_mut()
    {
        spec.insert("language".into(), language.as_str().into());
    }
    Ok(task)
}

//! One pass over a source's rows, which makes tasks of them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, Task, bad_input};

use super::options::{Options, RowMode};
use super::{ROW, custom, shell_rows};
use crate::data::fields::{Fields, Unusable};
use crate::data::files::{self, Place, Rows, json_rows};
use crate::data::published::{self, Id};
use crate::data::shell::harbor::{self, Unsupported};
use crate::data::spec::shell;

/// How many of the Harbor tasks that are left out get a warning of their own.
const NAMED: usize = 10;

/// Makes a task of a row, given where the row's relative paths start and its number in the set.
pub(super) type ReadRow = fn(Fields, &Path, usize) -> Result<(Task, Id)>;

pub(super) struct RowReader<'a> {
    reader: ReadRow,
    options: &'a Options,
    visit: &'a mut dyn FnMut(Task) -> Result<()>,
    file_names: Vec<String>,
    rows: usize,
    /// Where each id was first seen, and how often it has been asked for.
    ids: HashMap<String, (usize, Place, usize)>,
    /// How many Harbor folders it has read, whose ids are their own.
    folders: usize,
    left_out: BTreeMap<&'static str, usize>,
    hasher: blake3::Hasher,
}

/// The [`ReadRow`] of rows in any format.
pub(super) fn read_row(fields: Fields, base: &Path, number: usize) -> Result<(Task, Id)> {
    match (published::reader(&fields), shell_rows::reader(&fields)) {
        (Some(read), _) => read(fields)?.into_task(),
        (_, Some(read)) => Ok((read(fields, base)?, Id::Given)),
        _ => custom::read(fields, number),
    }
}

impl<'a> RowReader<'a> {
    pub(super) fn new(
        reader: ReadRow,
        options: &'a Options,
        visit: &'a mut dyn FnMut(Task) -> Result<()>,
    ) -> Self {
        Self {
            reader,
            options,
            visit,
            file_names: Vec::new(),
            rows: 0,
            ids: HashMap::new(),
            folders: 0,
            left_out: BTreeMap::new(),
            hasher: blake3::Hasher::new(),
        }
    }

    /// Refuses rows with these columns if no reader takes them. Values do not count.
    pub(super) fn check_layout(&self, mut row: Fields) -> Result<()> {
        self.options.map_columns(&mut row)?;
        if published::reader(&row).is_some() || shell_rows::reader(&row).is_some() {
            return Ok(());
        }
        custom::check_layout(&row)
    }

    pub(super) fn read_file(&mut self, file: &Path) -> Result<()> {
        self.read_rows(file, files::open_expecting(file, &self.options.columns())?)
    }

    pub(super) fn read_rows(&mut self, file: &Path, rows: Rows) -> Result<()> {
        let name = file.display();
        let base = file.parent().unwrap_or(file);
        self.file_names.push(name.to_string());
        for (place, fields) in rows {
            match fields.and_then(|fields| self.task(fields, place, base)) {
                Ok(Some(task)) => self.keep(task)?,
                Ok(None) => {}
                Err(error) => self.leave_out(format_args!("{name}, {place}"), &error)?,
            }
        }
        Ok(())
    }

    pub(super) fn read_folders(&mut self, folders: Vec<(String, PathBuf)>) -> Result<()> {
        let is_alone = folders.len() == 1;
        for (id, folder) in folders {
            match harbor::read(id, &folder) {
                Ok(task) => {
                    self.folders += 1;
                    self.keep(task)?;
                }
                Err(error) if is_alone => {
                    return Err(bad_input!("{}: {error:#}", folder.display()));
                }
                Err(error) => self.leave_out(format_args!("{}", folder.display()), &error)?,
            }
        }
        Ok(())
    }

    /// Says what was left out of `source`, and returns the hash of its rows.
    pub(super) fn finish(self, source: impl fmt::Display) -> Result<blake3::Hash> {
        let reasons = self.left_out.iter().map(|(reason, count)| format!("{count} {reason}"));
        let reasons = Vec::from_iter(reasons).join(", ");
        match (self.ids.len() + self.folders, self.left_out.values().sum::<usize>()) {
            (0, 0) if self.rows > 0 => {
                Err(bad_input!("{source} has no rows in that span of dates"))
            }
            (0, 0) => {
                Err(bad_input!("{source} holds no tasks. Write one JSON object on each line"))
            }
            (0, _) => Err(bad_input!("{source} holds no rows that can be used: {reasons}")),
            (_, 0) => Ok(self.hasher.finalize()),
            (kept, left) => {
                tracing::warn!("{source}: left out {left} of {} rows: {reasons}", kept + left);
                Ok(self.hasher.finalize())
            }
        }
    }

    fn keep(&mut self, task: Task) -> Result<()> {
        // Such a task also depends on files that are in no row.
        if shell::is_shell_task(&task) {
            serde_json::to_writer(&mut self.hasher, &task)?;
        }
        (self.visit)(task)
    }

    /// Counts a sound row or folder that makes no task. Any other error is the user's to mend.
    fn leave_out(&mut self, place: fmt::Arguments, error: &anyhow::Error) -> Result<()> {
        let reason = match (error.downcast_ref(), error.downcast_ref::<Unsupported>()) {
            (Some(Unusable(reason)), _) => *reason,
            (_, Some(unsupported)) => {
                if self.left_out.values().sum::<usize>() < NAMED {
                    tracing::warn!("{place}: {error:#}");
                }
                unsupported.feature
            }
            _ => return Err(bad_input!("{place}: {error:#}")),
        };
        *self.left_out.entry(reason).or_default() += 1;
        Ok(())
    }

    /// `None` for a row outside the span of dates.
    fn task(&mut self, mut fields: Fields, place: Place, base: &Path) -> Result<Option<Task>> {
        self.rows += 1;
        self.options.map_columns(&mut fields)?;
        if !self.options.is_in_span(&fields)? {
            return Ok(None);
        }
        fields.hash_into(&mut self.hasher);
        let mode = self.options.rows;
        let kept = matches!(mode, Some(RowMode::Plain | RowMode::Kept)).then(|| fields.clone());
        let (mut task, id) = match mode {
            Some(RowMode::Plain) => custom::read_statement(fields, self.rows)?,
            _ if self.options.maps_tests() => custom::read(fields, self.rows)?,
            _ => (self.reader)(fields, base, self.rows)?,
        };
        if let Some(row) = kept {
            task.spec[ROW] = row.rest().into();
        }
        if mode == Some(RowMode::Numbered) {
            task.id = self.rows.to_string();
        }
        let file = self.file_names.len() - 1;
        while let Some((first_file, first, count)) = self.ids.get_mut(&task.id) {
            if id == Id::Given {
                let other = if *first_file == file {
                    String::new()
                } else {
                    format!(" of {}", self.file_names[*first_file])
                };
                anyhow::bail!(
                    "`id` is `{}`, as on {first}{other}. Give each task its own",
                    task.id
                );
            }
            *count += 1;
            task.id = format!("{}-{count}", task.id);
        }
        self.ids.insert(task.id.clone(), (file, place, 1));
        Ok(Some(task))
    }
}

/// The task that a row of a task file describes.
///
/// ```
/// let cases = [serde_json::json!({ "input": "", "output": "1" })];
/// let row = serde_json::json!({ "id": "one", "prompt": "Print 1.", "cases": cases });
/// assert_eq!(envs::task(&row).unwrap().id, "one");
/// ```
pub fn task(row: &Json) -> Result<Task> {
    let line = row.to_string();
    let (_, fields) = json_rows::Rows::new(line.as_bytes()).next().context("the row is empty")?;
    Ok(read_row(fields?, Path::new("."), 1)?.0)
}

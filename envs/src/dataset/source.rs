//! What a task path names, and one pass over its tasks.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::{Task, bad_input, ensure_input, unknown_name};

use super::fields::Fields;
use super::files::{self, Place, Rows};
use super::hub::Hub;
use super::published::{self, Id, Unusable};
use super::{TRAIN, json, row, worlds};
use crate::world::harbor::{self, Unsupported};

const BUNDLED: [(&str, &str); 5] = [
    (TRAIN, include_str!("../../tasks/train.jsonl")),
    ("bundled:heldout", include_str!("../../tasks/heldout.jsonl")),
    ("bundled:programs", include_str!("../../tasks/programs.jsonl")),
    ("bundled:terminal", include_str!("../../tasks/terminal.jsonl")),
    ("bundled:terminal-heldout", include_str!("../../tasks/terminal-heldout.jsonl")),
];

/// How many of the Harbor tasks that are left out get a warning of their own.
const NAMED: usize = 10;

pub(super) enum Source {
    Bundled {
        name: &'static str,
        text: &'static str,
    },
    /// A file or a folder, which may not exist.
    Path(PathBuf),
    Hub(Hub),
}

/// What a pass remembers of the rows behind it.
#[derive(Default)]
struct Pass {
    file_names: Vec<String>,
    /// Where each id was first seen, and how often it has been asked for.
    ids: HashMap<String, (usize, Place, usize)>,
    /// How many Harbor folders it has read, whose ids are their own.
    folders: usize,
    left_out: BTreeMap<&'static str, usize>,
}

/// The task in a row of any format, whose relative paths start at `base`.
pub(super) fn read_row(fields: Fields, base: &Path) -> Result<(Task, Id)> {
    match (published::reader(&fields), worlds::reader(&fields)) {
        (Some(read), _) => read(fields)?.into_task(),
        (_, Some(read)) => Ok((read(fields, base)?, Id::Given)),
        _ => Ok((row::parse(fields)?, Id::Given)),
    }
}

impl Source {
    /// Needs no network.
    pub(super) fn parse(path: &str) -> Result<Self> {
        ensure_input!(!path.trim().is_empty(), "`path` is empty. Name a file, or `{TRAIN}`");
        let lower = path.to_lowercase();
        if lower.starts_with("bundled:") {
            let found = BUNDLED.into_iter().find(|(name, _)| *name == lower);
            return found.map(|(name, text)| Self::Bundled { name, text }).ok_or_else(|| {
                bad_input!("{}", unknown_name("task set", path, BUNDLED.map(|set| set.0)))
            });
        }
        Ok(Hub::parse(path)?.map_or_else(|| Self::Path(path.into()), Self::Hub))
    }

    /// The files to read, in order.
    pub(super) fn files(&self) -> Result<Vec<PathBuf>> {
        match self {
            Self::Bundled { .. } => Ok(Vec::new()),
            Self::Path(path) if !worlds::folders(path)?.is_empty() => Ok(Vec::new()),
            Self::Path(path) => files::at(path),
            Self::Hub(hub) => hub.files(),
        }
    }

    /// Gives each task to `visit`, in order. It is an error if there is none.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
        let mut pass = Pass::default();
        let paths = match self {
            Self::Bundled { name, text } => {
                let rows = Box::new(json::Rows::new(text.as_bytes()));
                pass.read(Path::new(name), rows, &mut visit)?;
                Vec::new()
            }
            Self::Path(path) => match worlds::folders(path)? {
                folders if folders.is_empty() => files::at(path)?,
                folders => {
                    pass.read_folders(folders, &mut visit)?;
                    Vec::new()
                }
            },
            Self::Hub(hub) => hub.files()?,
        };
        for file in paths {
            pass.read(&file, files::open(&file)?, &mut visit)?;
        }
        let reasons = pass.left_out.iter().map(|(reason, count)| format!("{count} {reason}"));
        let reasons = Vec::from_iter(reasons).join(", ");
        match (pass.ids.len() + pass.folders, pass.left_out.values().sum::<usize>()) {
            (0, 0) => Err(bad_input!("{self} holds no tasks. Write one JSON object on each line")),
            (0, _) => Err(bad_input!("{self} holds no rows that can be used: {reasons}")),
            (_, 0) => Ok(()),
            (kept, left) => {
                tracing::warn!("{self}: left out {left} of {} rows: {reasons}", kept + left);
                Ok(())
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bundled { name, .. } => f.write_str(name),
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(hub) => hub.fmt(f),
        }
    }
}

impl Pass {
    fn read(
        &mut self,
        file: &Path,
        rows: Rows,
        visit: &mut impl FnMut(Task) -> Result<()>,
    ) -> Result<()> {
        let (name, base) = (file.display(), file.parent().unwrap_or(file));
        self.file_names.push(name.to_string());
        for (place, fields) in rows {
            match fields.and_then(|fields| self.task(fields, place, base)) {
                Ok(task) => visit(task)?,
                Err(error) => self.leave_out(format_args!("{name}, {place}"), &error)?,
            }
        }
        Ok(())
    }

    fn read_folders(
        &mut self,
        folders: Vec<(String, PathBuf)>,
        visit: &mut impl FnMut(Task) -> Result<()>,
    ) -> Result<()> {
        let is_alone = folders.len() == 1;
        for (id, folder) in folders {
            match harbor::read(id, &folder) {
                Ok(task) => {
                    self.folders += 1;
                    visit(task)?;
                }
                Err(error) if is_alone => {
                    return Err(bad_input!("{}: {error:#}", folder.display()));
                }
                Err(error) => self.leave_out(format_args!("{}", folder.display()), &error)?,
            }
        }
        Ok(())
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

    fn task(&mut self, fields: Fields, place: Place, base: &Path) -> Result<Task> {
        let (mut task, id) = read_row(fields, base)?;
        let file = self.file_names.len() - 1;
        while let Some((first_file, first, count)) = self.ids.get_mut(&task.id) {
            if id == Id::Given {
                let other = match *first_file == file {
                    true => String::new(),
                    false => format!(" of {}", self.file_names[*first_file]),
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
        Ok(task)
    }
}

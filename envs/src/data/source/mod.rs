//! What a task path names.

mod catalogue;
mod custom;
mod hub;
mod options;
pub(crate) mod reader;
mod shell_rows;
pub(crate) mod spool;
pub(crate) mod v1;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::{Task, bad_input, ensure_input, unknown_name};

use self::hub::Hub;
use self::options::Options;
use self::reader::{ReadRow, RowReader, read_row};
pub(crate) use self::spool::Spool;
use crate::data::files::{self, json_rows};

const BUNDLED: [(&str, &str); 5] = [
    (TRAIN, include_str!("../../../tasks/train.jsonl")),
    ("bundled:heldout", include_str!("../../../tasks/heldout.jsonl")),
    ("bundled:programs", include_str!("../../../tasks/programs.jsonl")),
    ("bundled:terminal", include_str!("../../../tasks/terminal.jsonl")),
    ("bundled:terminal-heldout", include_str!("../../../tasks/terminal-heldout.jsonl")),
];
/// The key of a task's spec under which `:rows=plain` and `:rows=kept` put its whole row.
pub(crate) const ROW: &str = "row";
/// The bundled training tasks.
pub(crate) const TRAIN: &str = "bundled:train";

pub(crate) struct Source {
    origin: Origin,
    options: Options,
}

enum Origin {
    Bundled {
        name: &'static str,
        text: &'static str,
    },
    /// A file or a folder, which may not exist.
    Path(PathBuf),
    Hub(Hub),
}

impl Source {
    /// Needs no network.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (path, options) = Options::split_off(text)?;
        Ok(Self { origin: Origin::parse(path)?, options })
    }

    /// Makes a short name stand for its `test` split.
    pub(crate) fn held_out(mut self) -> Self {
        if let Origin::Hub(hub) = &mut self.origin {
            hub.is_held_out = true;
        }
        self
    }

    /// The file or folder on this machine that it names.
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) => Some(path),
            _ => None,
        }
    }

    /// The user's own files that it reads, in order.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>> {
        match self.path() {
            Some(path) if shell_rows::folders(path)?.is_empty() => files::at(path),
            _ => Ok(Vec::new()),
        }
    }

    /// Gives each task to `visit`, in order, and returns the hash of the rows that they came from.
    /// It is an error if there is none.
    pub(crate) fn for_each(&self, visit: impl FnMut(Task) -> Result<()>) -> Result<blake3::Hash> {
        self.for_each_read_by(read_row, visit)
    }

    pub(crate) fn for_each_read_by(
        &self,
        reader: ReadRow,
        mut visit: impl FnMut(Task) -> Result<()>,
    ) -> Result<blake3::Hash> {
        let mut rows = RowReader::new(reader, &self.options, &mut visit);
        match &self.origin {
            Origin::Bundled { name, text } => {
                rows.read_rows(Path::new(name), Box::new(json_rows::Rows::new(text.as_bytes())))?;
            }
            Origin::Path(path) => match shell_rows::folders(path)? {
                folders if folders.is_empty() => {
                    check_is_no_typo(path)?;
                    files::at(path)?.iter().try_for_each(|file| rows.read_file(file))?;
                }
                folders => rows.read_folders(folders)?,
            },
            Origin::Hub(hub) => {
                let files = hub.files()?;
                if let Some(row) = files.preview() {
                    rows.check_layout(row).map_err(|error| bad_input!("{hub}: {error}"))?;
                }
                files.paths().try_for_each(|file| rows.read_file(&file?))?;
            }
        }
        rows.finish(self)
    }
}

impl Origin {
    fn parse(path: &str) -> Result<Self> {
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
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Bundled { name, .. } => f.write_str(name),
            Origin::Path(path) => path.display().fmt(f),
            Origin::Hub(hub) => hub.fmt(f),
        }
    }
}

/// Refuses a missing path that looks like a short name, with the names that there are.
fn check_is_no_typo(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_near = |short: &&str| strsim::jaro_winkler(&name, short) > 0.85;
    ensure_input!(
        path.exists() || name.contains('.') || !catalogue::names().iter().any(is_near),
        "cannot read {}: no such file or folder, and {}",
        path.display(),
        unknown_name("dataset", &name, catalogue::names())
    );
    Ok(())
}

/// Makes a path absolute: the run folder stores it, and may be resumed from another working folder.
pub(crate) fn anchor(path: &mut String) -> Result<()> {
    if let Some(relative) = Source::parse(path)?.path() {
        let options = &path[relative.as_os_str().len()..];
        let absolute = std::path::absolute(relative)?;
        let text = absolute.to_str().ok_or_else(|| {
            bad_input!("`path` is {}, which is not UTF-8. Move the file", absolute.display())
        })?;
        *path = format!("{text}{options}");
    }
    Ok(())
}

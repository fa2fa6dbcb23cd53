//! Writing tasks in Temper's own format.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rlcore::{Json, Task, Tests, bad_input, ensure_input};
use serde::Serialize;
use serde_json::Map;
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use crate::data::fields::{json, row};
use crate::data::files::json_rows;
use crate::data::shell::{harbor, terminal};
use crate::data::spec::{CodeSpec, question, shell};

/// An atomic write of a file that is too large to build in memory.
pub(crate) struct Output {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
}

/// The keys of a code task's spec that a row has before its tests, and after them.
const LEADING_KEYS: &[&str] = &["language", "entry_point", "starter"];
#[rustfmt::skip]
const TRAILING_KEYS: &[&str] = &[
    "checker", "solution", "seconds", "memory_mib", "packages", "benchmark", "preamble",
    "several_answers", "ignore_case", "comparison", "float_tolerance",
];

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    head: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    tests: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cases: Vec<Case<'a>>,
    #[serde(flatten)]
    tail: Map<String, Json>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Case<'a> {
    Stdio { input: &'a str, output: &'a str },
    Call { args: &'a RawValue, expected: &'a RawValue },
}

/// Refuses a name that promises another format.
pub(crate) fn check_plain_name(out: &Path) -> Result<()> {
    let extension = out.extension().unwrap_or_default().to_ascii_lowercase();
    ensure_input!(
        !["gz", "parquet", "csv", "tsv"].iter().any(|other| extension == *other),
        "{} would hold plain JSON Lines. End its name with .jsonl",
        out.display()
    );
    Ok(())
}

/// A task as a row, without the line's end.
pub(crate) fn to_line(task: &Task) -> Result<Vec<u8>> {
    let line = if shell::is_shell_task(task) {
        serde_json::to_vec(&to_row(task)?)?
    } else if question::is_question(task) {
        serde_json::to_vec(&super::question::to_row(task)?)?
    } else {
        serde_json::to_vec(&Row::of(task, &CodeSpec::of(task)?)?)?
    };
    json::check_size(line.len()).map_err(|error| bad_input!("task `{}`: {error}", task.id))?;
    Ok(line)
}

/// The task on a line in Temper's own format; `None` for a blank one.
pub(crate) fn parse_line(line: &[u8]) -> Result<Option<Task>> {
    let mut rows = json_rows::Rows::new(line.trim_ascii());
    let task = rows.next().map(|(_, fields)| super::parse(fields?)).transpose()?;
    anyhow::ensure!(rows.next().is_none(), "more than one row");
    Ok(task)
}

impl Output {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let create = || {
            let absolute = std::path::absolute(path)?;
            let folder = absolute.parent().unwrap_or(&absolute);
            std::fs::create_dir_all(folder)?;
            // The crate's own files can be read only by their owner.
            tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
        };
        let file =
            create().map_err(|error| bad_input!("cannot write {}: {error}", path.display()))?;
        Ok(Self { file: BufWriter::new(file), path: path.into() })
    }

    pub(crate) fn task(&mut self, task: &Task) -> Result<()> {
        self.line(&to_line(task)?)
    }

    pub(crate) fn line(&mut self, line: &[u8]) -> Result<()> {
        let written = self.file.write_all(line).and_then(|()| self.file.write_all(b"\n"));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub(crate) fn copy(&mut self, mut source: &File) -> Result<u64> {
        let copied = std::io::copy(&mut source, &mut self.file);
        copied.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Returns the file, which stays open for reading and writing.
    pub(crate) fn finish(self) -> Result<File> {
        let Self { file, path } = self;
        let finish = || -> Result<File> {
            let file = file.into_inner()?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path)?)
        };
        finish().with_context(|| format!("cannot write {}", path.display()))
    }
}

impl<'a> Row<'a> {
    fn of(task: &'a Task, spec: &'a CodeSpec) -> Result<Self> {
        let stdio =
            |case: &'a rlcore::Case| Case::Stdio { input: &case.input, output: &case.output };
        let call = |case: &'a rlcore::Case| {
            let args = serde_json::from_str(&case.input)?;
            Ok(Case::Call { args, expected: serde_json::from_str(&case.output)? })
        };
        let (tests, cases) = match &spec.tests {
            Tests::Asserts(asserts) => (Some(asserts.as_str()), Vec::new()),
            Tests::Stdio(cases) => (None, cases.iter().map(stdio).collect()),
            Tests::Calls { cases, .. } => (None, cases.iter().map(call).collect::<Result<_>>()?),
            _ => bail!("task `{}` has a kind of test that a task file cannot hold", task.id),
        };
        let stated = |key: &&str| {
            let value = task.spec.get(key).filter(|value| !value.is_null())?;
            Some((key.to_string(), value.clone()))
        };
        let mut head = row::head(task)?;
        for (key, value) in LEADING_KEYS.iter().filter_map(stated) {
            head[key] = value;
        }
        let tail = TRAILING_KEYS.iter().filter_map(stated).chain(spec.extra.clone()).collect();
        Ok(Self { head, tests, cases, tail })
    }
}

/// A row that reads back as `task`.
pub(crate) fn to_row(task: &Task) -> Result<Json> {
    match task.kind.as_str() {
        shell::HARBOR => harbor::to_row(task),
        shell::SWE => crate::data::shell::swe::row::to_row(task),
        _ => terminal::to_row(task),
    }
}

//! The rows and folders of tasks that are done in a workspace, told apart from the others.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::{Task, bad_input};

use crate::data::fields::Fields;
use crate::data::files::rows;
use crate::data::shell::harbor::{self, folder};
use crate::data::shell::swe::{row, sets};
use crate::data::shell::terminal;

/// Reads a row, whose relative paths start at the given folder.
type ReadRow = fn(Fields, &Path) -> Result<Task>;

/// The keys that mark each family.
const FAMILIES: [(&[&str], ReadRow); 9] = [
    (&["verify"], |row, _| terminal::read(row)),
    (&["instance_id", "install_config"], sets::read_rebench),
    (&["instance_id", "image_name"], sets::read_smith),
    (&["docker_image", "expected_output_json"], sets::read_r2e),
    (&["instance_id", "base_commit"], row::read),
    (&["instance_id", "FAIL_TO_PASS"], row::read),
    (&[rows::ARCHIVE], |row, _| harbor::read_archive(row)),
    (&["harbor"], harbor::read_pin),
    (&["name", "tasks"], |_, _| {
        Err(bad_input!(
            "this is a Harbor registry, which only lists tasks. Name a folder that holds them"
        ))
    }),
];

/// How to read `row`, unless it has the tests of a code task.
pub(super) fn reader(row: &Fields) -> Option<ReadRow> {
    let is_code = row.has_any_case("cases") || row.has_any_case("tests");
    FAMILIES.iter().find(|(keys, _)| !is_code && row.names(keys)).map(|(_, read)| *read)
}

/// The Harbor tasks that `path` names, with their ids. The JSON beside and in them holds no tasks.
pub(super) fn folders(path: &Path) -> Result<Vec<(String, PathBuf)>> {
    let whole = std::path::absolute(path)?;
    let is_config = path.is_file() && path.file_name().is_some_and(|name| name == "task.toml");
    match whole.parent().filter(|_| is_config).unwrap_or(path) {
        folder if folder.is_dir() => folder::tasks_under(folder)
            .map_err(|error| bad_input!("cannot read {}: {error}", path.display())),
        _ => Ok(Vec::new()),
    }
}

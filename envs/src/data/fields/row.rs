//! What the readers of all kinds of row share.

use std::fmt;

use anyhow::{Result, bail};
use rlcore::{Json, Task};
use serde_json::json;

use super::Fields;

/// The newest version of the row format, which a row may state as `version`.
pub(crate) const VERSION: u64 = 1;
pub(crate) const NO_STATEMENT: Unusable = Unusable("with no statement");

/// The error of a sound row that makes no task. The reason follows a count, as in "3 with no tests".
#[derive(Debug)]
pub(crate) struct Unusable(pub &'static str);

pub(crate) fn check_version(row: &mut Fields) -> Result<()> {
    match row.take("version", "a whole number, such as 1")? {
        None | Some(VERSION) => Ok(()),
        Some(0) => Err(row.wrong("version", "0", "1")),
        Some(newer) => {
            bail!("`version` is {newer}, and this release reads version {VERSION}. Upgrade Temper")
        }
    }
}

pub(crate) fn id(row: &mut Fields, key: &str) -> Result<String> {
    let json = row.raw(key).ok_or_else(|| row.missing(key, "Give each task a unique name"))?;
    if json.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        return Ok(json);
    }
    let id = serde_json::from_str::<String>(&json).ok().filter(|id| !id.trim().is_empty());
    id.ok_or_else(|| row.wrong(key, &json, "a name or a number"))
}

/// Takes a number above 0.
pub(crate) fn number(row: &mut Fields, key: &str, most: f64) -> Result<Option<f64>> {
    let wanted = format!("a number above 0 and at most {most}");
    match row.take::<f64>(key, &wanted)? {
        Some(value) if value <= 0.0 || value > most => {
            Err(row.wrong(key, &value.to_string(), &wanted))
        }
        value => Ok(value),
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a row {}", self.0)
    }
}

impl std::error::Error for Unusable {}

/// The keys with which a row of Temper's own format starts.
pub(crate) fn head(task: &Task) -> Result<Json> {
    let mut row = json!({ "version": VERSION, "id": task.id, "prompt": task.prompt });
    if !task.messages.is_empty() {
        row["messages"] = serde_json::to_value(&task.messages)?;
    }
    Ok(row)
}

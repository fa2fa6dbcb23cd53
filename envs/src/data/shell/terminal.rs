//! Terminal rows: a few files, a statement, and a script that says whether the work is done.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::{Json, Task};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::tree;
use crate::data::fields::{Fields, row};
use crate::data::spec::{MAX_COMMAND_BYTES, Prompts, TERMINAL, spec, spread};
use crate::data::text::unix_newlines;

const KEYS: &[&str] =
    &["id", "prompt", "files", "verify", "solution", "system_prompt", "prompt_template", "version"];

#[derive(Serialize, Deserialize)]
pub(crate) struct TerminalSpec {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    pub verify: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solution: Option<String>,
    #[serde(flatten)]
    pub prompts: Prompts,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Json>,
}

pub(crate) fn read(row: Fields) -> Result<Task> {
    let mut row = row.with_keys(KEYS)?;
    row.refuse_typos(&["files", "solution", "system_prompt", "prompt_template", "version"])?;
    row::check_version(&mut row)?;
    let id = row::id(&mut row, "id")?;
    let prompt = row.filled("prompt")?;
    let prompt = prompt.ok_or_else(|| row.missing("prompt", "Add the task's statement"))?;
    let verify = script(&mut row, "verify")?;
    let spec = TerminalSpec {
        verify: verify.ok_or_else(|| row.missing("verify", "Add a script whose exit 0 passes"))?,
        files: files(&mut row)?,
        solution: script(&mut row, "solution")?,
        prompts: Prompts::take(&mut row)?,
        extra: row.rest(),
    };
    Ok(Task::new(id, TERMINAL, prompt, serde_json::to_value(spec)?))
}

pub(crate) fn to_row(task: &Task) -> Result<Json> {
    let spec: TerminalSpec = spec(task)?;
    spread(json!({ "version": row::VERSION, "id": task.id, "prompt": task.prompt }), &spec)
}

fn script(row: &mut Fields, key: &str) -> Result<Option<String>> {
    let Some(script) = row.filled(key)? else { return Ok(None) };
    ensure!(
        script.len() <= MAX_COMMAND_BYTES && !script.contains('\0'),
        "`{key}` must be at most {} KiB, with no NUL character. Shorten it",
        MAX_COMMAND_BYTES >> 10
    );
    Ok(Some(unix_newlines(&script)))
}

fn files(row: &mut Fields) -> Result<BTreeMap<String, String>> {
    // A table gives every row the paths of all rows, with null for those that it lacks.
    let given: Option<BTreeMap<String, Option<String>>> =
        row.nested("files", "an object with each file's text under its path")?;
    let mut files = BTreeMap::new();
    for (name, text) in given.into_iter().flatten().filter_map(|(name, text)| Some((name, text?))) {
        let is_file = |path: &String| !path.is_empty() && !name.ends_with('/');
        let path = tree::inner_path(&name).filter(is_file).ok_or_else(|| {
            anyhow::anyhow!("`files` has {name:?}. Write a file's relative path, without `..`")
        })?;
        ensure!(files.insert(path, text).is_none(), "`files` has {name:?} twice. Keep one");
    }
    for path in files.keys() {
        if let Some(file) = tree::ancestors(path).find(|above| files.contains_key(*above)) {
            anyhow::bail!(
                "`files` has {file:?} as a file, and as the folder of {path:?}. Rename one"
            );
        }
    }
    Ok(files)
}

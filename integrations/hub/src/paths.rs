//! Which paths and links are safe, which folders are tasks, and what the tasks are called.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use rlcore::{bad_input, ensure_input};

use crate::repo::Snapshot;

/// No folder is a task without one of these.
pub(crate) const TASK_MARKERS: [&str; 3] = ["task.toml", "instruction.md", "task.yaml"];

const MAX_NAMES_SHOWN: usize = 5;

/// Refuses a path that could mean anything but a plain entry below the folder that it is joined to.
pub(crate) fn check(path: &str) -> Result<()> {
    match path.split('/').find_map(why_unsafe) {
        Some(reason) => Err(bad_input!("the path {path:?} is refused: it {reason}")),
        None => Ok(()),
    }
}

/// Refuses a link at `path` in a task that could lead out of the task.
///
/// A target may climb only at its start, through the real folders above the link. After a name,
/// which may be another link, nobody can tell from the text where `..` leads.
pub(crate) fn check_link(path: &str, target: &str) -> Result<()> {
    let parts = Vec::from_iter(target.split('/').filter(|part| !["", "."].contains(part)));
    let climbs = parts.iter().take_while(|part| **part == "..").count();
    ensure_input!(
        !target.is_empty()
            && !target.starts_with('/')
            && climbs <= path.matches('/').count()
            && parts[climbs..].iter().all(|part| why_unsafe(part).is_none()),
        "{path:?} is a link to {target:?}, which may lead out of its task. It must be a copy, or a \
         relative link within the task"
    );
    Ok(())
}

/// The rule by which training finds tasks, given a test for a file in the folder.
pub(crate) fn is_task(has: impl Fn(&str) -> bool) -> bool {
    has("task.toml")
        || has("instruction.md") && has("tests/test.sh")
        || has("task.yaml") && has("run-tests.sh")
}

/// Whether tasks are never looked for under this name.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__MACOSX"
}

/// The folder of each task in a commit, by the task's name.
pub(crate) fn tasks_in(snapshot: &Snapshot) -> Result<BTreeMap<String, String>> {
    let is_visible_task = |folder: &&str| {
        !folder.split('/').any(is_hidden)
            && is_task(|file| snapshot.files.contains_key(&format!("{folder}/{file}")))
    };
    let outermost = snapshot.files.keys().filter_map(|path| ancestors(path).find(is_visible_task));
    name_tasks(&BTreeSet::from_iter(outermost.map(String::from)))
}

/// Each folder under its own name, or under its whole path where two have one name.
pub(crate) fn name_tasks(folders: &BTreeSet<String>) -> Result<BTreeMap<String, String>> {
    let last = |folder: &str| folder.rsplit('/').next().unwrap_or(folder).to_owned();
    let mut counts = HashMap::<String, usize>::new();
    folders.iter().for_each(|folder| *counts.entry(last(folder)).or_default() += 1);
    let mut named = BTreeMap::new();
    for folder in folders {
        let name = match counts[&last(folder)] {
            1 => last(folder),
            _ => folder.strip_prefix("tasks/").unwrap_or(folder).replace('/', "__"),
        };
        if let Some(other) = named.insert(name.clone(), folder.clone()) {
            return Err(bad_input!("{other:?} and {folder:?} would both be {name:?}. Rename one"));
        }
    }
    Ok(named)
}

/// The folders above `path`, outermost first.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// A few of `names`, for a message.
pub(crate) fn abbreviate(names: &[String]) -> String {
    let shown = names.iter().take(MAX_NAMES_SHOWN).map(|name| name.escape_debug().to_string());
    let shown = Vec::from_iter(shown).join(", ");
    match names.len().saturating_sub(MAX_NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn why_unsafe(part: &str) -> Option<&'static str> {
    // Windows drops final dots and spaces, and knows `.git` by its short name too.
    let bare = part.trim_end_matches(['.', ' ']).to_ascii_lowercase();
    Some(match part.as_bytes() {
        [] => "is absolute, or has an empty part",
        _ if bare.is_empty() => "has `..`, or another part of dots or spaces alone",
        _ if part.contains('\\') => "has a backslash",
        _ if part.contains(char::is_control) => "has a control character",
        [drive, b':', ..] if drive.is_ascii_alphabetic() => "names a drive",
        _ if bare == ".git" || bare == "git~1" => "goes through .git",
        _ if cfg!(windows) && !is_valid_on_windows(part) => "is no name for a file on Windows",
        _ => return None,
    })
}

fn is_valid_on_windows(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part).trim_end().to_ascii_lowercase();
    let is_device = matches!(
        stem.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    );
    !is_device && !part.ends_with(['.', ' ']) && !part.contains([':', '<', '>', '"', '|', '?', '*'])
}

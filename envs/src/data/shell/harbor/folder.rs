//! Task folders on this machine: finding them, hashing them, and loading their parts.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rlcore::text;
use walkdir::{DirEntry, WalkDir};

use super::unsupported::refuse_if;
use crate::data::files::{is_visible, relative_name};
use crate::data::shell::tree::{self, Entry, Tree};

/// What appears in a folder that people only look at or run tests in.
const IGNORED: [&str; 4] = [".DS_Store", "Thumbs.db", "__pycache__", ".pytest_cache"];

/// Ours to read or run, so they are taken as text, whichever way they were saved.
const TEXTS: [&str; 2] = ["task.toml", "instruction.md"];
const SCRIPTS: [&str; 3] = ["tests/test.sh", "solution/solve.sh", "workdir/setup.sh"];

const MAX_LOADED_MIB: u64 = 1024;

enum Node {
    Folder,
    File { executable: bool, size: u64 },
    Text { executable: bool },
    Link(String),
}

/// Whether `folder` is meant as a task, even if it is not a whole one.
fn is_task(folder: &Path) -> bool {
    let has = |name| folder.join(name).is_file();
    has("task.toml")
        || has("instruction.md") && has("tests/test.sh")
        || has("task.yaml") && has("run-tests.sh")
}

/// The tasks in `root` and under it, in name order. A task's id is its folder's name, or its path
/// from `root` if another has that name.
pub(crate) fn tasks_under(root: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if is_task(root) {
        return Ok(vec![(name(&root.canonicalize()?), root.into())]);
    }
    let is_searched = |entry: &DirEntry| is_visible(entry) && entry.file_name() != "__MACOSX";
    let mut entries = WalkDir::new(root).min_depth(1).into_iter().filter_entry(is_searched);
    let mut found = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        if is_task(entry.path()) {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
            found.push((relative_name(&entry), entry.into_path()));
        }
    }
    found.sort();
    let mut counts = std::collections::HashMap::<String, usize>::new();
    found.iter().for_each(|(_, path)| *counts.entry(name(path)).or_default() += 1);
    let shorten = |(long, path): (String, PathBuf)| match counts[&name(&path)] {
        1 => (name(&path), path),
        _ => (long, path),
    };
    Ok(found.into_iter().map(shorten).collect())
}

/// Of the names, contents and executable bits of the task's files.
pub(crate) fn hash(task: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for (path, node) in walk(task, "")? {
        let mut content = blake3::Hasher::new();
        let kind = match node {
            // Git keeps no empty folder.
            Node::Folder => continue,
            Node::Link(target) => {
                content.update(target.as_bytes());
                'l'
            }
            Node::Text { .. } => {
                content.update(text::read(&task.join(&path))?.as_bytes());
                't'
            }
            Node::File { executable, .. } => {
                let read = File::open(task.join(&path)).and_then(|f| content.update_reader(f));
                read.with_context(|| format!("cannot read {path}"))?;
                if executable { 'x' } else { 'f' }
            }
        };
        hasher.update(format!("{path}\0{kind}{}", content.finalize()).as_bytes());
    }
    Ok(hasher.finalize().to_string())
}

/// [`load`], off the threads that run episodes, since a part may hold a whole repository.
pub(crate) async fn fetch(task: &Path, part: &str) -> Result<Tree> {
    let (task, part) = (task.to_owned(), part.to_owned());
    tokio::task::spawn_blocking(move || load(&task, &part)).await?
}

/// The files in the folder `part` of a task, which need not exist.
pub(crate) fn load(task: &Path, part: &str) -> Result<Tree> {
    let (mut tree, mut total) = (Tree::default(), 0);
    for (path, node) in walk(task, part)? {
        let file = task.join(part).join(&path);
        let entry = match node {
            Node::Folder => Entry::Folder,
            Node::Link(target) => Entry::Link(target),
            Node::Text { executable } => {
                Entry::File { bytes: text::read(&file)?.into_bytes(), executable }
            }
            Node::File { executable, size } => {
                total += size;
                rlcore::ensure_input!(
                    total <= MAX_LOADED_MIB << 20,
                    "{} holds more than {MAX_LOADED_MIB} MiB. Put large files in an image",
                    task.join(part).display()
                );
                let bytes = fs::read(&file);
                let bytes = bytes.with_context(|| format!("cannot read {}", file.display()))?;
                Entry::File { bytes, executable }
            }
        };
        tree.0.insert(path, entry);
    }
    Ok(tree)
}

/// Where `path` is on this machine, unless some link on the way leads out. `task` is canonical.
pub(crate) fn inside(task: &Path, path: &str) -> Result<PathBuf> {
    let place = task.join(path);
    let leaves = place.canonicalize().is_ok_and(|real| !real.starts_with(task));
    rlcore::ensure_input!(!leaves, "{path} leads out of the task's folder. Put a copy there");
    Ok(place)
}

/// Everything under `part`, by its path from there, in order. `task` is canonical.
fn walk(task: &Path, part: &str) -> Result<Vec<(String, Node)>> {
    let root = inside(task, part)?;
    if !root.is_dir() {
        return Ok(Vec::new());
    }
    let is_kept = |entry: &DirEntry| {
        !IGNORED.iter().any(|name| entry.file_name() == *name) && entry.path() != task.join(".git")
    };
    let mut nodes = Vec::new();
    for entry in WalkDir::new(&root).min_depth(1).into_iter().filter_entry(is_kept) {
        let entry = entry.with_context(|| format!("cannot read {}", root.display()))?;
        let name = entry.file_name();
        ensure!(name.to_str().is_some(), "the name {name:?} is not UTF-8. Rename it");
        let path = relative_name(&entry);
        let in_task = if part.is_empty() { path.clone() } else { format!("{part}/{path}") };
        let is_rules = name == ".harborignore" && !in_task.starts_with("environment/");
        refuse_if(is_rules, "with ignore files", &in_task)?;
        let node = node(task, &in_task, &path)?;
        nodes.push((path, node));
    }
    nodes.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(nodes)
}

/// What is at `in_task`, which is at `path` in the part that is being copied.
fn node(task: &Path, in_task: &str, path: &str) -> Result<Node> {
    let file = task.join(in_task);
    let mut metadata = file.symlink_metadata()?;
    if metadata.is_symlink() {
        let target = file.read_link()?.to_string_lossy().into_owned();
        let is_own = file.canonicalize().is_ok_and(|real| real.starts_with(task));
        // An environment's links are followed only in the sandbox, where they may lead anywhere.
        let is_inert = in_task.starts_with("environment/") && in_task != "environment/Dockerfile";
        ensure!(
            is_own || is_inert,
            "{in_task} is a link to {target}, which is not in the task's folder. Put a copy there"
        );
        if is_inert || file.is_dir() && tree::stays_inside(path, &target) {
            return Ok(Node::Link(target));
        }
        metadata = file.metadata()?;
        ensure!(metadata.is_file(), "{in_task} is a link to another folder. Put a copy there");
    }
    if metadata.is_dir() {
        return Ok(Node::Folder);
    }
    ensure!(metadata.is_file(), "{in_task} is neither a file nor a folder. Remove it");
    let in_step = in_task.strip_prefix("steps/").and_then(|rest| rest.split_once('/'));
    Ok(match in_step.map_or(in_task, |(_, rest)| rest) {
        name if SCRIPTS.contains(&name) => Node::Text { executable: true },
        name if TEXTS.contains(&name) => Node::Text { executable: false },
        _ => Node::File { executable: is_executable(&metadata), size: metadata.len() },
    })
}

#[cfg(unix)]
fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

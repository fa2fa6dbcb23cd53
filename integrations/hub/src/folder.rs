//! Folders on this machine, read without following a link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{bad_input, ensure_input};

use crate::content::Content;
use crate::manifest::Extras;
use crate::paths;
use crate::repo::Listed;

/// What appears in a folder that people only look at or run tests in. A task's hash skips it too.
const LITTER: [&str; 4] = [".DS_Store", "Thumbs.db", "__pycache__", ".pytest_cache"];

/// A task or a model.
#[derive(Default)]
pub(crate) struct Folder {
    /// By their paths from the folder.
    pub files: BTreeMap<String, Content>,
    pub extras: Extras,
}

impl Folder {
    pub fn read(root: &Path) -> Result<Self> {
        let mut folder = Self::default();
        folder.walk(root).with_context(|| format!("in {}", root.display()))?;
        Ok(folder)
    }

    /// Whether this is what the Hub holds as `files` and `extras`.
    pub fn is(&self, files: &BTreeMap<&str, &Listed>, extras: &Extras) -> bool {
        let mut theirs = files.iter().filter(|(path, _)| !is_litter(path));
        let is_next = |(path, content): (&String, &Content)| {
            theirs.next().is_some_and(|(their, file)| their == path && file.is(&content.digest))
        };
        let is_listed = |path: &&String| files.contains_key(path.as_str());
        self.files.iter().all(is_next)
            && theirs.next().is_none()
            && self.extras.links == extras.links
            && (cfg!(not(unix))
                || self.extras.executable.iter().eq(extras.executable.iter().filter(is_listed)))
    }

    fn walk(&mut self, root: &Path) -> Result<()> {
        let mut prefixes = vec![String::new()];
        while let Some(prefix) = prefixes.pop() {
            let mut entries = entries(&root.join(&prefix))?;
            entries.retain(|(name, _)| !is_litter(name) && (name != ".git" || !prefix.is_empty()));
            if let Some(folder) = prefix.strip_suffix('/').filter(|_| entries.is_empty()) {
                self.extras.empty_folders.insert(folder.into());
            }
            for (name, metadata) in entries {
                let path = format!("{prefix}{name}");
                paths::check(&path).map_err(|error| bad_input!("{error}. Rename or remove it"))?;
                if metadata.is_symlink() {
                    let target = fs::read_link(root.join(&path))?.into_os_string().into_string();
                    let target =
                        target.map_err(|to| bad_input!("the link to {to:?} is not UTF-8"))?;
                    let target = target.replace(std::path::MAIN_SEPARATOR, "/");
                    paths::check_link(&path, &target)?;
                    self.extras.links.insert(path, target);
                } else if metadata.is_dir() {
                    prefixes.push(format!("{path}/"));
                } else {
                    ensure_input!(metadata.is_file(), "{path} is no file or folder. Remove it");
                    self.extras.executable.extend(is_executable(&metadata).then(|| path.clone()));
                    self.files.insert(path.clone(), Content::of_file(&root.join(path))?);
                }
            }
        }
        Ok(())
    }
}

/// The tasks in `root` and under it, by name.
pub(crate) fn tasks_under(root: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let is_task = |folder: &Path| paths::is_task(|file| folder.join(file).is_file());
    if is_task(root) {
        let name = root.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into();
        return Ok(BTreeMap::from([(name, root.into())]));
    }
    let (mut found, mut prefixes) = (BTreeSet::new(), vec![String::new()]);
    while let Some(prefix) = prefixes.pop() {
        for (name, metadata) in entries(&root.join(&prefix))? {
            let path = format!("{prefix}{name}");
            if paths::is_hidden(&name) {
                continue;
            } else if is_task(&root.join(&path)) {
                ensure_input!(
                    metadata.is_dir(),
                    "{} is a link to a task, and links are not followed. Put a copy there",
                    root.join(path).display()
                );
                found.insert(path);
            } else if metadata.is_dir() {
                prefixes.push(format!("{path}/"));
            }
        }
    }
    Ok(paths::named(&found)?.into_iter().map(|(name, path)| (name, root.join(path))).collect())
}

fn is_litter(path: &str) -> bool {
    path.split('/').any(|part| LITTER.contains(&part))
}

/// A link's metadata is its own, and not its target's.
fn entries(folder: &Path) -> Result<Vec<(String, Metadata)>> {
    let unreadable = |error| bad_input!("cannot read the folder {}: {error}", folder.display());
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().into_string();
        let name = name.map_err(|_| bad_input!("{:?} is not UTF-8. Rename it", entry.path()))?;
        entries.push((name, entry.metadata().map_err(unreadable)?));
    }
    Ok(entries)
}

#[cfg(unix)]
fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

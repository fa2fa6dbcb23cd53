//! Local folders, read without following a link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{bad_input, ensure_input};
use walkdir::{DirEntry, WalkDir};

use crate::digest::Digest;
use crate::manifest::FsMetadata;
use crate::paths;
use crate::repo::RemoteFile;

/// What file managers and test runs leave in a folder. A task's hash skips these too.
const IGNORED: [&str; 4] = [".DS_Store", "Thumbs.db", "__pycache__", ".pytest_cache"];

/// A task or a model.
#[derive(Default)]
pub(crate) struct Folder {
    pub root: PathBuf,
    /// By their paths from `root`.
    pub files: BTreeMap<String, Digest>,
    pub metadata: FsMetadata,
}

impl Folder {
    pub fn read(root: &Path) -> Result<Self> {
        let mut folder = Self { root: root.into(), ..Self::default() };
        let entries = WalkDir::new(root).min_depth(1).into_iter().filter_entry(|entry| {
            let name = entry.file_name().to_string_lossy();
            !is_ignored(&name) && (name != ".git" || entry.depth() > 1)
        });
        for entry in entries {
            let entry = entry.map_err(unreadable)?;
            folder.add(&entry).with_context(|| format!("in {}", root.display()))?;
        }
        Ok(folder)
    }

    /// Whether this is what the Hub holds as `files` and `metadata`.
    pub fn matches(&self, files: &BTreeMap<&str, &RemoteFile>, metadata: &FsMetadata) -> bool {
        let remote = files.iter().filter(|(path, _)| !is_ignored(path));
        let executable = metadata.executable.iter().filter(|it| files.contains_key(it.as_str()));
        remote.clone().count() == self.files.len()
            && remote.clone().all(|(path, file)| self.contains(path, file))
            && self.metadata.links == metadata.links
            && (cfg!(not(unix)) || self.metadata.executable.iter().eq(executable))
    }

    pub fn contains(&self, path: &str, file: &RemoteFile) -> bool {
        self.files.get(path).is_some_and(|digest| file.matches(digest))
    }

    fn add(&mut self, entry: &DirEntry) -> Result<()> {
        let path = with_slashes(entry.path().strip_prefix(&self.root)?)?;
        paths::check(&path).map_err(|error| bad_input!("{error}. Rename or remove it"))?;
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.metadata.empty_folders.remove(parent);
        }
        let found = entry.metadata().map_err(unreadable)?;
        if found.is_symlink() {
            let target = with_slashes(&fs::read_link(entry.path())?)?;
            paths::check_link(&path, &target)?;
            self.metadata.links.insert(path, target);
        } else if found.is_dir() {
            self.metadata.empty_folders.insert(path);
        } else {
            ensure_input!(found.is_file(), "{path} is no file or folder. Remove it");
            let digest = File::open(entry.path()).and_then(|file| Digest::new(file, found.len()));
            let digest = digest.map_err(|error| bad_input!("cannot read {path}: {error}"))?;
            self.metadata.executable.extend(is_executable(&found).then(|| path.clone()));
            self.files.insert(path, digest);
        }
        Ok(())
    }
}

/// The tasks in `root` and under it, by name.
pub(crate) fn find_tasks(root: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let is_task = |folder: &Path| paths::is_task(|file| folder.join(file).is_file());
    if is_task(root) {
        let name = root.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into();
        return Ok(BTreeMap::from([(name, root.into())]));
    }
    let mut found = BTreeSet::new();
    let is_visible = |entry: &DirEntry| !paths::is_hidden(&entry.file_name().to_string_lossy());
    let mut entries = WalkDir::new(root).min_depth(1).into_iter().filter_entry(is_visible);
    while let Some(entry) = entries.next().transpose().map_err(unreadable)? {
        if is_task(entry.path()) {
            ensure_input!(
                entry.file_type().is_dir(),
                "{} is a link to a task, and links are not followed. Put a copy there",
                entry.path().display()
            );
            found.insert(with_slashes(entry.path().strip_prefix(root)?)?);
            entries.skip_current_dir();
        }
    }
    let named = paths::name_tasks(&found)?;
    Ok(named.into_iter().map(|(name, path)| (name, root.join(path))).collect())
}

fn is_ignored(path: &str) -> bool {
    path.split('/').any(|part| IGNORED.contains(&part))
}

fn with_slashes(path: &Path) -> Result<String> {
    let text = path.to_str().ok_or_else(|| bad_input!("{path:?} is not UTF-8. Rename it"))?;
    Ok(text.replace(MAIN_SEPARATOR, "/"))
}

fn unreadable(error: walkdir::Error) -> anyhow::Error {
    bad_input!("cannot read the folder: {error}")
}

#[cfg(unix)]
fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

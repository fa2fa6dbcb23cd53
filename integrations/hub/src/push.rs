//! Adding a folder of tasks to a dataset.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use hf_hub::RepoTypeAny;
use hf_hub::repository::CommitOperation;
use rlcore::ensure_input;
use serde::Serialize;

use crate::branch::{Branch, MAX_FILES_PER_COMMIT};
use crate::client::Hub;
use crate::digest::Digest;
use crate::folder::{Folder, find_tasks};
use crate::manifest::{self, Manifest};
use crate::registry::{self, Registry};
use crate::repo::Repo;
use crate::{card, paths};

/// Every commit also holds the card and the manifest.
const TASK_FILES_PER_COMMIT: usize = MAX_FILES_PER_COMMIT - 2;
/// A commit ends with the task that takes it past this, since a large request times out.
const INLINE_BYTES_PER_COMMIT: u64 = 8 << 20;

/// How to push tasks or a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PushOptions {
    /// Create the repository as private, and send nothing to one that is public. It is the default.
    pub private: bool,
    /// Replace what the Hub holds under the same names. Otherwise a difference is an error.
    pub replace: bool,
}

impl Default for PushOptions {
    fn default() -> Self {
        Self { private: true, replace: false }
    }
}

/// What a push of tasks did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Pushed {
    /// The dataset's page.
    pub url: String,
    /// The main branch after the push.
    pub commit: String,
    /// Whether the dataset is private.
    pub private: bool,
    /// How many tasks it now holds.
    pub tasks: usize,
    /// How many of them are new.
    pub added: usize,
    /// How many took the place of another version.
    pub replaced: usize,
    /// How many were there already as they are in the folder.
    pub unchanged: usize,
}

/// A task that the Hub lacks, or has in another version.
struct TaskUpload {
    name: String,
    /// Its folder in the dataset.
    dir: String,
    /// With only the files to send.
    folder: Folder,
    /// By their paths in the dataset.
    deleted: Vec<String>,
}

/// A dataset as a push changes it.
struct Dataset<'a> {
    branch: Branch<'a>,
    /// The folder of each task, by name.
    dirs: BTreeMap<String, String>,
    manifest: Manifest,
    card: Option<String>,
}

impl Hub {
    /// Adds the Harbor tasks in `root`, at any depth, to the dataset `id`, which is `OWNER/NAME`.
    /// Tasks that only the Hub has stay there.
    pub async fn push_tasks(&self, root: &Path, id: &str, options: &PushOptions) -> Result<Pushed> {
        let repo = Repo::new(self, RepoTypeAny::Dataset, id)?;
        let local = read_tasks(root)?;
        let count = local.len();
        let mut dataset = Dataset::open(repo, options.private).await?;
        let registry = Registry::fetch(&dataset.branch.repo, &dataset.branch.before).await?;
        let uploads = dataset.diff(local)?;
        let mut replaced = Vec::from_iter(uploads.iter().map(|task| task.name.clone()));
        replaced.retain(|name| dataset.dirs.contains_key(name));
        ensure_input!(
            options.replace || replaced.is_empty(),
            "{} has another version of {}, so nothing was sent. Add --replace to send yours",
            dataset.branch.repo,
            paths::abbreviate(&replaced)
        );
        dataset.fetch_provenance().await?;
        dataset.upload(&uploads).await?;

        let Dataset { mut branch, dirs, manifest, .. } = dataset;
        if !uploads.is_empty() || !registry.is_current(&branch.repo, &branch.before, &dirs).await {
            let text = registry.text(&branch.repo, &branch.head, &dirs);
            let operation = CommitOperation::add_bytes(registry::FILE, text);
            branch.commit("Point the registry at the tasks", &[operation]).await?;
        }
        let Branch { repo, before, head } = branch;
        for (source, licence) in card::sources(&manifest).into_keys() {
            if let (Some(source), None, false) = (source, licence, before.private) {
                tracing::warn!("{repo} is public, and the licence of {source:?} is not stated");
            }
        }
        Ok(Pushed {
            url: repo.url(),
            commit: head,
            private: before.private,
            tasks: dirs.len(),
            added: uploads.len() - replaced.len(),
            replaced: replaced.len(),
            unchanged: count - uploads.len(),
        })
    }
}

impl<'a> Dataset<'a> {
    async fn open(repo: Repo<'a>, private: bool) -> Result<Self> {
        let branch = Branch::open(repo, private).await?;
        let Branch { repo, before, .. } = &branch;
        let dirs = paths::tasks_in(before)?;
        let mut manifest = Manifest::fetch(repo, before).await?;
        manifest.check_is_writable(repo)?;
        manifest.rows.retain(|name, _| dirs.contains_key(name));
        let card = repo.text(before, card::FILE).await?;
        Ok(Self { branch, dirs, manifest, card })
    }

    fn diff(&self, local: BTreeMap<String, Folder>) -> Result<Vec<TaskUpload>> {
        let Branch { repo, before, .. } = &self.branch;
        let mut uploads = Vec::new();
        for (name, mut folder) in local {
            let known = self.dirs.get(&name);
            let dir = known.cloned().unwrap_or_else(|| format!("tasks/{name}"));
            let remote = before.under(&dir);
            // An interrupted push may have left some of the task's files.
            let is_ours = remote.iter().all(|(path, file)| folder.contains(path, file));
            ensure_input!(
                known.is_some() || is_ours && !before.files.contains_key(&dir),
                "{dir} of {repo} is no task, and is in the way. Rename your {name}"
            );
            let metadata = self.manifest.metadata(&dir);
            if folder.matches(&remote, &metadata) {
                continue;
            }
            if cfg!(not(unix)) {
                // Files have no such bit here, so its absence is not the user's choice.
                folder.metadata.executable = metadata.executable;
            }
            let mut kept = remote.clone();
            kept.retain(|path, file| folder.contains(path, file));
            let mut deleted = Vec::from_iter(remote.keys());
            deleted.retain(|path| !folder.files.contains_key(**path));
            if deleted.len() + folder.files.len() - kept.len() > TASK_FILES_PER_COMMIT {
                // Without its markers, a half-replaced task cannot be pulled. Without its other
                // old files, it is resumed like a new one.
                kept.retain(|path, _| !paths::TASK_MARKERS.contains(path));
                deleted = remote.keys().filter(|path| !kept.contains_key(*path)).collect();
            }
            let deleted = deleted.iter().map(|path| format!("{dir}/{path}")).collect();
            folder.files.retain(|path, _| !kept.contains_key(path.as_str()));
            uploads.push(TaskUpload { name, dir, folder, deleted });
        }
        Ok(uploads)
    }

    /// The card must also credit the sources of tasks that other tools have pushed.
    async fn fetch_provenance(&mut self) -> Result<()> {
        let Branch { repo, before, .. } = &self.branch;
        for (name, dir) in &self.dirs {
            if !self.manifest.has_provenance(name) {
                let text = repo.text(before, &format!("{dir}/task.toml")).await?;
                self.manifest.add_provenance(name, &text.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Each commit holds whole tasks with their record, so an interrupted push leaves a valid
    /// dataset. Only a task with too many files for one commit is split.
    async fn upload(&mut self, tasks: &[TaskUpload]) -> Result<()> {
        let added =
            Vec::from_iter(tasks.iter().flat_map(|task| {
                task.folder.files.keys().map(|path| format!("{}/{path}", task.dir))
            }));
        let added = added.iter().map(String::as_str);
        let added = added.chain([card::FILE, manifest::FILE, registry::FILE]);
        self.branch.check_accepts(&Vec::from_iter(added)).await?;

        let mut batch = Vec::new();
        let mut inline_bytes = 0;
        for (index, task) in tasks.iter().enumerate() {
            let mut operations = task.operations();
            let is_full = batch.len() + operations.len() > TASK_FILES_PER_COMMIT
                || inline_bytes >= INLINE_BYTES_PER_COMMIT;
            if is_full && !batch.is_empty() {
                self.commit(std::mem::take(&mut batch)).await?;
                inline_bytes = 0;
                tracing::info!("pushed {index} of {} tasks", tasks.len());
            }
            if operations.len() > TASK_FILES_PER_COMMIT && !task.deleted.is_empty() {
                let deletions = operations.drain(..task.deleted.len()).collect();
                let message = format!("Remove the old version of {}", task.name);
                self.branch.commit_atomically(&message, deletions).await?;
            }
            batch.extend(operations);
            let inline = task.folder.files.values().filter(|digest| digest.is_inline);
            inline_bytes += inline.map(|digest| digest.size).sum::<u64>();
            self.manifest.rows.remove(&task.name);
            self.manifest.add_provenance(&task.name, &task.toml()?);
            self.manifest.set_metadata(&task.dir, &task.folder.metadata);
            self.dirs.insert(task.name.clone(), task.dir.clone());
        }
        self.commit(batch).await
    }

    /// Commits `operations` with the manifest and the card, unless nothing would differ.
    async fn commit(&mut self, mut operations: Vec<CommitOperation>) -> Result<()> {
        let Branch { repo, before, head } = &self.branch;
        let card = card::text(self.card.as_deref(), repo, &self.manifest);
        for (path, text) in [(card::FILE, card), (manifest::FILE, self.manifest.text(repo))] {
            let digest = Digest::new(text.as_bytes(), text.len() as u64)?;
            if *head != before.commit || !before.contains(path, &digest) {
                operations.push(CommitOperation::add_bytes(path, text));
            }
        }
        let message = format!("Push tasks with Temper, {} in all", self.dirs.len());
        self.branch.commit(&message, &operations).await
    }
}

impl TaskUpload {
    /// Deletions come first and markers last, so a task split over commits appears only when whole.
    fn operations(&self) -> Vec<CommitOperation> {
        let mut added = Vec::from_iter(self.folder.files.keys());
        added.sort_by_key(|path| paths::TASK_MARKERS.contains(&path.as_str()));
        let added = added.into_iter().map(|path| {
            CommitOperation::add_file(format!("{}/{path}", self.dir), self.folder.root.join(path))
        });
        self.deleted.iter().map(CommitOperation::delete).chain(added).collect()
    }

    /// Empty unless `task.toml` is a regular file.
    fn toml(&self) -> Result<String> {
        let path = self.folder.root.join("task.toml");
        let is_file = path.symlink_metadata().is_ok_and(|found| found.is_file());
        let bytes = if is_file { fs::read(path)? } else { Vec::new() };
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

/// Read whole before the first request, so that a mistake creates no dataset.
fn read_tasks(root: &Path) -> Result<BTreeMap<String, Folder>> {
    let mut tasks = BTreeMap::new();
    for (name, path) in find_tasks(root)? {
        paths::check(&name)?;
        let folder = Folder::read(&path)?;
        let shown = path.display();
        ensure_input!(!paths::is_hidden(&name), "the task {shown} has a hidden name. Rename it");
        ensure_input!(
            paths::is_task(|file| folder.files.contains_key(file)),
            "the files that make {shown} a task, such as task.toml, are links. Put copies there"
        );
        tasks.insert(name, folder);
    }
    ensure_input!(
        !tasks.is_empty(),
        "{} holds no Harbor task, which is a folder with a task.toml. `temper mine` writes them",
        root.display()
    );
    Ok(tasks)
}

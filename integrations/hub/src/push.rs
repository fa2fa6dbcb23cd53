//! Adding a folder of tasks to a dataset.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rlcore::ensure_input;
use serde::Serialize;

use crate::client::Hub;
use crate::commit::Change;
use crate::content::Content;
use crate::folder::{Folder, tasks_under};
use crate::manifest::{self, Manifest};
use crate::registry::{self, Registry};
use crate::repo::{Kind, Repo, Snapshot};
use crate::{card, paths};

/// A commit ends with the task that takes it past either, since the Hub times out on large ones.
const FILES_PER_COMMIT: usize = 500;
const INLINE_BYTES_PER_COMMIT: u64 = 32 << 20;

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
struct Outgoing {
    name: String,
    /// Its folder in the dataset.
    place: String,
    folder: Folder,
    /// Each file that differs, by its path in the dataset and in the task.
    sent: Vec<(String, String)>,
    deleted: Vec<String>,
    replaces: bool,
}

/// A dataset as a push changes it.
struct Dataset<'a> {
    repo: Repo<'a>,
    before: Snapshot,
    head: String,
    /// The folder of each task, by name.
    places: BTreeMap<String, String>,
    manifest: Manifest,
    card: Option<String>,
}

impl Hub {
    /// Adds the Harbor tasks in `root`, at any depth, to the dataset `id`, which is `OWNER/NAME`.
    /// Tasks that only the Hub has stay there.
    pub async fn push_tasks(&self, root: &Path, id: &str, options: &PushOptions) -> Result<Pushed> {
        let (repo, local) = (Repo::new(self, Kind::Dataset, id)?, read_tasks(root)?);
        let mut dataset = Dataset::open(repo, options.private).await?;
        let registry = Registry::fetch(&dataset.repo, &dataset.before).await?;
        let (count, outgoing) = (local.len(), dataset.compare(local)?);
        let replaced = outgoing.iter().filter(|task| task.replaces);
        let replaced = Vec::from_iter(replaced.map(|task| task.name.clone()));
        ensure_input!(
            options.replace || replaced.is_empty(),
            "{} has another version of {}, so nothing was sent. Add --replace to send yours",
            dataset.repo,
            paths::some_of(&replaced)
        );
        dataset.describe_remote().await?;
        dataset.send(&outgoing).await?;

        let Dataset { repo, before, mut head, places, manifest, .. } = dataset;
        if !outgoing.is_empty() || !registry.is_current(&repo, &before, &places).await {
            let content = Content::of_text(registry.text(&repo, &head, &places));
            let changes = repo.stage(&[(registry::FILE, &content)]).await?;
            head = repo.commit(&head, "Point the registry at the tasks", &changes).await?;
        }
        for (source, licence) in card::sources(&manifest).into_keys() {
            if let (Some(source), None, false) = (source, licence, before.private) {
                tracing::warn!("{repo} is public, and the licence of {source:?} is not stated");
            }
        }
        Ok(Pushed {
            url: repo.page("", &[]).into(),
            commit: head,
            private: before.private,
            tasks: places.len(),
            added: outgoing.len() - replaced.len(),
            replaced: replaced.len(),
            unchanged: count - outgoing.len(),
        })
    }
}

impl<'a> Dataset<'a> {
    async fn open(repo: Repo<'a>, private: bool) -> Result<Self> {
        let before = repo.open_to_write(private).await?;
        let (head, places) = (before.commit.clone(), paths::tasks_in(&before)?);
        let mut manifest = Manifest::fetch(&repo, &before).await?;
        manifest.check_is_writable(&repo)?;
        manifest.rows.retain(|name, _| places.contains_key(name));
        let card = repo.text(&before, card::FILE).await?;
        Ok(Self { repo, before, head, places, manifest, card })
    }

    fn compare(&self, local: BTreeMap<String, Folder>) -> Result<Vec<Outgoing>> {
        let mut outgoing = Vec::new();
        for (name, mut folder) in local {
            let known = self.places.get(&name);
            let place = known.cloned().unwrap_or_else(|| format!("tasks/{name}"));
            let (theirs, extras) = (self.before.under(&place), self.manifest.extras(&place));
            ensure_input!(
                known.is_some() || theirs.is_empty() && !self.before.files.contains_key(&place),
                "{place} of {} is no task, and is in the way. Rename your {name}",
                self.repo
            );
            if folder.is(&theirs, &extras) {
                continue;
            }
            if cfg!(not(unix)) {
                // Files have no such bit here, so its absence is not the user's choice.
                folder.extras.executable = extras.executable;
            }
            let sent = folder.files.iter().filter_map(|(path, content)| {
                let whole = format!("{place}/{path}");
                (!self.before.holds(&whole, &content.digest)).then(|| (whole, path.clone()))
            });
            let deleted = theirs.keys().filter(|path| !folder.files.contains_key(**path));
            let deleted = deleted.map(|path| format!("{place}/{path}")).collect();
            let (sent, replaces) = (sent.collect(), known.is_some());
            outgoing.push(Outgoing { name, place, folder, sent, deleted, replaces });
        }
        Ok(outgoing)
    }

    /// The card must also credit the sources of tasks that other tools have pushed.
    async fn describe_remote(&mut self) -> Result<()> {
        for (name, place) in &self.places {
            if !self.manifest.credits(name) {
                let text = self.repo.text(&self.before, &format!("{place}/task.toml")).await?;
                self.manifest.describe(name, &text.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Each commit holds whole tasks with their record, so a broken push leaves a sound dataset.
    async fn send(&mut self, outgoing: &[Outgoing]) -> Result<()> {
        let files = outgoing.iter().flat_map(|task| {
            task.sent.iter().map(|(whole, path)| (whole.as_str(), &task.folder.files[path]))
        });
        let mut staged = self.repo.stage(&Vec::from_iter(files)).await?.into_iter();
        let mut changes = Vec::new();
        for (index, task) in outgoing.iter().enumerate() {
            let bytes: u64 = changes.iter().map(Change::inline_bytes).sum();
            if changes.len() >= FILES_PER_COMMIT || bytes >= INLINE_BYTES_PER_COMMIT {
                self.commit(std::mem::take(&mut changes)).await?;
                tracing::info!("pushed {index} of {} tasks", outgoing.len());
            }
            changes.extend(task.deleted.iter().map(|path| Change::Delete(path)));
            changes.extend(staged.by_ref().take(task.sent.len()));
            let toml = task.folder.files.get("task.toml").map(|file| file.read(u64::MAX));
            let toml = toml.transpose()?.unwrap_or_default();
            self.manifest.rows.remove(&task.name);
            self.manifest.describe(&task.name, &String::from_utf8_lossy(&toml));
            self.manifest.set_extras(&task.place, &task.folder.extras);
            self.places.insert(task.name.clone(), task.place.clone());
        }
        self.commit(changes).await
    }

    /// Commits `changes` with the manifest and the card, unless nothing would differ.
    async fn commit(&mut self, changes: Vec<Change<'_>>) -> Result<()> {
        let card = Content::of_text(card::text(self.card.as_deref(), &self.repo, &self.manifest));
        let manifest = Content::of_text(self.manifest.text(&self.repo));
        let mut files = vec![(card::FILE, &card), (manifest::FILE, &manifest)];
        let is_first = self.head == self.before.commit;
        files.retain(|(path, content)| !(is_first && self.before.holds(path, &content.digest)));
        let mut all = self.repo.stage(&files).await?;
        all.extend(changes);
        if !all.is_empty() {
            let summary = format!("Push tasks with Temper, {} in all", self.places.len());
            self.head = self.repo.commit(&self.head, &summary, &all).await?;
        }
        Ok(())
    }
}

/// Read whole before the first request, so that a mistake creates no dataset.
fn read_tasks(root: &Path) -> Result<BTreeMap<String, Folder>> {
    let mut tasks = BTreeMap::new();
    for (name, path) in tasks_under(root)? {
        paths::check(&name)?;
        let (folder, shown) = (Folder::read(&path)?, path.display());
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

//! Fetching a dataset's tasks into a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hf_hub::RepoTypeAny;
use rlcore::{bad_input, ensure_input};
use serde::Serialize;

use crate::client::Hub;
use crate::folder::Folder;
use crate::manifest::{FsMetadata, Manifest};
use crate::repo::{MAIN, RemoteFile, Repo, Snapshot};
use crate::{card, paths};

const CONCURRENT_DOWNLOADS: usize = 8;
const TASKS_PER_REPORT: usize = 50;

/// What a pull did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Pulled {
    /// The commit that every file came from.
    pub commit: String,
    /// How many tasks it has.
    pub tasks: usize,
    /// How many of them were fetched.
    pub added: usize,
    /// How many the folder held already.
    pub unchanged: usize,
}

/// A task on the Hub.
struct RemoteTask<'a> {
    name: &'a str,
    /// Its folder in the dataset.
    dir: &'a str,
    files: BTreeMap<&'a str, &'a RemoteFile>,
    metadata: FsMetadata,
}

impl Hub {
    /// Fetches each task of `source`, which is `OWNER/NAME[@REVISION]`, into its own folder in
    /// `out`. A task appears only when it is whole, and nothing in `out` is changed or removed.
    pub async fn pull_tasks(&self, source: &str, out: &Path) -> Result<Pulled> {
        let (id, revision) = source.split_once('@').unwrap_or((source, MAIN));
        let repo = Repo::new(self, RepoTypeAny::Dataset, id)?;
        ensure_input!(
            paths::check(revision).is_ok(),
            "{revision:?} is no revision. Name a branch, a tag or a commit after the `@`"
        );
        let at = repo.snapshot(revision).await?.ok_or_else(|| {
            bad_input!("cannot find {repo}. Check the name; a private one also needs HF_TOKEN")
        })?;
        let unsafe_to_pull = || format!("nothing was pulled from {repo}");
        at.files.keys().try_for_each(|path| paths::check(path)).with_context(unsafe_to_pull)?;
        let dirs = paths::tasks_in(&at)?;
        let manifest = Manifest::fetch(&repo, &at).await?;
        ensure_input!(
            !dirs.is_empty(),
            "{repo} holds no Harbor task. A dataset of rows needs no pull: use --tasks hf:{id}"
        );

        let mut missing = Vec::new();
        let mut different = Vec::new();
        for (name, dir) in &dirs {
            let task =
                RemoteTask { name, dir, files: at.under(dir), metadata: manifest.metadata(dir) };
            task.check().with_context(|| format!("in {dir}")).with_context(unsafe_to_pull)?;
            match out.join(name).symlink_metadata() {
                Err(_) => missing.push(task),
                Ok(found) if found.is_dir() && task.matches(&out.join(name)) => {}
                Ok(_) => different.push(name.clone()),
            }
        }
        ensure_input!(
            different.is_empty(),
            "{} has another version of {}, so nothing was pulled. Move yours away, or name \
             another --out",
            out.display(),
            paths::abbreviate(&different)
        );
        fetch(&repo, &at, &missing, out).await?;
        let tasks = dirs.len();
        let added = missing.len();
        Ok(Pulled { commit: at.commit.clone(), tasks, added, unchanged: tasks - added })
    }
}

impl RemoteTask<'_> {
    /// The manifest's record is untrusted input, like the listing.
    fn check(&self) -> Result<()> {
        let FsMetadata { links, empty_folders, .. } = &self.metadata;
        let recorded = || links.keys().chain(empty_folders).map(String::as_str);
        for path in recorded() {
            paths::check(path)?;
            ensure_input!(
                !self.files.contains_key(path),
                "{path:?} is a file, and recorded as none"
            );
        }
        for path in self.files.keys().copied().chain(recorded()) {
            let is_leaf =
                |above: &&str| links.contains_key(*above) || self.files.contains_key(above);
            if let Some(above) = paths::ancestors(path).find(is_leaf) {
                return Err(bad_input!("{path:?} goes through {above:?}, a link or a file"));
            }
        }
        for (path, target) in links {
            paths::check_link(path, target)?;
            ensure_input!(cfg!(unix), "{path:?} is a link. Pull under WSL, Linux or macOS");
        }
        Ok(())
    }

    fn matches(&self, folder: &Path) -> bool {
        Folder::read(folder).is_ok_and(|folder| folder.matches(&self.files, &self.metadata))
    }

    async fn write(&self, repo: &Repo<'_>, at: &Snapshot, to: &Path) -> Result<()> {
        let FsMetadata { executable, links, empty_folders } = &self.metadata;
        let leaves = self.files.keys().copied().chain(links.keys().map(String::as_str));
        let parents = leaves.map(|path| path.rsplit_once('/').unwrap_or_default().0);
        fs::create_dir(to)?;
        for folder in parents.chain(empty_folders.iter().map(String::as_str)) {
            fs::create_dir_all(to.join(folder))?;
        }
        for &path in self.files.keys() {
            // Fails where the file system takes two of the paths for one.
            let file = create(&to.join(path), executable.contains(path));
            let mut file = file.with_context(|| format!("cannot write {path}"))?;
            repo.download(at, &format!("{}/{path}", self.dir), &mut file).await?;
        }
        // Last, so that nothing is written through one, however the file system folds case.
        #[cfg(unix)]
        for (path, target) in links {
            std::os::unix::fs::symlink(target, to.join(path))?;
        }
        Ok(())
    }
}

async fn fetch(repo: &Repo<'_>, at: &Snapshot, tasks: &[RemoteTask<'_>], out: &Path) -> Result<()> {
    // Hidden, so that training never sees what a killed pull leaves.
    let scratch = fs::create_dir_all(out)
        .and_then(|()| tempfile::Builder::new().prefix(".temper-").tempdir_in(out))
        .map_err(|error| bad_input!("cannot write {}: {error}", out.display()))?;
    let fetches = tasks.iter().map(async |task| {
        let staged = scratch.path().join(task.name);
        let to = out.join(task.name);
        task.write(repo, at, &staged).await.with_context(|| {
            format!("cannot pull {}. Whole tasks are kept, and the same command resumes", task.name)
        })?;
        ensure!(to.symlink_metadata().is_err(), "{} appeared during the pull", to.display());
        fs::rename(staged, &to).with_context(|| format!("cannot write {}", to.display()))
    });
    let mut fetches = stream::iter(fetches).buffer_unordered(CONCURRENT_DOWNLOADS);
    let mut done = 0;
    while fetches.try_next().await?.is_some() {
        done += 1;
        if done % TASKS_PER_REPORT == 0 {
            tracing::info!("pulled {done} of {} tasks", tasks.len());
        }
    }
    // The card carries the credit for the tasks' sources.
    let to = out.join(card::FILE);
    if to.symlink_metadata().is_err()
        && let Some(card) = repo.text(at, card::FILE).await?
    {
        let written = create(&to, false).and_then(|mut file| file.write_all(card.as_bytes()));
        written.with_context(|| format!("cannot write {}", to.display()))?;
    }
    Ok(())
}

#[cfg(unix)]
fn create(path: &Path, executable: bool) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let mode = if executable { 0o777 } else { 0o666 };
    File::options().read(true).write(true).create_new(true).mode(mode).open(path)
}

#[cfg(not(unix))]
fn create(path: &Path, _executable: bool) -> io::Result<File> {
    File::create_new(path)
}

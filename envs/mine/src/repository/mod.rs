//! The repository that is mined. All work is on a copy in the user's cache.

mod git;
mod github;
mod history;
mod licence;
mod source;

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

pub(crate) use self::git::{File, Git};
use self::github::GitHub;
use self::history::Commit;
pub(crate) use self::licence::licence;
use self::source::Source;
use crate::Candidate;

/// A repository's history, up to the revision that is mined.
pub struct Repository {
    pub(crate) git: Git,
    /// `OWNER/NAME`. The owner is `local` if it is not known.
    pub(crate) name: String,
    /// Its page, if it is on the web.
    web: Option<String>,
    github: Option<GitHub>,
    /// Newest first, and at least one.
    log: Vec<Commit>,
    by_id: HashMap<String, usize>,
}

impl Repository {
    pub(crate) async fn open(given: &str, revision: &str) -> Result<Self> {
        let source = Source::parse(given).await?;
        let (git, head) = source.fetch(revision).await?;
        let log = history::log(&git, &head).await?;
        if git.folder.join("shallow").exists() {
            let fix = "Run `git fetch --unshallow` in it for the rest";
            tracing::warn!("{} is a shallow clone, with {} commits. {fix}", source.name, log.len());
        }
        if git.tree(&head).await?.iter().any(File::is_submodule) {
            tracing::warn!("{} has submodules, which are empty folders in its tasks", source.name);
        }
        let by_id = log.iter().enumerate().map(|(index, one)| (one.id.clone(), index)).collect();
        let github = source.is_on_github.then(|| GitHub::new(&source.name)).transpose()?;
        Ok(Self { git, name: source.name, web: source.web, github, log, by_id })
    }

    /// The newest commit.
    pub fn head(&self) -> &str {
        &self.log[0].id
    }

    /// Each commit that is no merge, newest first.
    pub fn commits(&self) -> BoxStream<'_, Result<Candidate>> {
        let commits = self.log.iter().filter(|commit| commit.parents.len() < 2);
        stream::iter(commits.map(|commit| Ok(commit.candidate()))).boxed()
    }

    /// Each merged pull request, newest first: from GitHub's API if the repository was given as
    /// `OWNER/NAME`, and otherwise from the messages of merge and squash commits.
    pub fn pull_requests(&self) -> BoxStream<'_, Result<Candidate>> {
        match &self.github {
            Some(github) => github.merged().and_then(|one| self.find_base(github, one)).boxed(),
            None => {
                let found = self.first_parents(self.head()).filter_map(Commit::pull_request);
                stream::iter(Vec::from_iter(found).into_iter().map(Ok)).boxed()
            }
        }
    }

    /// A new tree, which is `tree` with other contents in the file at `path`.
    pub async fn with_file(&self, tree: &str, path: &str, contents: &[u8]) -> Result<String> {
        let index = tempfile::tempdir()?;
        let run = async |arguments: &[&str], stdin: &[u8]| {
            let mut git = self.git.command(arguments);
            let printed = git::output(git.env("GIT_INDEX_FILE", index.path().join("index")), stdin);
            anyhow::Ok(String::from_utf8_lossy(&printed.await?).trim().to_owned())
        };
        let old = run(&["ls-tree", tree, "--", path], b"").await?;
        let mode = old.get(..6).with_context(|| format!("{tree} has no file {path}"))?;
        let blob = run(&["hash-object", "-w", "--stdin"], contents).await?;
        run(&["read-tree", tree], b"").await?;
        run(&["update-index", "--cacheinfo", mode, &blob, path], b"").await?;
        run(&["write-tree"], b"").await
    }

    /// The title and text of the first issue that `candidate` says it closes.
    pub(crate) async fn issue(&self, candidate: &Candidate) -> Result<Option<(String, String)>> {
        let Some(github) = &self.github else { return Ok(None) };
        github.closed_by(&format!("{}\n{}", candidate.title, candidate.body)).await
    }

    /// Where `candidate` came from, for people to look up.
    pub(crate) fn reference(&self, candidate: &Candidate) -> String {
        match (&self.web, candidate.number) {
            (Some(web), Some(number)) if web.contains("github") => format!("{web}/pull/{number}"),
            (Some(web), _) => format!("{web}/commit/{}", candidate.fixed),
            (None, _) => candidate.fixed.clone(),
        }
    }

    /// In seconds since 1970.
    pub(crate) async fn committed_at(&self, commit: &str) -> Result<i64> {
        let printed = self.git.run(&["log", "-1", "--format=%ct", commit, "--"]).await?;
        Ok(String::from_utf8_lossy(&printed).trim().parse()?)
    }

    pub(crate) fn is_commit(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// `id`, its first parent, and so on.
    fn first_parents(&self, id: &str) -> impl Iterator<Item = &Commit> {
        let find = |id: &str| self.by_id.get(id).map(|index| &self.log[*index]);
        std::iter::successors(find(id), move |commit| find(commit.parents.first()?))
    }

    /// A pull request that was rebased ends a run of commits that have the titles of its own.
    async fn find_base(&self, github: &GitHub, candidate: Candidate) -> Result<Candidate> {
        let Some(last) = self.first_parents(&candidate.fixed).next() else { return Ok(candidate) };
        let mut count = 1;
        if let (Some(number), 1, None) = (candidate.number, last.parents.len(), last.pull_request())
        {
            let titles = github.commit_titles(number).await?;
            // GitHub leaves out a commit that is empty.
            let mut titles = titles.iter().rev();
            let ours = self.first_parents(&candidate.fixed).map(Commit::title);
            count = ours.take_while(|ours| titles.any(|title| title == ours)).count().max(1);
        }
        let base = self.first_parents(&candidate.fixed).nth(count).map(|commit| commit.id.clone());
        Ok(Candidate { base, ..candidate })
    }
}

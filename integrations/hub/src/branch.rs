//! Writing to a repository's main branch.

use anyhow::{Context, Result};
use hf_hub::repository::CommitOperation;
use rlcore::{Json, bad_input, ensure_input};
use serde_json::json;

use crate::client::no_response;
use crate::repo::{MAIN, Repo, Snapshot};

/// `hf-hub` makes one preupload request for a commit. `huggingface_hub` limits those to this.
pub(crate) const MAX_FILES_PER_COMMIT: usize = 256;

pub(crate) struct Branch<'a> {
    pub repo: Repo<'a>,
    /// The branch as it was opened.
    pub before: Snapshot,
    pub head: String,
}

impl<'a> Branch<'a> {
    /// Creates the repository if need be. With `private`, a public one is refused.
    pub async fn open(repo: Repo<'a>, private: bool) -> Result<Self> {
        ensure_input!(
            repo.hub.token.is_some(),
            "a push needs a token with write access. Set HF_TOKEN, or run `hf auth login`"
        );
        let mut found = repo.snapshot(MAIN).await?;
        if found.is_none() {
            let id = repo.api.repo_path();
            let create = async || {
                let request = repo.hub.client.create_repository().repo_id(&id).private(private);
                // An attempt whose response was lost may have created it.
                request.repo_type(*repo.api.repo_type()).exist_ok(true).send().await
            };
            repo.call("write", create).await?;
            found = repo.snapshot(MAIN).await?;
        }
        let before = found.ok_or_else(|| {
            bad_input!("{repo} is hidden from this token. Set HF_TOKEN to one that may write to it")
        })?;
        ensure_input!(
            before.private || !private,
            "{repo} is public, so nothing was sent. Make it private in its settings, name a new \
             one, or add --public"
        );
        Ok(Self { repo, head: before.commit.clone(), before })
    }

    /// Refuses paths that the Hub would reject or drop. `hf-hub` checks neither.
    pub async fn check_accepts(&self, paths: &[&str]) -> Result<()> {
        for path in paths {
            ensure_input!(
                !path.split('/').any(|part| part == ".cache"),
                "the Hub takes nothing named .cache. Rename or remove {path}"
            );
        }
        if !self.before.files.contains_key(".gitignore") {
            return Ok(());
        }
        let repo = &self.repo;
        for paths in paths.chunks(MAX_FILES_PER_COMMIT) {
            let response = self.preupload(paths).await.map_err(|it| repo.explain("write", it))?;
            for file in response["files"].as_array().into_iter().flatten() {
                ensure_input!(
                    file["shouldIgnore"] != true,
                    "the .gitignore of {repo} would drop {}. Remove that rule, or the file",
                    file["path"].as_str().unwrap_or_default().escape_debug()
                );
            }
        }
        Ok(())
    }

    /// Applies `operations` in order, in one commit if they fit. The last commit is the fullest.
    pub async fn commit(&mut self, message: &str, operations: &[CommitOperation]) -> Result<()> {
        for operations in operations.rchunks(MAX_FILES_PER_COMMIT).rev() {
            self.commit_atomically(message, operations.to_vec()).await?;
        }
        Ok(())
    }

    /// Makes one commit, which may delete any number of files, since that needs no preupload.
    /// The Hub refuses it unless the branch is still at `head`, so nobody's push is overwritten.
    pub async fn commit_atomically(
        &mut self,
        message: &str,
        operations: Vec<CommitOperation>,
    ) -> Result<()> {
        let request = self.repo.api.create_commit().operations(operations);
        let request = request.commit_message(message).parent_commit(&self.head);
        let commit = self.repo.call("write", async || request.clone().send().await).await?;
        self.head = commit.commit_oid.context("the Hub did not name the new commit")?;
        Ok(())
    }

    async fn preupload(&self, paths: &[&str]) -> Result<Json> {
        let hub = self.repo.hub;
        let url = self.repo.api_url(&format!("preupload/{MAIN}"));
        let files = paths.iter().map(|path| json!({ "path": path, "size": 0, "sample": "" }));
        let request = hub.http.post(url).json(&json!({ "files": Json::from_iter(files) }));
        hub.send(request).await?.json().await.map_err(no_response)
    }
}

//! Sending an exported model.

use std::path::Path;

use anyhow::Result;
use hf_hub::RepoTypeAny;
use hf_hub::repository::CommitOperation;
use rlcore::ensure_input;
use serde::Serialize;

use crate::branch::Branch;
use crate::client::Hub;
use crate::folder::Folder;
use crate::paths;
use crate::push::PushOptions;
use crate::repo::Repo;

/// What a push of a model did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PushedModel {
    /// The model's page.
    pub url: String,
    /// The main branch after the push.
    pub commit: String,
    /// Whether the model is private.
    pub private: bool,
    /// The files of an earlier model that were removed.
    pub removed: Vec<String>,
}

impl Hub {
    /// Creates the model `id` if need be, and fails as [`Hub::push_model`] would for any new
    /// export. Call it before an export that takes long.
    pub async fn prepare_model(&self, id: &str, options: &PushOptions) -> Result<()> {
        let repo = Repo::new(self, RepoTypeAny::Model, id)?;
        let Branch { repo, before, .. } = Branch::open(repo, options.private).await?;
        let existing = before.files.into_keys();
        let lost = existing.filter(|path| is_model_file(path) || path == "README.md");
        check_may_replace(&repo, &Vec::from_iter(lost), options)
    }

    /// Sends the files of `root` to the model `id`, which is `OWNER/NAME`, in one commit.
    pub async fn push_model(
        &self,
        root: &Path,
        id: &str,
        options: &PushOptions,
    ) -> Result<PushedModel> {
        let repo = Repo::new(self, RepoTypeAny::Model, id)?;
        let Folder { mut files, metadata, .. } = Folder::read(root)?;
        let shown = root.display();
        ensure_input!(
            metadata.links.is_empty(),
            "the Hub keeps no links, such as {} in {shown}. Put copies there",
            paths::abbreviate(&Vec::from_iter(metadata.links.keys().cloned()))
        );
        ensure_input!(!files.is_empty(), "{shown} is empty. `temper export` writes a model");

        let mut branch = Branch::open(repo, options.private).await?;
        let remote = &branch.before.files;
        let stale = remote.keys().filter(|path| is_model_file(path) && !files.contains_key(*path));
        let removed = Vec::from_iter(stale.cloned());
        files.retain(|path, digest| !branch.before.contains(path, digest));
        let lost = files.keys().filter(|path| remote.contains_key(*path)).chain(&removed);
        check_may_replace(&branch.repo, &Vec::from_iter(lost.cloned()), options)?;
        branch.check_accepts(&Vec::from_iter(files.keys().map(String::as_str))).await?;

        let bytes: u64 = files.values().map(|digest| digest.size).sum();
        tracing::info!("uploading {} files ({} MiB)", files.len(), bytes >> 20);
        let added = files.keys().map(|path| CommitOperation::add_file(path, root.join(path)));
        let operations = Vec::from_iter(added.chain(removed.iter().map(CommitOperation::delete)));
        branch.commit("Push a model with Temper", &operations).await?;
        let Branch { repo, before, head } = branch;
        Ok(PushedModel { url: repo.url(), commit: head, private: before.private, removed })
    }
}

fn check_may_replace(repo: &Repo, lost: &[String], options: &PushOptions) -> Result<()> {
    ensure_input!(
        options.replace || lost.is_empty(),
        "{repo} already has {}, so nothing was sent. Add --replace, or name a new model",
        paths::abbreviate(lost)
    );
    Ok(())
}

/// Whether a loader could take this file of an earlier model over ours, or on top of it.
fn is_model_file(path: &str) -> bool {
    let is_weights =
        ["model", "adapter_model", "pytorch_model"].iter().any(|s| path.starts_with(s))
            && [".safetensors", ".bin", ".index.json"].iter().any(|end| path.ends_with(end));
    let settings = ["adapter_config.json", "config.json", "chat_template.jinja", "temper.json"];
    is_weights && !path.contains('/') || settings.contains(&path)
}

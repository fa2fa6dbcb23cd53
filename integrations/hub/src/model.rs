//! Sending an exported model.

use std::path::Path;

use anyhow::Result;
use rlcore::ensure_input;
use serde::Serialize;

use crate::client::Hub;
use crate::commit::Change;
use crate::folder::Folder;
use crate::paths;
use crate::push::PushOptions;
use crate::repo::{Kind, Repo, Snapshot};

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
        let repo = Repo::new(self, Kind::Model, id)?;
        let before = repo.open_to_write(options.private).await?;
        let taken = before.files.keys().filter(|path| is_loaded(path) || *path == "README.md");
        check_is_free(&repo, &Vec::from_iter(taken.cloned()), options)
    }

    /// Sends the files of `root` to the model `id`, which is `OWNER/NAME`, in one commit.
    pub async fn push_model(
        &self,
        root: &Path,
        id: &str,
        options: &PushOptions,
    ) -> Result<PushedModel> {
        let repo = Repo::new(self, Kind::Model, id)?;
        let Folder { files, extras } = Folder::read(root)?;
        let (links, root) = (Vec::from_iter(extras.links.into_keys()), root.display());
        ensure_input!(
            links.is_empty(),
            "the Hub keeps no links, such as {} in {root}. Put copies there",
            paths::some_of(&links)
        );
        ensure_input!(!files.is_empty(), "{root} is empty. `temper export` writes a model");

        let before = repo.open_to_write(options.private).await?;
        let sent = files.iter().filter(|(path, content)| !before.holds(path, &content.digest));
        let sent = Vec::from_iter(sent.map(|(path, content)| (path.as_str(), content)));
        let stale =
            before.files.keys().filter(|path| is_loaded(path) && !files.contains_key(*path));
        let removed = Vec::from_iter(stale.cloned());
        let replaced =
            sent.iter().map(|file| file.0).filter(|path| before.files.contains_key(*path));
        let lost = Vec::from_iter(replaced.map(String::from).chain(removed.iter().cloned()));
        check_is_free(&repo, &lost, options)?;

        let Snapshot { mut commit, private, .. } = before;
        let mut changes = repo.stage(&sent).await?;
        changes.extend(removed.iter().map(|path| Change::Delete(path)));
        if !changes.is_empty() {
            commit = repo.commit(&commit, "Push a model with Temper", &changes).await?;
        }
        Ok(PushedModel { url: repo.page("", &[]).into(), commit, private, removed })
    }
}

fn check_is_free(repo: &Repo, taken: &[String], options: &PushOptions) -> Result<()> {
    ensure_input!(
        options.replace || taken.is_empty(),
        "{repo} already has {}, so nothing was sent. Add --replace, or name a new model",
        paths::some_of(taken)
    );
    Ok(())
}

/// Whether a loader could take this file of an earlier model over ours, or on top of it.
fn is_loaded(path: &str) -> bool {
    let is_weights =
        ["model", "adapter_model", "pytorch_model"].iter().any(|s| path.starts_with(s))
            && [".safetensors", ".bin", ".index.json"].iter().any(|end| path.ends_with(end));
    let settings = ["adapter_config.json", "config.json", "chat_template.jinja", "temper.json"];
    is_weights && !path.contains('/') || settings.contains(&path)
}

//! `registry.json`, by which Harbor finds the tasks. It names the commit that holds them, so it
//! follows in a commit of its own.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Json, bad_input};
use serde_json::{Map, json};

use crate::repo::{Repo, Snapshot};

pub(crate) const FILE: &str = "registry.json";

/// A list of datasets, of which ours is the last with the repository's name.
pub(crate) struct Registry {
    datasets: Vec<Map<String, Json>>,
    ours: usize,
}

impl Registry {
    pub async fn fetch(repo: &Repo<'_>, at: &Snapshot) -> Result<Self> {
        let text = repo.text(at, FILE).await?;
        let mut datasets: Vec<Map<String, Json>> =
            serde_json::from_str(text.as_deref().unwrap_or("[]")).map_err(|error| {
                bad_input!("{FILE} of {repo} is no Harbor registry ({error}). Fix or delete it")
            })?;
        let name = repo.api.name();
        let is_ours = |dataset: &Map<_, _>| dataset.get("name") == Some(&json!(name));
        let ours = datasets.iter().rposition(is_ours).unwrap_or(datasets.len());
        if ours == datasets.len() {
            let fields = [("name", name), ("version", "1.0"), ("description", "Harbor tasks")];
            datasets
                .push(fields.map(|(key, value)| (key.into(), value.into())).into_iter().collect());
        }
        Ok(Self { datasets, ours })
    }

    /// Whether it leads to `tasks` as they are in `at`, which it does not after an interrupted push.
    pub async fn is_current(
        &self,
        repo: &Repo<'_>,
        at: &Snapshot,
        tasks: &BTreeMap<String, String>,
    ) -> bool {
        let Some(listed) = self.datasets[self.ours].get("tasks") else { return false };
        let Some(commit) = listed[0]["git_commit_id"].as_str() else { return false };
        if *listed != entries(repo, commit, tasks) {
            return false;
        }
        // A commit that cannot be listed, as after a squash, is of no use to Harbor either.
        let Ok(Some(pinned)) = repo.snapshot(commit).await else { return false };
        tasks.values().all(|folder| pinned.under(folder) == at.under(folder))
    }

    /// `tasks` gives the folder of each name.
    pub fn text(mut self, repo: &Repo, commit: &str, tasks: &BTreeMap<String, String>) -> String {
        self.datasets[self.ours].insert("tasks".into(), entries(repo, commit, tasks));
        format!("{:#}\n", json!(self.datasets))
    }
}

fn entries(repo: &Repo, commit: &str, tasks: &BTreeMap<String, String>) -> Json {
    let url = repo.url();
    let entry = |(name, folder)| json!({ "name": name, "git_url": url, "git_commit_id": commit, "path": folder });
    tasks.iter().map(entry).collect()
}

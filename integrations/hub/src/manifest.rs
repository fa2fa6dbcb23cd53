//! `manifest.json`: Repo2RLEnv's row for each task, and our record of what the Hub does not keep.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rlcore::{Json, bad_input, ensure_input};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use crate::repo::{Repo, Snapshot};

pub(crate) const FILE: &str = "manifest.json";

/// The key of our record, which is `{version, tasks: {FOLDER: FsMetadata}}`.
const RECORD: &str = "temper";
const VERSION: u64 = 1;

const FROM_PROVENANCE: [&str; 7] =
    ["pipeline", "repo", "ref", "reference", "license", "content_hash", "reward_kinds"];
const FROM_CALIBRATION: [&str; 4] = ["f2p_count", "p2p_count", "loc_changed", "difficulty"];

#[derive(Default)]
pub(crate) struct Manifest {
    /// By task name.
    pub rows: BTreeMap<String, Json>,
    /// By the task's folder in the dataset.
    metadata: BTreeMap<String, FsMetadata>,
    /// What other tools have put there.
    fields: Map<String, Json>,
}

/// What the Hub does not store about a task's files. Paths are from the task's folder.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FsMetadata {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub executable: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub empty_folders: BTreeSet<String>,
}

impl Manifest {
    pub async fn fetch(repo: &Repo<'_>, at: &Snapshot) -> Result<Self> {
        let Some(text) = repo.text(at, FILE).await? else { return Ok(Self::default()) };
        let damaged = |error| bad_input!("{FILE} of {repo} is damaged ({error}). Fix or delete it");
        let fields: Map<String, Json> = serde_json::from_str(&text).map_err(damaged)?;
        let mut metadata = BTreeMap::new();
        if let Some(record) = fields.get(RECORD) {
            ensure_input!(
                record["version"] == VERSION,
                "{FILE} of {repo} has a record of another version than {VERSION}. Update Temper"
            );
            metadata = Deserialize::deserialize(&record["tasks"]).map_err(damaged)?;
        }
        let rows = fields.get("tasks").and_then(Json::as_array).into_iter().flatten();
        let rows = rows.filter_map(|row| Some((row["task_id"].as_str()?.into(), row.clone())));
        Ok(Self { rows: rows.collect(), metadata, fields })
    }

    /// Refuses to write over a list of tasks that is in another tool's format.
    pub fn check_is_writable(&self, repo: &Repo) -> Result<()> {
        let count = self.fields.get("tasks").map_or(Some(0), |rows| Some(rows.as_array()?.len()));
        ensure_input!(
            count == Some(self.rows.len()),
            "{FILE} of {repo} is not in Repo2RLEnv's format. Rename it, or name another dataset"
        );
        Ok(())
    }

    pub fn metadata(&self, folder: &str) -> FsMetadata {
        self.metadata.get(folder).cloned().unwrap_or_default()
    }

    pub fn set_metadata(&mut self, folder: &str, metadata: &FsMetadata) {
        self.metadata.insert(folder.into(), metadata.clone());
        if *metadata == FsMetadata::default() {
            self.metadata.remove(folder);
        }
    }

    /// Whether the task's row has what the card needs.
    pub fn has_provenance(&self, name: &str) -> bool {
        self.rows.get(name).is_some_and(|row| row.get("license").is_some())
    }

    /// Adds to a task's row what it lacks, from the text of its `task.toml`.
    pub fn add_provenance(&mut self, name: &str, task_toml: &str) {
        let table = task_toml.parse::<toml::Table>().unwrap_or_else(|_| {
            tracing::warn!(
                "task.toml of {name:?} is not TOML, so the card cannot credit its source"
            );
            toml::Table::new()
        });
        let table = serde_json::to_value(table).unwrap_or_default();
        let provenance = &table["metadata"]["repo2env"];
        let direct = FROM_PROVENANCE.map(|key| (key, &provenance[key]));
        let calibrated = FROM_CALIBRATION.map(|key| (key, &provenance["reward_calibration"][key]));
        let row = self.rows.entry(name.into()).or_insert_with(|| json!({ "task_id": name }));
        for (key, value) in direct.into_iter().chain(calibrated) {
            if row[key].is_null() {
                row[key] = value.clone();
            }
        }
    }

    pub fn text(&self, repo: &Repo) -> String {
        let mut all = Json::Object(self.fields.clone());
        all["dataset"] = repo.api.repo_path().into();
        let pipelines = self.rows.values().filter_map(|row| row["pipeline"].as_str());
        let pipelines = Vec::from_iter(BTreeSet::from_iter(pipelines));
        if !pipelines.is_empty() {
            all["pipeline"] = pipelines.join(", ").into();
        }
        all["task_count"] = self.rows.len().into();
        all["tasks"] = self.rows.values().cloned().collect();
        all[RECORD] = json!({ "version": VERSION, "tasks": self.metadata });
        format!("{all:#}\n")
    }
}

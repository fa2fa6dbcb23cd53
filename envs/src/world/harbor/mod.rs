//! Harbor tasks: folders with a `task.toml`, an instruction, an environment and tests.

mod artifacts;
mod compose;
mod environment;
mod folder;
mod handover;
mod healthcheck;
mod host;
mod plan;
mod rewards;
mod steps;
mod verifier;
mod workbench;

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use rlcore::{Json, Task, Toolchains, bad_input};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

pub(crate) use self::folder::tasks_under;
pub(super) use self::plan::Plan;
pub use self::workbench::Workbench;
use super::tree::Tree;
use super::{Prompts, shelf};
use crate::dataset::{Fields, row};

pub(super) const KIND: &str = "harbor";

/// The column in which OpenThoughts-Agent keeps each task's archive.
pub(crate) const ARCHIVE: &str = "task_binary";

const MAX_UNPACKED_MIB: u64 = 512;

/// The error of a sound task that asks for something which we cannot give.
#[derive(Debug)]
pub(crate) struct Unsupported {
    /// Words that follow a count, as in "3 with GPUs".
    pub feature: &'static str,
    /// The key or file that asks for it.
    place: String,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    /// Of the folder's content.
    hash: String,
    /// Whether it says how to run without its image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    host: bool,
    #[serde(flatten)]
    prompts: Prompts,
    /// What the curriculum reads.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    extra: Map<String, Json>,
}

/// The task in `folder`.
pub(crate) fn read(id: String, folder: &Path) -> Result<Task> {
    let folder = folder.canonicalize().context("cannot read the folder")?;
    // The hash comes first, since it refuses links that lead out of the folder.
    let hash = folder::hash(&folder)?;
    let Plan { mut steps, prompts, labels, host, .. } = Plan::read(&folder)?;
    shelf::put(&hash, &folder);
    let spec = serde_json::to_value(Spec { hash, host: host.is_some(), prompts, extra: labels })?;
    Ok(Task::new(id, KIND, steps.swap_remove(0).instruction, spec))
}

/// A row that names a folder, from `base`, and may pin its content.
pub(crate) fn read_pin(row: Fields, base: &Path) -> Result<Task> {
    let mut row = row.with_keys(&["id", "harbor", "hash", "version"])?;
    row.refuse_slips(&["hash", "version"])?;
    row::check_version(&mut row)?;
    let id = row::id(&mut row, "id")?;
    let folder = base.join(row.text("harbor", "Name the task's folder")?);
    let task = read(id, &folder).with_context(|| folder.display().to_string())?;
    ensure!(
        row.filled("hash")?.is_none_or(|hash| task.spec["hash"] == hash),
        "{} has changed since its `hash` was written. Put the old task back, or split again",
        folder.display()
    );
    Ok(task)
}

/// A row with a tar archive of the task, gzipped or not. An image is built from a folder, so the
/// archive is unpacked into the user's cache.
pub(crate) fn read_archive(row: Fields) -> Result<Task> {
    let mut row = row.with_keys(&["path", ARCHIVE])?;
    let id = row::id(&mut row, "path")?;
    let bytes = STANDARD.decode(row.text(ARCHIVE, "Keep the dataset's own columns")?);
    let bytes =
        bytes.map_err(|_| anyhow!("`{ARCHIVE}` must be a tar archive, in JSON as Base64"))?;
    let folder = cache().join(&blake3::hash(&bytes).to_hex()[..32]);
    if !folder.is_dir() {
        let part = std::fs::create_dir_all(cache()).and_then(|()| tempfile::tempdir_in(cache()));
        let part = part
            .with_context(|| format!("cannot write {}. Set XDG_CACHE_HOME", cache().display()))?;
        let tree = match bytes.starts_with(b"\x1f\x8b") {
            true => Tree::unpack(MultiGzDecoder::new(&bytes[..]), MAX_UNPACKED_MIB),
            false => Tree::unpack(&bytes[..], MAX_UNPACKED_MIB),
        };
        let written = tree.and_then(|tree| tree.write(part.path()));
        written.with_context(|| format!("cannot unpack `{ARCHIVE}` of `{id}`"))?;
        // Another process may have been first.
        let renamed = std::fs::rename(part.path(), &folder);
        renamed.or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
    }
    read(id.clone(), &folder).with_context(|| format!("task `{id}`"))
}

/// A folder of the user's is named and pinned. One in the cache may be cleared, so it is packed.
pub(super) fn to_row(task: &Task) -> Result<Json> {
    let Spec { hash, .. } = super::spec(task)?;
    let folder = shelf::find(&hash)?;
    if cache().canonicalize().is_ok_and(|cache| folder.starts_with(cache)) {
        let mut archive = GzEncoder::new(Vec::new(), flate2::Compression::default());
        archive.write_all(&folder::load(&folder, "")?.pack()?)?;
        return Ok(json!({ "path": task.id, ARCHIVE: STANDARD.encode(archive.finish()?) }));
    }
    let name = folder.to_str();
    let name = name.ok_or_else(|| bad_input!("{} is not UTF-8. Move it", folder.display()))?;
    Ok(json!({ "version": row::VERSION, "id": task.id, "harbor": name, "hash": hash }))
}

/// The repository of a mined task, and the time of its fix.
pub(crate) fn origin(task: &Task) -> Result<Option<(String, i64)>> {
    if task.kind != KIND {
        return Ok(None);
    }
    let Plan { labels, committed_at, .. } = Plan::of(task)?;
    let repository = labels.get("topic").and_then(Json::as_str).unwrap_or_default();
    Ok(committed_at.map(|time| (repository.into(), time)))
}

impl Plan {
    pub(super) fn of(task: &Task) -> Result<Self> {
        let folder = shelf::find(&super::spec::<Spec>(task)?.hash)?;
        Self::read(&folder).map_err(|error| bad_input!("{}: {error:#}", folder.display()))
    }

    /// Puts the host in place of the image, if the task allows that and the sandbox needs it.
    pub(super) async fn settle(&mut self, toolchains: &Toolchains) -> Result<()> {
        let table = self.host.as_ref().filter(|_| !toolchains.sandbox().runs_images());
        let Some(table) = table else { return Ok(()) };
        let host = Arc::new(table.locate(toolchains, &self.folder).await?);
        self.environment.move_to(&host, false);
        for verifier in self.steps.iter_mut().map(|step| &mut step.verifier) {
            let is_inert = verifier.is_inert;
            verifier.separate.iter_mut().for_each(|place| place.move_to(&host, is_inert));
        }
        Ok(())
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Temper cannot run tasks {} (`{}`)", self.feature, self.place)
    }
}

impl std::error::Error for Unsupported {}

fn refuse_if(is_asked: bool, feature: &'static str, place: impl Into<String>) -> Result<()> {
    if is_asked { Err(Unsupported { feature, place: place.into() }.into()) } else { Ok(()) }
}

fn cache() -> PathBuf {
    rlcore::cache::home().join("tasks")
}

//! Harbor tasks: folders with a `task.toml`, an instruction, an environment and tests.

mod artifacts;
mod compose;
mod config;
mod environment;
pub(crate) mod folder;
pub(crate) mod host;
mod rewards;
mod unsupported;
mod verifier;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use rlcore::{Json, Task, bad_input};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

pub(crate) use self::artifacts::Artifact;
pub(crate) use self::config::{Step, TaskConfig};
pub(crate) use self::environment::{Environment, Healthcheck, Variables};
pub(crate) use self::host::{INSTALL, PREPARE, WORKSPACE_ARCHIVE};
pub(crate) use self::rewards::{MinReward, RewardScale, Strategy};
pub(crate) use self::unsupported::Unsupported;
pub(crate) use self::verifier::Verifier;
use crate::data::fields::{Fields, row};
use crate::data::files::ARCHIVE;
use crate::data::shell::task_store;
use crate::data::shell::tree::Tree;
use crate::data::spec::{HARBOR, Prompts, spec};

const MAX_UNPACKED_MIB: u64 = 512;

#[derive(Serialize, Deserialize)]
struct HarborSpec {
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
    let TaskConfig { mut steps, prompts, labels, host, .. } = TaskConfig::read(&folder)?;
    task_store::put(&hash, &folder);
    let spec =
        serde_json::to_value(HarborSpec { hash, host: host.is_some(), prompts, extra: labels })?;
    Ok(Task::new(id, HARBOR, steps.swap_remove(0).instruction, spec))
}

/// A row that names a folder, from `base`, and may pin its content.
pub(crate) fn read_pin(row: Fields, base: &Path) -> Result<Task> {
    let mut row = row.with_keys(&["id", "harbor", "hash", "version"])?;
    row.refuse_typos(&["hash", "version"])?;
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
        let tree = if bytes.starts_with(b"\x1f\x8b") {
            Tree::unpack(MultiGzDecoder::new(&bytes[..]), MAX_UNPACKED_MIB)
        } else {
            Tree::unpack(&bytes[..], MAX_UNPACKED_MIB)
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
pub(crate) fn to_row(task: &Task) -> Result<Json> {
    let HarborSpec { hash, .. } = spec(task)?;
    let folder = task_store::find(&hash)?;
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
    if task.kind != HARBOR {
        return Ok(None);
    }
    let TaskConfig { labels, committed_at, .. } = TaskConfig::of(task)?;
    let repository = labels.get("topic").and_then(Json::as_str).unwrap_or_default();
    Ok(committed_at.map(|time| (repository.into(), time)))
}

impl TaskConfig {
    pub(crate) fn of(task: &Task) -> Result<Self> {
        let folder = task_store::find(&spec::<HarborSpec>(task)?.hash)?;
        Self::read(&folder).map_err(|error| bad_input!("{}: {error:#}", folder.display()))
    }
}

fn cache() -> PathBuf {
    rlcore::cache::home().join("tasks")
}

//! A hash of each file in a checkpoint, so that damage is found even where the file still parses.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlcore::{Json, ensure_input, text};
use serde::{Deserialize, Serialize};

use crate::folder::FORMAT_VERSION;

pub(crate) const FILE: &str = "checksums.json";

#[derive(Serialize, Deserialize)]
struct Checksums {
    version: u32,
    /// By path within the folder.
    #[serde(default)]
    blake3: BTreeMap<String, String>,
}

/// Lists every file in `folder`.
pub(crate) fn write(folder: &Path) -> Result<()> {
    let (mut blake3, mut open) = (BTreeMap::new(), vec![String::new()]);
    while let Some(prefix) = open.pop() {
        for entry in fs::read_dir(folder.join(&prefix))? {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().display());
            match entry.file_type()?.is_dir() {
                true => open.push(name + "/"),
                false => drop(blake3.insert(name, hash(&entry.path())?)),
            }
        }
    }
    let listed = serde_json::to_string_pretty(&Checksums { version: FORMAT_VERSION, blake3 })?;
    Ok(fs::write(folder.join(FILE), listed)?)
}

/// Refuses a list from a newer release. Call it before [`verify`], whose failures count as damage
/// and have the folder set aside or replaced.
pub(crate) fn check_version(folder: &Path) -> Result<()> {
    let path = folder.join(FILE);
    let stored = text::read_json::<Json>(&path).unwrap_or_default();
    let version = stored["version"].as_u64().unwrap_or_default();
    ensure_input!(
        version <= u64::from(FORMAT_VERSION),
        "{} has format version {version}, and this release reads version {FORMAT_VERSION}. Upgrade Temper",
        path.display()
    );
    Ok(())
}

/// Fails unless each listed file is unchanged. A folder need not have a list.
pub(crate) fn verify(folder: &Path) -> Result<()> {
    if !folder.join(FILE).exists() {
        return Ok(());
    }
    let listed: Checksums = text::read_json(&folder.join(FILE))?;
    for (name, expected) in listed.blake3 {
        let (path, name) = (folder.join(&name), text::excerpt(&name));
        ensure!(path.is_file(), "{name} is missing");
        let found = hash(&path).with_context(|| format!("cannot read {name}"))?;
        ensure!(found == expected, "{name} has changed since it was written");
    }
    Ok(())
}

pub(crate) fn hash(path: &Path) -> Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string())
}

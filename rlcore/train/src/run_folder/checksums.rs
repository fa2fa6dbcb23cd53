//! A hash of each file in a checkpoint, so that damage is found even where the file still parses.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{MAIN_SEPARATOR, Path};

use anyhow::{Context, Result, ensure};
use rlcore::{run, text};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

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
    let mut blake3 = BTreeMap::new();
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            let name = entry.path().strip_prefix(folder)?.to_string_lossy();
            blake3.insert(name.replace(MAIN_SEPARATOR, "/"), hash(entry.path())?);
        }
    }
    let listed = serde_json::to_string_pretty(&Checksums { version: run::VERSION, blake3 })?;
    Ok(fs::write(folder.join(FILE), listed)?)
}

/// Refuses a list from a newer release. Call it before [`verify`], whose failures count as damage
/// and have the folder set aside or replaced.
pub(crate) fn check_version(folder: &Path) -> Result<()> {
    let path = folder.join(FILE);
    run::check_version(&path, &text::read_json(&path).unwrap_or_default())
}

/// Fails unless each listed file is unchanged. A folder need not have a list.
pub(crate) fn verify(folder: &Path) -> Result<()> {
    if !folder.join(FILE).exists() {
        return Ok(());
    }
    let listed: Checksums = text::read_json(&folder.join(FILE))?;
    for (name, expected) in listed.blake3 {
        let path = folder.join(&name);
        let name = text::excerpt(&name);
        ensure!(path.is_file(), "{name} is missing");
        let found = hash(&path).with_context(|| format!("cannot read {name}"))?;
        ensure!(found == expected, "{name} has changed since it was written");
    }
    Ok(())
}

pub(crate) fn hash(path: &Path) -> Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string())
}

//! Folders that are filled once, by us, and that completions may only read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use rlcore::cache::{fill, home};
use tempfile::TempDir;

/// Part of every folder's name, so that a new layout never meets an old one.
const VERSION: &str = "1";

/// The cache of one toolchain.
pub(crate) struct Cache {
    root: PathBuf,
    _temporary: Option<TempDir>,
}

impl Cache {
    /// Under `chosen`, or else in the user's cache. A user who has none gets a temporary one.
    pub(crate) fn new(chosen: Option<&Path>, language: &str, toolchain: &str) -> Result<Self> {
        let mut base = chosen.map_or_else(|| Ok(home().join("executors")), std::path::absolute)?;
        let mut temporary = None;
        let writable = fs::create_dir_all(&base).and_then(|()| tempfile::tempfile_in(&base));
        if let (Err(error), None) = (writable, chosen) {
            tracing::warn!("cannot write {} ({error}), so {language} starts cold", base.display());
            base = temporary.insert(TempDir::with_prefix("temper-cache-")?).path().into();
        }
        Ok(Self { root: base.join(named(language, &[VERSION, toolchain])), _temporary: temporary })
    }

    /// Where the `kind` of thing that `key` describes belongs.
    pub(crate) fn folder(&self, kind: &str, key: &[&str]) -> PathBuf {
        self.root.join(named(kind, key))
    }
}

fn named(kind: &str, key: &[&str]) -> String {
    format!("{kind}-{}", &blake3::hash(key.join("\0").as_bytes()).to_hex()[..20])
}

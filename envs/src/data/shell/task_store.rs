//! A content-addressed store: the folders on this machine that tasks name by a hash.
//!
//! A spec holds a hash and no path, so a run's hash of its tasks survives a move. Reading a task
//! notes where its folder is, and any folder with that content serves.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rlcore::bad_input;

static FOLDERS: Mutex<BTreeMap<String, Vec<PathBuf>>> = Mutex::new(BTreeMap::new());

pub(crate) fn put(hash: &str, folder: &Path) {
    let mut store = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    let folders = store.entry(hash.into()).or_default();
    folders.retain(|other| other != folder);
    folders.push(folder.into());
}

/// The newest folder of that content which is still there.
pub(crate) fn find(hash: &str) -> Result<PathBuf> {
    let store = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    let folders = store.get(hash).map_or(&[][..], Vec::as_slice);
    folders.iter().rfind(|folder| folder.is_dir()).cloned().ok_or_else(|| match folders.last() {
        Some(folder) => bad_input!("{} has gone since it was read. Put it back", folder.display()),
        None => bad_input!("no folder with the content {hash} has been read. Use `dataset`"),
    })
}

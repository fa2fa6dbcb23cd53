//! Folders that are filled once, and that several processes may share.

mod trim;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result};

pub use self::trim::{Trimmed, limit_bytes, trim};

/// The marker file, which is written last, and touched at each use.
const COMPLETE: &str = ".whole";

/// Temper's folder in the user's cache. From the first call on, no process trims it until this one
/// has ended.
pub fn home() -> PathBuf {
    static LEASE: LazyLock<Option<File>> = LazyLock::new(|| trim::lease().ok());
    LazyLock::force(&LEASE);
    location()
}

fn location() -> PathBuf {
    dirs::cache_dir().unwrap_or_else(|| "/nonexistent".into()).join("temper")
}

/// Awaits `work` to fill an empty `folder`, unless it is complete. Other tasks and processes wait.
pub async fn fill(folder: &Path, work: impl Future<Output = Result<()>>) -> Result<()> {
    if is_complete(folder) {
        let marker = File::options().append(true).open(folder.join(COMPLETE));
        let _ = marker.and_then(|marker| marker.set_modified(SystemTime::now()));
        return Ok(());
    }
    let advice = || {
        let fix = "Set XDG_CACHE_HOME, or a language's `cache` under `executors`";
        format!("cannot write {}. {fix}", folder.display())
    };
    folder.parent().map_or(Ok(()), fs::create_dir_all).with_context(advice)?;
    let lock = File::create(folder.with_added_extension("lock")).with_context(advice)?;
    // Unlike a blocking wait, this one can be cancelled.
    while let Err(error) = lock.try_lock() {
        match error {
            TryLockError::WouldBlock => tokio::time::sleep(Duration::from_millis(20)).await,
            TryLockError::Error(error) => return Err(error).with_context(advice),
        }
    }
    if !is_complete(folder) {
        if folder.exists() {
            fs::remove_dir_all(folder).with_context(advice)?;
        }
        fs::create_dir(folder).with_context(advice)?;
        work.await?;
        fs::write(folder.join(COMPLETE), "").with_context(advice)?;
    }
    Ok(())
}

fn is_complete(folder: &Path) -> bool {
    folder.join(COMPLETE).exists()
}

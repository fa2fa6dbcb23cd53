//! The results of proofs, by the hash of all that they depend on.
//!
//! Only a sound result goes to disk. A flaw may be the machine's, such as a missing package, and
//! must not outlive its repair.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use blake3::Hash;
use rlcore::Flaw;
use tokio::sync::OnceCell;

/// The seconds that a run needed, or what it showed to be wrong with the task.
pub(crate) type Finding = Result<f64, Flaw>;

type Findings = HashMap<Hash, Arc<OnceCell<Finding>>>;

#[derive(Default)]
pub(crate) struct Cache {
    /// A line for each sound result. Several processes may append to it.
    file: Option<PathBuf>,
    findings: OnceLock<Mutex<Findings>>,
}

impl Cache {
    /// One in the user's cache folder, for this build of Temper with these settings.
    pub(crate) fn on_disk(settings: &str) -> Self {
        let program = std::env::current_exe().and_then(fs::metadata);
        let build = program.and_then(|program| Ok((program.len(), program.modified()?)));
        let file = build.ok().map(|build| {
            let hash = blake3::hash(format!("{build:?} {settings}").as_bytes());
            rlcore::cache::home().join("proofs").join(&hash.to_hex()[..32])
        });
        Self { file, ..Self::default() }
    }

    pub(crate) fn get(&self, key: Hash) -> Option<Finding> {
        self.findings().get(&key)?.get().cloned()
    }

    /// Awaits `find` unless the finding is known, or another caller is finding it. An error is not
    /// kept.
    pub(crate) async fn get_or_find(
        &self,
        key: Hash,
        find: impl Future<Output = Result<Finding>>,
    ) -> Result<Finding> {
        let cell = self.findings().entry(key).or_default().clone();
        let find_and_store = || async {
            let finding = find.await?;
            if let (Some(file), Ok(seconds)) = (&self.file, &finding)
                && let Err(error) = append(file, &format!("{key} {seconds} ;\n"))
            {
                tracing::debug!("cannot write {}: {error}", file.display());
            }
            Ok(finding)
        };
        cell.get_or_try_init(find_and_store).await.cloned()
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        let load = || {
            let text = self.file.as_ref().and_then(|file| fs::read_to_string(file).ok());
            Mutex::new(text.unwrap_or_default().lines().filter_map(parse).collect())
        };
        self.findings.get_or_init(load).lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A line that a full disk cut short lacks its mark.
fn parse(line: &str) -> Option<(Hash, Arc<OnceCell<Finding>>)> {
    let (key, seconds) = line.strip_suffix(" ;")?.split_once(' ')?;
    Some((key.parse().ok()?, Arc::new(OnceCell::from(Ok(seconds.parse().ok()?)))))
}

fn append(file: &Path, line: &str) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_sound_finding_outlives_its_process() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Cache { file: Some(folder.path().join("a/b")), ..Cache::default() };
        let [sound, flawed, faulted] = [b"a", b"b", b"c"].map(|name| blake3::hash(name));
        let flaw = Flaw::new("reason", "detail");
        let first = open();
        first.get_or_find(sound, async { Ok(Ok(0.25)) }).await.unwrap().unwrap();
        first.get_or_find(flawed, async { Ok(Err(flaw.clone())) }).await.unwrap().unwrap_err();
        first.get_or_find(faulted, async { anyhow::bail!("outage") }).await.unwrap_err();
        let keys = [sound, flawed, faulted];
        assert_eq!(keys.map(|key| first.get(key)), [Some(Ok(0.25)), Some(Err(flaw)), None]);
        assert_eq!(keys.map(|key| open().get(key)), [Some(Ok(0.25)), None, None]);
    }
}

//! The adapters that clients have had the server load, by name.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rlcore::text::excerpt;
use rlcore::{Adapter, Sampler, bad_input, ensure_input};

/// Past this many, the one that was used longest ago goes: a client that was killed unloads none.
const MAX_LOADED: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// Lets the clients of a [`Server`](crate::Server) load adapters from one folder.
pub struct Adapters {
    folder: PathBuf,
    /// Locked from a load until its weights are pinned.
    sampler: tokio::sync::Mutex<Arc<dyn Sampler>>,
    /// The one used last is last.
    loaded: Mutex<Vec<(String, Arc<dyn Sampler>)>>,
}

impl Adapters {
    /// Adapters anywhere inside `folder`, which is made if need be. Each is loaded into `sampler`
    /// and pinned, so nothing else should use that sampler's current weights.
    pub fn new(folder: &Path, sampler: Arc<dyn Sampler>) -> Result<Self> {
        let made = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let folder =
            made.map_err(|error| bad_input!("cannot make {}: {error}", folder.display()))?;
        Ok(Self { folder, sampler: sampler.into(), loaded: Mutex::default() })
    }

    pub(crate) async fn load(&self, name: String, path: PathBuf, replaces: bool) -> Result<()> {
        ensure_input!(
            (1..=MAX_NAME_BYTES).contains(&name.len()),
            "`lora_name` must have 1 to {MAX_NAME_BYTES} bytes"
        );
        let sampler = self.sampler.lock().await;
        ensure_input!(
            replaces || !self.names().contains(&name),
            "an adapter `{}` is already loaded. Take another name, or set `load_inplace`",
            excerpt(&name)
        );
        let folder = self.folder.clone();
        let adapter = tokio::task::spawn_blocking(move || read(&folder, &path)).await??;
        sampler.load(&adapter, 0).await?;
        let pinned = sampler.pinned().context("this sampler holds only one adapter at a time")?;
        self.unload(&name);
        let mut loaded = self.loaded();
        if loaded.len() == MAX_LOADED {
            loaded.remove(0);
        }
        loaded.push((name, pinned));
        Ok(())
    }

    /// Says whether it was loaded. Requests that have begun keep it.
    pub(crate) fn unload(&self, name: &str) -> bool {
        let mut loaded = self.loaded();
        loaded.iter().position(|(other, _)| other == name).map(|at| loaded.remove(at)).is_some()
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<dyn Sampler>> {
        let mut loaded = self.loaded();
        let at = loaded.iter().position(|(other, _)| other == name)?;
        loaded[at..].rotate_left(1);
        loaded.last().map(|(_, sampler)| sampler.clone())
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.loaded().iter().map(|(name, _)| name.clone()).collect()
    }

    fn loaded(&self) -> MutexGuard<'_, Vec<(String, Arc<dyn Sampler>)>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Links are followed first. One message serves for all, so that it tells nothing of other files.
fn read(folder: &Path, path: &Path) -> Result<Adapter> {
    let is_inside = |file: &&str| {
        let real = path.join(file).canonicalize();
        real.is_ok_and(|real| real.starts_with(folder) && real.is_file())
    };
    ensure_input!(
        ["adapter_config.json", "adapter_model.safetensors"].iter().all(is_inside),
        "`lora_path` is no PEFT adapter inside {}",
        folder.display()
    );
    Adapter::read(path)
}

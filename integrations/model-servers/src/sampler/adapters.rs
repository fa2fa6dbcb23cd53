//! Adapters in the shared folder. Each is unloaded and removed when its last user has gone.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use rlcore::{Adapter, bad_input, ensure_input, token};
use serde_json::json;

use super::dialect::Dialect;
use super::lock;
use crate::http::Http;

const UNLOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The folder, and a thread that clears it. Dropping this waits for the thread.
pub(super) struct AdapterStore {
    folder: PathBuf,
    cleaner: Option<(mpsc::Sender<Unused>, JoinHandle<()>)>,
}

pub(super) struct AdapterVersion {
    /// Never used twice, also by another run or after a resume, since a server may have cached what
    /// the last adapter of that name computed.
    pub name: String,
    pub number: u64,
    pub path: PathBuf,
    /// The servers that may hold it.
    holders: Mutex<BTreeSet<String>>,
    store: Arc<AdapterStore>,
}

struct Unused {
    name: String,
    path: PathBuf,
    holders: BTreeSet<String>,
}

impl AdapterStore {
    /// The thread has a runtime and an `http` of its own, since it outlives the caller's.
    pub fn open(folder: PathBuf, dialect: Dialect, http: Http) -> Result<Arc<Self>> {
        std::fs::create_dir_all(&folder).map_err(|error| {
            bad_input!("`{}.folder`: cannot make {}: {error}", dialect.table(), folder.display())
        })?;
        let (sender, unused) = mpsc::channel::<Unused>();
        let thread = std::thread::Builder::new().name("adapters".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            for Unused { name, path, holders } in unused {
                let body = json!({ "lora_name": name });
                // A server that does not respond has lost its adapters, or soon will.
                let unload = async |url: &String| {
                    let post = http.post(url, dialect.unload_route(), &body);
                    let _ = http.send(post.timeout(UNLOAD_TIMEOUT)).await;
                };
                if let Ok(runtime) = &runtime {
                    runtime.block_on(join_all(holders.iter().map(unload)));
                }
                if let Some(error) = std::fs::remove_dir_all(&path).err().filter(|_| path.exists())
                {
                    tracing::warn!("cannot remove {}: {error}", path.display());
                }
            }
        })?;
        Ok(Arc::new(Self { folder, cleaner: Some((sender, thread)) }))
    }

    pub fn write(self: &Arc<Self>, adapter: &Adapter, number: u64) -> Result<Arc<AdapterVersion>> {
        ensure_input!(
            adapter.embeddings.is_none(),
            "the adapter has a saved embedding or head, which a server would not load. Merge it with \
             `temper export --merge`, and use that model"
        );
        let name = format!("temper-v{number}-{}", &token::fresh()?[..16]);
        let path = self.folder.join(&name);
        let version =
            AdapterVersion { name, number, path, holders: Mutex::default(), store: self.clone() };
        adapter.write(&version.path)?;
        Ok(Arc::new(version))
    }
}

impl AdapterVersion {
    pub fn add_holder(&self, url: &str) {
        lock(&self.holders).insert(url.into());
    }
}

impl Drop for AdapterVersion {
    fn drop(&mut self) {
        let holders = std::mem::take(&mut *lock(&self.holders));
        if let Some((sender, _)) = &self.store.cleaner {
            let _ =
                sender.send(Unused { name: self.name.clone(), path: self.path.clone(), holders });
        }
    }
}

impl Drop for AdapterStore {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.cleaner.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

//! A checkpoint's `ahead` folder: the steps that were drawn, and the older adapters that sample them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rlcore::{Adapter, Task, text};
use serde::{Deserialize, Serialize};

const STEPS: &str = "ahead/steps.json";

/// The tasks of a step that is yet to learn, and the weights that sample its rollouts.
#[derive(Clone, Debug)]
pub(crate) struct DrawnStep {
    pub tasks: Arc<[Task]>,
    pub version: u64,
    /// `None` at staleness 0, where no checkpoint comes between drawing and learning.
    pub adapter: Option<Arc<Adapter>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    policy_version: u64,
    tasks: Arc<[Task]>,
}

/// Writes nothing if there are no steps.
pub(crate) fn write(checkpoint: &Path, steps: &[DrawnStep]) -> Result<()> {
    let mut stored = Vec::new();
    for DrawnStep { tasks, version, adapter } in steps {
        let folder = adapter_folder(checkpoint, *version);
        adapter.iter().filter(|_| !folder.exists()).try_for_each(|one| one.write(&folder))?;
        stored.push(Stored { policy_version: *version, tasks: tasks.clone() });
    }
    if !stored.is_empty() {
        fs::write(checkpoint.join(STEPS), serde_json::to_string(&stored)?)?;
    }
    Ok(())
}

pub(crate) fn read(checkpoint: &Path) -> Result<Vec<DrawnStep>> {
    let path = checkpoint.join(STEPS);
    let mut adapters = BTreeMap::new();
    let stored: Vec<Stored> = if path.exists() { text::read_json(&path)? } else { Vec::new() };
    let drawn = |Stored { policy_version: version, tasks }| {
        if let Entry::Vacant(entry) = adapters.entry(version) {
            entry.insert(Arc::new(Adapter::read(&adapter_folder(checkpoint, version))?));
        }
        Ok(DrawnStep { tasks, version, adapter: adapters.get(&version).cloned() })
    };
    stored.into_iter().map(drawn).collect()
}

fn adapter_folder(checkpoint: &Path, version: u64) -> PathBuf {
    checkpoint.join(format!("ahead/adapter-{version:06}"))
}

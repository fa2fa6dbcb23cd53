//! `temper export --push`.

use std::path::Path;

use anyhow::{Context, Result};
use temper_hub::{Hub, PushOptions, PushedModel};
use tokio::runtime::Runtime;

use super::Args;

/// A model on the Hub that will take the export.
pub(super) struct Destination {
    hub: Hub,
    id: String,
    options: PushOptions,
    runtime: Runtime,
}

impl Destination {
    /// `None` without `--push`.
    pub fn prepare(args: &Args) -> Result<Option<Self>> {
        let Some(id) = args.push.clone() else { return Ok(None) };
        let hub = Hub::from_env()?;
        let runtime = Runtime::new()?;
        let mut options = PushOptions::default();
        (options.private, options.replace) = (args.private || !args.public, args.replace);
        runtime.block_on(hub.prepare_model(&id, &options))?;
        Ok(Some(Self { hub, id, options, runtime }))
    }

    pub fn push(self, folder: &Path) -> Result<PushedModel> {
        let pushing = self.hub.push_model(folder, &self.id, &self.options);
        let pushed = self.runtime.block_on(pushing).with_context(|| {
            format!(
                "the export is complete in {}, but the push failed. Repeat it with a new --to",
                folder.display()
            )
        })?;
        if !pushed.removed.is_empty() {
            tracing::info!("removed the earlier model's {:?}", pushed.removed);
        }
        Ok(pushed)
    }
}

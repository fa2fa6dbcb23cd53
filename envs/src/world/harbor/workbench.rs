//! A task's workspace, open to the commands of whoever is making that task.

use std::path::Path;

use anyhow::Result;
use rlcore::{Config, Task, Toolchains};
use tempfile::TempDir;

use super::{Plan, folder};
use crate::world::site::{self, Site};
use crate::world::{Play, World};

/// For `temper mine`, and no part of the API.
#[doc(hidden)]
pub struct Workbench {
    site: Site,
    plan: Plan,
    /// A `$DEPS` of its own.
    _deps: Option<TempDir>,
}

impl Workbench {
    /// The task in `folder`.
    pub fn task(folder: &Path) -> Result<Task> {
        super::read(folder.file_name().unwrap_or_default().to_string_lossy().into(), folder)
    }

    /// The workspace as an agent finds it. One for `installing` has the network, and on the host an
    /// empty `$DEPS` that it may write.
    pub async fn open(
        config: &Config,
        toolchains: &Toolchains,
        folder: &Path,
        installing: bool,
    ) -> Result<Self> {
        let mut plan = Plan::read(&folder.canonicalize()?)?;
        plan.settle(toolchains).await?;
        let world = World::new(config);
        let mut play = Play::new(toolchains.sandbox(), &world, false);
        let place = &mut plan.environment;
        if let Some(host) = place.host.as_ref().filter(|_| installing) {
            // Not in /tmp, since the workspace has its own.
            let deps = TempDir::with_prefix_in("deps-", rlcore::cache::home())?;
            let site = place.open_to_install(&mut play, &plan.folder, host, deps.path()).await?;
            return Ok(Self { site, plan, _deps: Some(deps) });
        }
        place.network = installing.then_some(true).or(place.network);
        Ok(Self { site: place.open(&mut play, &plan.folder, None).await?, plan, _deps: None })
    }

    /// Copies the task's `tests` or `solution` to the top of the workspace.
    pub async fn upload(&self, part: &str) -> Result<()> {
        self.site.upload(&folder::fetch(&self.plan.folder, part).await?, &format!("/{part}")).await
    }

    /// Gives what `script` printed, and how it ended unless that was well.
    pub async fn run(&self, script: &str, seconds: f64) -> Result<(Vec<u8>, Option<String>)> {
        let mut command = self.site.command(script, None, seconds);
        command.limits.output_kib = site::MAX_EXPORT_MIB << 10;
        let outcome = self.site.workspace.exec(&command).await?;
        let failure =
            (outcome.status != rlcore::Status::Ok).then(|| site::ending(&command, &outcome));
        Ok((outcome.stdout, failure))
    }

    /// Removes the workspace.
    pub async fn close(self) -> Result<()> {
        self.site.workspace.close().await
    }
}

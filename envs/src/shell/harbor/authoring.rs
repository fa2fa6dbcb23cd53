//! A task's workspace, open to the commands of whoever is making that task.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::{Config, Task, Toolchains};
use tempfile::TempDir;

use super::HarborTask;
use crate::data::shell::harbor::{TaskConfig, folder, read};
use crate::shell::workspace::{Attempt, MAX_EXPORT_MIB, Settings, TaskWorkspace, how_it_ended};

/// For `temper mine`, and no part of the API.
#[doc(hidden)]
pub struct AuthoringWorkspace {
    workspace: TaskWorkspace,
    folder: PathBuf,
    /// A `$DEPS` of its own.
    _deps: Option<TempDir>,
}

impl AuthoringWorkspace {
    /// The task in `folder`.
    pub fn task(folder: &Path) -> Result<Task> {
        read(folder.file_name().unwrap_or_default().to_string_lossy().into(), folder)
    }

    /// The workspace as an agent finds it. One for `installing` has the network, and on the host an
    /// empty `$DEPS` that it may write.
    pub async fn open(
        config: &Config,
        toolchains: &Toolchains,
        folder: &Path,
        installing: bool,
    ) -> Result<Self> {
        let mut task = HarborTask::new(TaskConfig::read(&folder.canonicalize()?)?);
        task.adapt_to_sandbox(toolchains).await?;
        let settings = Settings::new(config);
        let mut attempt = Attempt::new(toolchains.sandbox(), &settings, false);
        let mut environment = task.config.environment.clone();
        let folder = task.config.folder.clone();
        if let Some(host) = task.host.as_ref().filter(|_| installing) {
            // Not in /tmp, since the workspace has its own.
            let deps = TempDir::with_prefix_in("deps-", rlcore::cache::home())?;
            let opened = task.open_to_install(&mut attempt, &environment, host, deps.path()).await;
            return Ok(Self { workspace: opened?, folder, _deps: Some(deps) });
        }
        environment.network = installing.then_some(true).or(environment.network);
        let workspace = task.open(&mut attempt, &environment, None).await?;
        Ok(Self { workspace, folder, _deps: None })
    }

    /// Copies the task's `tests` or `solution` to the top of the workspace.
    pub async fn upload(&self, part: &str) -> Result<()> {
        let files = folder::fetch(&self.folder, part).await?;
        self.workspace.upload(&files, &format!("/{part}")).await
    }

    /// Gives the outcome of `script`, and in words how it ended unless that was well.
    pub async fn run(
        &self,
        script: &str,
        seconds: f64,
    ) -> Result<(rlcore::Outcome, Option<String>)> {
        let mut command = self.workspace.command(script, None, seconds);
        command.limits.output_kib = MAX_EXPORT_MIB << 10;
        let outcome = self.workspace.exec(&command).await?;
        let failure =
            (outcome.status != rlcore::Status::Ok).then(|| how_it_ended(&command, &outcome));
        Ok((outcome, failure))
    }

    /// Removes the workspace.
    pub async fn close(self) -> Result<()> {
        self.workspace.close().await
    }
}

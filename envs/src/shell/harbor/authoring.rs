//! A task's workspace, open to the commands of whoever is making that task.

use std::path::Path;

use anyhow::Result;
use rlcore::{Config, Task, Toolchains};
use tempfile::TempDir;

use super::HarborTask;
use crate::data::shell::harbor::config::TaskConfig;
use crate::data::shell::harbor::{folder, read};
use crate::shell::workspace::attempt::{Attempt, Settings};
use crate::shell::workspace::{self, TaskWorkspace};

/// For `temper mine`, and no part of the API.
#[doc(hidden)]
pub struct AuthoringWorkspace {
    workspace: TaskWorkspace,
    config: TaskConfig,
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
        let HarborTask { mut config, host } = task;
        let mut attempt = Attempt::new(toolchains.sandbox(), &settings, false);
        let environment = &mut config.environment;
        if let Some(host) = host.as_ref().filter(|_| installing) {
            // Not in /tmp, since the workspace has its own.
            let deps = TempDir::with_prefix_in("deps-", rlcore::cache::home())?;
            let workspace = environment
                .open_to_install(&mut attempt, &config.folder, host, deps.path())
                .await?;
            return Ok(Self { workspace, config, _deps: Some(deps) });
        }
        environment.network = installing.then_some(true).or(environment.network);
        let workspace = environment.open(&mut attempt, &config.folder, host.as_ref(), None).await?;
        Ok(Self { workspace, config, _deps: None })
    }

    /// Copies the task's `tests` or `solution` to the top of the workspace.
    pub async fn upload(&self, part: &str) -> Result<()> {
        self.workspace
            .upload(&folder::fetch(&self.config.folder, part).await?, &format!("/{part}"))
            .await
    }

    /// Gives what `script` printed, and how it ended unless that was well.
    pub async fn run(&self, script: &str, seconds: f64) -> Result<(Vec<u8>, Option<String>)> {
        let mut command = self.workspace.command(script, None, seconds);
        command.limits.output_kib = workspace::MAX_EXPORT_MIB << 10;
        let outcome = self.workspace.exec(&command).await?;
        let failure = (outcome.status != rlcore::Status::Ok)
            .then(|| workspace::how_it_ended(&command, &outcome));
        Ok((outcome.stdout, failure))
    }

    /// Removes the workspace.
    pub async fn close(self) -> Result<()> {
        self.workspace.close().await
    }
}

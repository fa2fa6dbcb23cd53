//! Running Harbor tasks.

mod artifacts;
pub(crate) mod authoring;
mod environment;
mod host;
mod implied_artifacts;
mod rewards;
mod steps;
mod verifier;

use anyhow::Result;
use rlcore::Toolchains;

use self::host::Host;
use crate::data::shell::harbor::TaskConfig;

/// A task, as it runs in one sandbox.
pub(crate) struct HarborTask {
    config: TaskConfig,
    /// What stands in for all of its images.
    host: Option<Host>,
}

impl HarborTask {
    pub(crate) fn new(config: TaskConfig) -> Self {
        Self { config, host: None }
    }

    /// Puts the host in place of the image, if the task allows that and the sandbox needs it.
    pub(crate) async fn adapt_to_sandbox(&mut self, toolchains: &Toolchains) -> Result<()> {
        let config = &mut self.config;
        let table = config.host.as_ref().filter(|_| !toolchains.sandbox().runs_images());
        let Some(table) = table else { return Ok(()) };
        self.host = Some(table.locate(toolchains, &config.folder).await?);
        config.environment.move_to_host(false);
        for verifier in config.steps.iter_mut().map(|step| &mut step.verifier) {
            if let Some(environment) = &mut verifier.separate {
                environment.move_to_host(verifier.is_inert);
            }
        }
        Ok(())
    }
}

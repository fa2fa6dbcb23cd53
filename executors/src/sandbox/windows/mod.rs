//! The Windows sandbox, `sandbox.use = "job"`, which needs no administrator.
//!
//! A command is born in a job object, which limits its whole tree of processes and ends it. Each
//! workspace is an AppContainer of its own, which closes the user's files, the network and other
//! processes.

#[cfg(windows)]
mod job;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox, bad_input, unknown_name};
use serde::{Deserialize, Serialize};

/// The guards without which completions are not run.
const REQUIRED: [&str; 3] = ["appcontainer", "firewall", "job_limits"];

/// The `sandbox.job` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobConfig {
    /// How many programs run at once; one for each core if unset.
    pub concurrency: Option<usize>,
    /// Guards to do without where this machine lacks them: `appcontainer`, `firewall` or
    /// `job_limits`. One that the machine has stays in force.
    pub allow_missing: Vec<String>,
}

rlcore::register!(dyn Sandbox, "job", JobConfig);

impl JobConfig {
    /// Builds the sandbox. If this machine lacks a guard, it opens no workspace and says why.
    #[cfg(windows)]
    pub fn init(mut self) -> Result<Box<dyn Sandbox>> {
        self.check()?;
        Ok(Box::new(job::JobSandbox::new(self.concurrency, self.allow_missing)))
    }

    /// Says that this sandbox needs Windows.
    #[cfg(not(windows))]
    pub fn init(self) -> Result<Box<dyn Sandbox>> {
        Err(bad_input!(
            "the `job` sandbox needs Windows, and this is {}. Set `sandbox.use` to another \
             sandbox, such as `landlock` on Linux",
            std::env::consts::OS
        ))
    }
}

impl Plugin<dyn Sandbox> for JobConfig {
    fn check(&mut self) -> Result<()> {
        crate::sandbox::slots::check_concurrency(self.concurrency)?;
        match self.allow_missing.iter().find(|name| !REQUIRED.contains(&name.as_str())) {
            Some(name) => {
                Err(bad_input!("`allow_missing`: {}", unknown_name("guard", name, REQUIRED)))
            }
            None => Ok(()),
        }
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        self.init()
    }
}

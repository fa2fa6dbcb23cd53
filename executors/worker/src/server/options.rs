//! A worker's flags.

use anyhow::Result;
use rlcore::ensure_input;

/// Where a worker listens, and how much it takes on. The token is in `TEMPER_WORKER_TOKEN`.
#[derive(clap::Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// With port 0, the system chooses one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8888")]
    pub(super) listen: String,
    /// Completions graded at once; workspaces' commands get 8 times as many [default: 4 for each core]
    #[arg(long, value_name = "N")]
    running: Option<u32>,
    /// Requests that wait in each queue; any more get 429
    #[arg(long, value_name = "N", default_value_t = 2048)]
    pub(super) waiting: u32,
    /// Workspaces that are open at once
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub(super) workspaces: u32,
    /// The largest request with a completion and its tests
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub(super) body_mib: u32,
    /// The largest request with a build, or with files for a workspace
    #[arg(long, value_name = "N", default_value_t = 384)]
    pub(super) workspace_body_mib: u32,
    /// Work and workspaces are dropped when their client has been silent for this long
    #[arg(long, value_name = "S", default_value_t = 60.0, allow_negative_numbers = true)]
    pub(super) expire_seconds: f64,
    /// How long running work may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "S", default_value_t = 25.0, allow_negative_numbers = true)]
    pub(super) grace_seconds: f64,
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        for (flag, value, least, most) in [
            ("--running", self.running.unwrap_or(1).into(), 1.0, 65536.0),
            ("--waiting", self.waiting.into(), 0.0, 1e6),
            ("--workspaces", self.workspaces.into(), 1.0, 65536.0),
            ("--body-mib", self.body_mib.into(), 1.0, 4096.0),
            ("--workspace-body-mib", self.workspace_body_mib.into(), 1.0, 4096.0),
            ("--expire-seconds", self.expire_seconds, 0.1, 86400.0),
            ("--grace-seconds", self.grace_seconds, 0.0, 86400.0),
        ] {
            ensure_input!(
                (least..=most).contains(&value),
                "{flag} is {value}, but must be from {least} to {most}"
            );
        }
        Ok(())
    }

    /// More than the sandbox runs at once, so that it never waits for the network.
    pub(super) fn running(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.running.map_or_else(|| 4 * cores(), |running| running as usize)
    }
}

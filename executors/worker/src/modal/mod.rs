//! The `modal` sandbox: workers in Modal's sandboxes, reached through Modal's Python SDK.

mod bridge;
mod relay;
mod sandbox;

use std::path::PathBuf;

use anyhow::Result;
use rlcore::{Context, Plugin, Sandbox, ensure_input};
use serde::{Deserialize, Serialize};

pub use self::relay::relay;

/// The `sandbox.modal` table.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ModalConfig {
    /// A Python that has `modal`: a path, or a name on `PATH`.
    python: PathBuf,
    /// The Modal app that owns the sandboxes. It is made if need be.
    app: String,
    /// The image in which answers are judged, and that of any task without its own.
    image: Option<String>,
    /// The name of a Modal secret for a private registry.
    registry_secret: Option<String>,
    /// A `temper-worker` for Linux, to add to each image. If unset, images have one on `PATH`.
    worker: Option<PathBuf>,
    /// How many sandboxes judge answers.
    judges: usize,
    /// Whether those have the network, from which their workers fetch packages.
    network: bool,
    /// The cores of each sandbox, unless a task says.
    cpus: f64,
    /// The memory of each sandbox, unless a task needs more.
    memory_mib: u64,
    /// After this long, Modal itself ends a sandbox.
    timeout_seconds: u32,
    /// How long a sandbox may take to start, with Modal's fetching of its image.
    ready_seconds: f64,
    /// How long a workspace waits for a sandbox that does not answer.
    outage_seconds: f64,
}

rlcore::register!(dyn Sandbox, "modal", ModalConfig);

impl Default for ModalConfig {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            app: "temper".into(),
            image: None,
            registry_secret: None,
            worker: None,
            judges: 1,
            network: false,
            cpus: 2.0,
            memory_mib: 4096,
            timeout_seconds: 3600,
            ready_seconds: 900.0,
            outage_seconds: 30.0,
        }
    }
}

impl Plugin<dyn Sandbox> for ModalConfig {
    #[rustfmt::skip]
    const OPERATIONAL: &[&str] = &[
        "python", "app", "registry_secret", "worker", "judges", "timeout_seconds", "ready_seconds",
        "outage_seconds",
    ];

    fn check(&mut self) -> Result<()> {
        for (key, value, least, most) in [
            ("judges", self.judges as f64, 1.0, 1000.0),
            ("cpus", self.cpus, 0.125, 1024.0),
            ("memory_mib", self.memory_mib as f64, 128.0, 1_048_576.0),
            ("timeout_seconds", self.timeout_seconds.into(), 10.0, 86400.0),
            ("ready_seconds", self.ready_seconds, 1.0, 86400.0),
            ("outage_seconds", self.outage_seconds, 0.0, 86400.0),
        ] {
            ensure_input!(
                (least..=most).contains(&value),
                "`{key}` is {value}, but must be from {least} to {most}"
            );
        }
        self.image.as_deref().map(sandbox::check_image).transpose()?;
        self.worker = self.worker.take().map(std::path::absolute).transpose()?;
        Ok(())
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Sandbox>> {
        if let Some(worker) = &self.worker {
            ensure_input!(
                worker.is_file(),
                "`sandbox.modal.worker`: there is no file {}",
                worker.display()
            );
        }
        Ok(Box::new(sandbox::Modal::new(self, cx.config)))
    }
}

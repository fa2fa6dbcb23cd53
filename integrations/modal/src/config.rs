//! The `sandbox.modal` table.

use std::path::PathBuf;

use anyhow::Result;
use rlcore::ensure_input;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModalConfig {
    /// A Python that has `modal`: a path, or a name on `PATH`.
    pub python: PathBuf,
    /// The Modal app that owns the sandboxes. It is made if need be.
    pub app: String,
    /// The image in which completions are judged, and that of any task without its own.
    pub image: Option<String>,
    /// The name of a Modal secret for a private registry.
    pub registry_secret: Option<String>,
    /// A `temper-worker` for Linux, to add to each image. If unset, images have one on `PATH`.
    pub worker: Option<PathBuf>,
    /// How many sandboxes judge completions.
    pub judges: usize,
    /// Whether those have the network, from which their workers fetch packages.
    pub network: bool,
    /// The cores of each sandbox, unless a task says.
    pub cpus: f64,
    /// The memory of each sandbox, unless a task needs more.
    pub memory_mib: u64,
    /// After this long, Modal itself ends a sandbox. Keep it above the longest episode.
    pub timeout_seconds: u32,
    /// How long a sandbox may take to start, with Modal's fetching of its image.
    pub ready_seconds: f64,
    /// How long a workspace waits for a sandbox that does not answer.
    pub outage_seconds: f64,
}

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

impl ModalConfig {
    pub fn validate(&mut self) -> Result<()> {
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
        self.image.as_deref().map(check_image).transpose()?;
        self.worker = self.worker.take().map(std::path::absolute).transpose()?;
        Ok(())
    }
}

/// Modal writes the name into a Dockerfile.
pub(crate) fn check_image(name: &str) -> Result<()> {
    ensure_input!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)),
        "`image` is {name:?}, but must name an image in a registry, such as `python:3.12`"
    );
    Ok(())
}

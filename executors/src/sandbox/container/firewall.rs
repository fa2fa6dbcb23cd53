//! Keeping builds, and containers that have the network, from this machine and its own networks.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rlcore::ensure_input;

use super::engine::{Engine, installed};

pub(super) const ADVICE: &str = "To let them reach this machine and its private networks, set \
    `sandbox.container.network` to one of the engine's, such as \"bridge\"";
const SCRIPT: &str = include_str!("firewall.sh");

/// The option with which the engine starts a container, or a build's step, behind the firewall.
pub(super) fn option(engine: &Engine) -> Result<String> {
    ensure_input!(
        engine.is_podman(),
        "a build, or a task with the network, needs a firewall that only Podman can be given. {ADVICE}"
    );
    ensure_input!(
        installed("ip") && installed("nsenter"),
        "the firewall of builds, and of tasks with the network, needs `ip` and `nsenter`. Install \
         iproute2 and util-linux. {ADVICE}"
    );
    let cache = engine.init.parent().context("the init has no folder")?;
    let script = install(cache, &engine.info.runtime)
        .with_context(|| format!("cannot write the firewall in {}", cache.display()))?;
    Ok(format!("--runtime={}", script.display()))
}

/// The script has the name of `runtime`, by which Podman knows what that can do.
fn install(cache: &Path, runtime: &Path) -> Result<PathBuf> {
    let name = runtime.file_name().context("the engine names no OCI runtime")?;
    let hash = blake3::hash(&[SCRIPT.as_bytes(), runtime.as_os_str().as_bytes()].concat());
    let folder = cache.join(format!("firewall-{}", &hash.to_hex()[..16]));
    if !folder.exists() {
        let part = tempfile::tempdir_in(cache)?;
        fs::write(part.path().join(name), SCRIPT)?;
        fs::set_permissions(part.path().join(name), Permissions::from_mode(0o755))?;
        symlink(runtime, part.path().join("runtime"))?;
        // Another run may have been quicker.
        fs::rename(&part, &folder).or_else(|error| folder.exists().then_some(()).ok_or(error))?;
    }
    Ok(folder.join(name))
}

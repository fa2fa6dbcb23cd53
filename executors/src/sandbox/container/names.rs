//! A container's name says which process owns it, so that those of a crash can be told apart.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, Result};

use super::engine::{CALL_TIMEOUT, Engine};
use crate::sandbox::process::procfs;

pub(super) const LABEL: &str = "temper.sandbox";

/// `temper-SCOPE-PID-BIRTH-NUMBER`.
pub(super) fn next() -> Result<String> {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let pid = std::process::id().to_string();
    let number = MADE.fetch_add(1, Ordering::Relaxed);
    let birth = birth(&pid).context("the sandbox needs /proc")?;
    Ok(format!("{}{pid}-{birth}-{number}", prefix()?))
}

/// Removes the containers of processes that have died. A container ends by itself when its owner
/// does, so these are left only if the engine or the machine went down too.
pub(super) async fn sweep(engine: &Engine) -> Result<()> {
    let list = ["ps", "--all", &format!("--filter=label={LABEL}"), "--format={{.Names}}"];
    let names = engine.call(&list, CALL_TIMEOUT).await?;
    let prefix = prefix()?;
    let orphaned = |name: &&str| {
        let owner = name.strip_prefix(&prefix).map(|owner| owner.split('-').collect::<Vec<_>>());
        matches!(owner.as_deref(), Some(&[pid, born, _]) if birth(pid).as_deref() != Some(born))
    };
    for name in names.lines().filter(orphaned) {
        // Another process may be sweeping too.
        if let Err(error) = engine.call(&removal(engine, name), CALL_TIMEOUT).await {
            tracing::debug!("cannot remove {name}: {error:#}");
        }
    }
    Ok(())
}

/// The arguments that kill and remove a container.
pub(super) fn removal<'a>(engine: &Engine, name: &'a str) -> Vec<&'a str> {
    let has_time = !engine.info.version.starts_with("3.");
    let at_once = (engine.is_podman() && has_time).then_some("--time=0");
    ["rm", "--force", "--volumes"].into_iter().chain(at_once).chain([name]).collect()
}

/// Only for the same user and PID namespace can we tell whether a process lives.
fn prefix() -> Result<String> {
    let user = fs::metadata("/proc/self")?.uid();
    let namespace = fs::read_link("/proc/self/ns/pid")?;
    Ok(format!("temper-{}-", digest(&format!("{user} {}", namespace.display()))))
}

/// Tells a living process from every other that has had its id.
fn birth(pid: &str) -> Option<String> {
    let started = procfs::started(pid.parse().ok()?)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(digest(&format!("{boot} {started}")))
}

fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..8].into()
}

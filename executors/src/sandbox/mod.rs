//! The sandboxes that run on this machine. Each registers itself under its `sandbox.use` name.
//!
//! Their settings are built on every platform, so that one config serves them all.

mod container;
mod landlock;
mod meter;
mod pod;
#[cfg(target_os = "linux")]
mod process;
mod slots;
mod spec;
mod unconfined;
#[cfg(target_os = "linux")]
#[path = "../../init/users.rs"]
mod users;
mod windows;

pub use pod::PodConfig;
pub use windows::JobConfig;

/// Removes the workspaces that killed runs have left on Linux, and returns their number.
pub fn remove_leftovers() -> usize {
    #[cfg(target_os = "linux")]
    return process::folder::sweep(&std::env::temp_dir());
    #[cfg(not(target_os = "linux"))]
    return 0;
}

//! Temper's language executors and sandboxes.
//!
//! An executor knows a language and a sandbox knows a platform, and neither knows the other. Both
//! register themselves, so a binary only writes `use executors as _;`. This crate never depends on
//! burn or on a tokenizer.

mod container;
mod job;
mod judge;
mod landlock;
mod language;
mod languages;
mod meter;
mod slots;
mod spec;
mod syntax;
#[cfg(target_os = "linux")]
#[path = "../init/users.rs"]
mod users;

pub use container::{ContainerConfig, ContainerEngine};
pub use job::JobConfig;
#[doc(hidden)]
pub use judge::{Portable, Service};
pub use landlock::{LandlockConfig, PodConfig, UnconfinedConfig};
pub use language::{PackagePolicy, Packages};
pub use languages::PythonConfig;

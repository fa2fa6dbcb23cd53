//! Temper's language executors and local sandboxes.
//!
//! An executor knows a language and a sandbox knows a platform, and neither knows the other. Both
//! register themselves, so a binary only writes `use executors as _;`. To add a language, see
//! [`languages`]. This crate never depends on burn or on a tokenizer.

mod judge;
pub mod languages;
mod sandbox;
mod sync;
mod syntax;

// For the worker and the integrations.
#[doc(hidden)]
pub use languages::{executor::PackagePolicy, interface::StandaloneProgram, remote::RemoteRunner};
// For `temper clean`.
#[doc(hidden)]
pub use sandbox::remove_leftovers;
// For tests that build a plugin without a config.
#[doc(hidden)]
pub use {
    languages::python::PythonConfig,
    sandbox::{JobConfig, PodConfig},
};

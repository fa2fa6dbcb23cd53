//! The [`Language`] trait, and the six languages that implement it.
//!
//! A language says how to find its toolchain and how to build a [`Job`]. Registering its
//! [`Settings`] makes an executor of it, with the `executors.NAME` table, caches, package policy
//! and judge that the built-in languages have.
//!
//! ```
//! use std::path::Path;
//!
//! use anyhow::Result;
//! use executors::languages::{Artifact, Built, Job, Language, Mode, Settings, Site};
//!
//! struct Sh(String);
//!
//! #[async_trait::async_trait]
//! impl Language for Sh {
//!     const NAMES: &[&str] = &["sh"];
//!     const PROGRAMS: &[&str] = &["sh"];
//!     const ADVICE: &str = "a POSIX shell";
//!     const HELLO: &str = "echo ok";
//!
//!     async fn locate(program: &Path) -> Result<Self> {
//!         Ok(Self(program.display().to_string()))
//!     }
//!
//!     fn identity(&self) -> &str {
//!         &self.0
//!     }
//!
//!     async fn build(&self, _: &Site<'_>, job: &Job<'_>) -> Result<Built> {
//!         rlcore::ensure_input!(matches!(job.mode, Mode::Script), "sh has only stdin tests");
//!         let mut artifact = Artifact::default();
//!         artifact.files.push(("main.sh".into(), job.code.into()));
//!         artifact.argv = vec![self.0.clone(), "main.sh".into()];
//!         Ok(Ok(artifact))
//!     }
//! }
//!
//! rlcore::register!(dyn rlcore::Executor, "sh", Settings<Sh>);
//! ```

// `interface` is what a language implements, and `executor` drives any such language. `harness/`
// holds the code that runs beside an answer, in the answer's language.
mod cpp;
mod csharp;
pub(crate) mod executor;
mod go;
pub(crate) mod interface;
mod javascript;
pub(crate) mod python;
pub(crate) mod remote;
mod rust;

pub use executor::Settings;
pub use interface::{Artifact, Built, Job, Language, Mode, Package, Rejected, Site, Steps};

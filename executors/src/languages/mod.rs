//! The [`Language`] trait, and the six languages that implement it.
//!
//! A language says how to find its toolchain and how to build a [`Submission`]. Registering its
//! [`LanguageConfig`] makes an executor of it, with the `executors.NAME` table, caches, package
//! policy and judge that the built-in languages have.
//!
//! ```
//! use std::path::Path;
//!
//! use anyhow::Result;
//! use executors::languages::{
//!     Artifact, BuildResult, Builder, Language, LanguageConfig, Submission, TestMode,
//! };
//!
//! struct Sh(String);
//!
//! #[async_trait::async_trait]
//! impl Language for Sh {
//!     const NAMES: &[&str] = &["sh"];
//!     const PROGRAMS: &[&str] = &["sh"];
//!     const INSTALL_ADVICE: &str = "a POSIX shell";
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
//!     async fn build(&self, _: &Builder<'_>, submission: &Submission<'_>) -> Result<BuildResult> {
//!         let is_script = matches!(submission.mode, TestMode::Script);
//!         rlcore::ensure_input!(is_script, "sh takes only tests on stdin and stdout");
//!         let mut artifact = Artifact::default();
//!         artifact.files.push(("main.sh".into(), submission.code.into()));
//!         artifact.argv = vec![self.0.clone(), "main.sh".into()];
//!         Ok(Ok(artifact))
//!     }
//! }
//!
//! rlcore::register!(dyn rlcore::Executor, "sh", LanguageConfig<Sh>);
//! ```

// `interface` is what a language implements, and `executor` drives any such language. `harness/`
// holds the code that runs beside a completion, in the completion's language.
mod cpp;
mod csharp;
pub(crate) mod executor;
mod go;
pub(crate) mod interface;
mod javascript;
pub(crate) mod python;
pub(crate) mod remote;
mod rust;

pub use executor::LanguageConfig;
pub use interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, Rejected, Submission, TestMode,
};

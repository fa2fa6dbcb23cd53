//! The [`Language`] trait, the types in its signatures, and what implementations share.

mod artifact;
mod builder;
pub(crate) mod cache;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod host;
mod package;
mod standalone;
mod stubs;
mod submission;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use artifact::{Artifact, BuildResult, Rejected};
use async_trait::async_trait;
pub use builder::{BuildSteps, Builder};
pub(crate) use builder::{reading, strings, variables};
pub use package::Package;
use rlcore::{Limits, Program};
pub use standalone::StandaloneProgram;
pub(crate) use stubs::Stubs;
pub(crate) use submission::Part;
pub use submission::Submission;

use crate::judge::Run;
pub use crate::judge::TestMode;

/// A language, with the toolchain that was found for it. See the [module](crate::languages) for an
/// example.
#[async_trait]
pub trait Language: Send + Sync + Sized + 'static {
    /// The name under which it is registered, then its aliases and extensions.
    const NAMES: &[&str];
    /// The names of its toolchain's main program, to look for on `PATH`. At least one.
    const PROGRAMS: &[&str];
    /// What to install when the toolchain is missing, such as "Go 1.22 or later".
    const INSTALL_ADVICE: &str;
    /// A program that prints `ok`, which shows that the toolchain works in the sandbox.
    const HELLO: &str;
    /// A program that does nothing.
    const EMPTY_PROGRAM: &str = "";
    /// A function `NAME` that takes anything and does nothing, where the types allow one.
    const EMPTY_FUNCTION: &str = "";
    /// A function `NAME` whose result equals anything. Checking a dataset tries it on the tests.
    const ALWAYS_EQUAL: Option<&str> = None;
    /// The packages that are allowed by default, written as in `packages.allow`.
    const COMMON_PACKAGES: &[&str] = &[];
    /// What its runtime prints when it is refused memory.
    const OUT_OF_MEMORY: &[&str] = &[];
    /// Whether its harness runs assertions in a process that the completion cannot read or change.
    /// If not, training refuses such tasks unless `train.allow_shared_process` is set.
    const ISOLATES_ASSERTS: bool = false;
    /// The config key that names the toolchain's main program.
    #[doc(hidden)]
    const TOOLCHAIN_KEY: &str = "toolchain";
    /// Whether its harness for calls also takes those of `judge::LiteralAsserts`.
    #[doc(hidden)]
    const HAS_LITERAL_ASSERTS: bool = false;
    /// How its assertions reach the completion, if they are compiled.
    #[doc(hidden)]
    const STUBS: Option<Stubs> = None;

    /// Inspects `program`, outside the sandbox. After an error, the next candidate is tried.
    async fn locate(program: &Path) -> Result<Self>;

    /// The toolchain's version and path. Each identity has caches of its own.
    fn identity(&self) -> &str;

    /// For tasks that use the toolchain from a shell: the folders to put on `PATH`, and the further
    /// paths that its programs read.
    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        Default::default()
    }

    /// What `source` imports from outside the standard library.
    fn imports(&self, _source: &str) -> Vec<String> {
        Vec::new()
    }

    /// Fills `folder` with packages. None of their code may run outside the sandbox.
    async fn fetch(&self, _cx: &Builder<'_>, _packages: &[Package], _folder: &Path) -> Result<()> {
        anyhow::bail!("{} has no package manager", Self::NAMES[0])
    }

    /// Fills `folder` with common packages that this machine has, when they cannot be fetched. It
    /// must fail unless they work there.
    async fn copy_installed(
        &self,
        _cx: &Builder<'_>,
        _packages: &[Package],
        _folder: &Path,
    ) -> Result<()> {
        anyhow::bail!("{} takes packages only from a registry", Self::NAMES[0])
    }

    /// See [`rlcore::Executor::whole_program`].
    fn whole_program(program: &Program<'_>) -> String {
        program.code.into()
    }

    /// Builds a completion with the harness that `submission.mode` needs.
    ///
    /// Code that does not compile is `Ok(Err(_))`, and is scored. An `Err` is a fault of the
    /// toolchain or the task, and is not.
    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult>;

    /// Reads whatever more its harness reports in a run.
    #[doc(hidden)]
    fn inspect(_run: &mut Run, _limits: &Limits) -> Result<()> {
        Ok(())
    }

    /// Steps that read a JSON list of tests, and print the index and the error of the first
    /// that does not parse. `None` where tests mean nothing without a completion.
    fn syntax_check(&self) -> Option<BuildSteps> {
        None
    }
}

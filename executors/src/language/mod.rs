//! What a language must say for itself. Everything else about running answers is shared.

mod artifact;
mod batches;
pub(crate) mod cache;
mod executor;
pub(crate) mod host;
mod isolation;
mod packages;
mod site;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use artifact::{Artifact, Built, Rejected};
use async_trait::async_trait;
pub(crate) use batches::Batches;
pub(crate) use executor::Settings;
pub(crate) use isolation::{Part, Stubs};
pub(crate) use packages::Package;
pub use packages::{PackagePolicy, Packages};
use rlcore::{Limits, Program};
pub(crate) use site::{Site, Steps, reading, strings, variables};

use crate::judge::Run;
use crate::syntax::Source;

/// A language, with the toolchain that was found for it. `register!(dyn Executor, NAME,
/// Settings<L>)` makes an executor of it.
#[async_trait]
pub(crate) trait Language: Send + Sync + Sized + 'static {
    /// Its name, then its aliases and extensions.
    const NAMES: &[&str];
    /// The names that its toolchain's main program goes by.
    const PROGRAMS: &[&str];
    /// The key that names that program.
    const KEY: &str = "toolchain";
    /// How to get the toolchain.
    const ADVICE: &str;
    /// A program that prints `ok`.
    const HELLO: &str;
    /// A program that does nothing.
    const IDLE_PROGRAM: &str = "";
    /// A function `NAME` that takes anything and does nothing, where the types allow one.
    const IDLE_FUNCTION: &str = "";
    /// See [`rlcore::Executor::agreeable`]. It is called `NAME`.
    const AGREEABLE: Option<&str> = None;
    /// The packages that are allowed by default, as in `packages.allow`.
    const COMMON: &[&str] = &[];
    /// Whether its harness for calls also takes those of [`crate::judge::Equations`].
    const HAS_EQUATIONS: bool = false;
    /// What its runtime prints when it is refused memory.
    const OUT_OF_MEMORY: &[&str];
    /// How its assertions reach the answer, if they are compiled.
    const STUBS: Option<Stubs> = None;

    /// Asks `program` about itself, outside the sandbox.
    async fn locate(program: &Path) -> Result<Self>;

    /// Its version and place. Caches are kept apart by this.
    fn identity(&self) -> &str;

    /// The folders with its programs, and then whatever else those may read, if it exists.
    fn places(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        Default::default()
    }

    /// What `source` imports from outside the standard library.
    fn imports(&self, _source: &str) -> Vec<String> {
        Vec::new()
    }

    /// Fills `folder` with packages. None of their code may run outside the sandbox.
    async fn fetch(&self, _cx: &Site<'_>, _packages: &[Package], _folder: &Path) -> Result<()> {
        anyhow::bail!("{} has no package manager", Self::NAMES[0])
    }

    /// See [`rlcore::Executor::whole_program`].
    fn whole_program(program: &Program<'_>) -> String {
        program.code.into()
    }

    /// Compiles an answer with the harness that `job.mode` needs.
    async fn build(&self, cx: &Site<'_>, job: &Job<'_>) -> Result<Built>;

    /// Reads whatever more its harness reports in a run.
    fn inspect(_run: &mut Run, _limits: &Limits) -> Result<()> {
        Ok(())
    }

    /// Steps that read a JSON list of tests, and print the index and the error of the first that does
    /// not parse. `None` where tests mean nothing without an answer.
    fn syntax_check(&self) -> Option<Steps> {
        None
    }
}

/// An answer that is to be built.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) code: &'a str,
    /// See [`rlcore::Program::preamble`].
    pub(crate) preamble: Option<&'a str>,
    pub(crate) starter: Option<&'a str>,
    pub(crate) entry_point: Option<&'a str>,
    pub(crate) mode: Mode<'a>,
    pub(crate) part: Part<'a>,
    /// The folder that [`Language::fetch`] filled for it.
    pub(crate) packages: Option<&'a Path>,
    pub(crate) limits: &'a Limits,
    /// See [`rlcore::Program::seed`].
    pub(crate) seed: u16,
}

/// What the built program does. Harnesses report in the lines that `judge::report` reads.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// It is the answer.
    Script,
    /// It reads a JSON list of argument lists, and reports on a call with each.
    Calls { name: &'a str, arity: usize },
    /// It runs `tests`, and then reports that they `passed`, with `secret`. It may count them too.
    Asserts { tests: &'a str, secret: u64 },
}

impl<'a> Job<'a> {
    pub(crate) fn new(program: &Program<'a>, mode: Mode<'a>) -> Self {
        let Program { code, preamble, starter, entry_point, limits, seed, .. } = *program;
        let part = Part::Whole;
        Self { code, preamble, starter, entry_point, mode, part, packages: None, limits, seed }
    }

    /// The source of its assertions, if it has any.
    pub(crate) fn tests(&self) -> &'a str {
        if let Mode::Asserts { tests, .. } = self.mode { tests } else { "" }
    }

    /// Whether the answer makes no attempt: it does nothing with its input.
    pub(crate) fn is_trivial(&self, answer: &Source) -> bool {
        let is_stub = |function| answer.is_stub(&function);
        match (self.mode, self.entry_point) {
            (Mode::Script, _) => answer.ignores_input(),
            (_, Some(name)) => answer.function(name).map_or(!answer.has(&[name, "="]), is_stub),
            (_, None) => answer.functions().into_iter().all(is_stub),
        }
    }
}

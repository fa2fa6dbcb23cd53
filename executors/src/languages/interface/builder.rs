//! Running compilers, and our own build steps, in the sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rlcore::text::tail;
use rlcore::{Command, Limits, Outcome, Sandbox, SandboxSpec, Status};

use super::Rejected;
use super::cache::Cache;
use crate::judge::describe;

/// Runs a language's compiler and other build steps in the sandbox.
pub struct Builder<'a> {
    pub(crate) sandbox: &'a dyn Sandbox,
    pub(crate) cache: &'a Cache,
    /// The `packages.registry` key, to use in place of the package manager's own.
    pub registry: Option<&'a str>,
}

/// Commands that run in turn in a workspace of their own, until one fails.
#[derive(Default)]
#[non_exhaustive]
pub struct BuildSteps {
    /// The files of the workspace, by name.
    pub files: Vec<(String, Vec<u8>)>,
    /// Each is a program and its arguments.
    pub commands: Vec<Vec<String>>,
    /// Their environment variables.
    pub env: BTreeMap<String, String>,
    /// What they need of the sandbox, such as a toolchain's folder in `readable`.
    pub spec: SandboxSpec,
    /// For the first command. Source that comes this way has no path to be included by.
    pub stdin: Vec<u8>,
}

/// A list of strings, from anything that can be displayed.
macro_rules! strings {
    ($($item:expr),* $(,)?) => { vec![$($item.to_string()),*] };
}
pub(crate) use strings;

impl Builder<'_> {
    /// The path of a folder in the toolchain's cache, for the `kind` of thing that `key` describes.
    pub fn cache_folder(&self, kind: &str, key: &[&str]) -> PathBuf {
        self.cache.folder(kind, key)
    }

    /// Runs a compiler on a completion, under the limits for compiling. Returns the file `product`,
    /// if that is named.
    pub async fn compile(
        &self,
        steps: BuildSteps,
        product: Option<&str>,
        limits: &Limits,
    ) -> Result<Result<Vec<u8>, Rejected>> {
        let mut limits = limits.clone();
        limits.seconds = limits.compile_seconds;
        limits.memory_mib = limits.compile_memory_mib;
        limits.output_kib = 1024;
        limits.processes = 128;
        limits.file_mib = limits.file_mib.max(64);
        let (outcome, product) = self.run(steps, product, &limits).await?;
        let printed = [outcome.stdout.as_slice(), &outcome.stderr].concat();
        let messages = match (outcome.status, product) {
            (Status::Ok, Some(product)) => return Ok(Ok(product)),
            (Status::Timeout | Status::MemoryLimit, _) => {
                format!("the compiler {}", describe(&outcome, &limits))
            }
            _ => String::from_utf8_lossy(&printed).into_owned(),
        };
        Ok(Err(Rejected::new(messages)))
    }

    /// Runs trusted steps, such as compiling a harness, and returns what the last printed. They may
    /// write in `folder`.
    pub async fn prepare(&self, mut steps: BuildSteps, folder: Option<&Path>) -> Result<Vec<u8>> {
        let mut limits = Limits::default();
        limits.seconds = 3600.0;
        limits.memory_mib = 16 << 10;
        limits.output_kib = 64 << 10;
        (limits.processes, limits.file_mib) = (4096, 4096);
        steps.spec.writable.extend(folder.map(Into::into));
        let program = steps.commands.first().and_then(|argv| argv.first().cloned());
        let (outcome, _) = self.run(steps, None, &limits).await?;
        ensure!(
            outcome.status == Status::Ok,
            "`{}` {} in the sandbox:\n{}",
            program.unwrap_or_default(),
            describe(&outcome, &limits),
            tail(&[outcome.stdout.as_slice(), &outcome.stderr].concat())
        );
        Ok(outcome.stdout)
    }

    async fn run(
        &self,
        mut steps: BuildSteps,
        product: Option<&str>,
        limits: &Limits,
    ) -> Result<(Outcome, Option<Vec<u8>>)> {
        let workspace = self.sandbox.open(&steps.spec).await?;
        for (name, contents) in &steps.files {
            workspace.put(name, contents).await?;
        }
        let mut outcome = Outcome::new(Status::Ok);
        for argv in steps.commands {
            let mut command = Command::new(argv, limits);
            command.env = steps.env.clone();
            command.stdin = std::mem::take(&mut steps.stdin);
            command.private_stdin = true;
            command.is_build = true;
            outcome = workspace.exec(&command).await?;
            if outcome.status != Status::Ok {
                break;
            }
        }
        let product = match product {
            Some(name) => workspace.get(name, u64::MAX).await?,
            None => Some(Vec::new()),
        };
        workspace.close().await?;
        Ok((outcome, product))
    }
}

/// A spec that adds `readable` to the system.
pub(crate) fn reading<P: Into<PathBuf>>(readable: impl IntoIterator<Item = P>) -> SandboxSpec {
    let mut spec = SandboxSpec::default();
    spec.readable.extend(readable.into_iter().map(Into::into));
    spec
}

pub(crate) fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

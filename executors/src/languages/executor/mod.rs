//! The executor of any [`Language`]: find its toolchain, provide packages, build once, and judge.

mod packages;
mod test_cache;

use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_trait::async_trait;
use rlcore::text::tail;
use rlcore::{
    Command, Context, Execution, Executor, Installation, Limits, Outcome, Plugin, Program, Sandbox,
    SandboxSpec, Status, Tests, Verdict,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use self::packages::PackageResolver;
pub use self::packages::{PackagePolicy, Packages};
use self::test_cache::TestCache;
use super::interface::cache::Cache;
use super::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Submission, TestMode, host,
};
use crate::judge::{Grader, LiteralAsserts, Run, Runnable};

/// The `executors.NAME` table of a [`Language`], and the plugin that makes an executor of it.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound = "")]
pub struct LanguageConfig<L> {
    /// The toolchain's main program: a path, or a name on `PATH`.
    pub(crate) toolchain: Option<PathBuf>,
    /// Where packages and build caches are kept. If unset, `temper/executors` in the user's cache
    /// folder.
    pub(crate) cache: Option<PathBuf>,
    pub(crate) packages: Packages,
    #[serde(skip)]
    pub(crate) language: PhantomData<L>,
}

struct LanguageExecutor<L> {
    settings: LanguageConfig<L>,
    resolver: PackageResolver,
    found: OnceCell<(L, Cache)>,
    tests: TestCache,
}

/// A built completion.
struct BuiltProgram<'a, L> {
    artifact: Artifact,
    sandbox: &'a dyn Sandbox,
    language: PhantomData<L>,
}

impl<L: Language> LanguageConfig<L> {
    pub(crate) fn init(self) -> Box<dyn Executor> {
        let resolver = PackageResolver::new(&self.packages, L::COMMON_PACKAGES);
        let tests = TestCache::default();
        Box::new(LanguageExecutor { settings: self, resolver, found: OnceCell::new(), tests })
    }
}

impl<L> Default for LanguageConfig<L> {
    fn default() -> Self {
        Self { toolchain: None, cache: None, packages: Packages::default(), language: PhantomData }
    }
}

impl<L: Language> Plugin<dyn Executor> for LanguageConfig<L> {
    fn check(&mut self) -> Result<()> {
        self.packages.check()
    }

    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(self.init())
    }
}

#[async_trait]
impl<L: Language> Executor for LanguageExecutor<L> {
    fn names(&self) -> &[&str] {
        L::NAMES
    }

    async fn describe(&self) -> Result<String> {
        Ok(self.toolchain().await?.0.identity().into())
    }

    async fn installation(&self) -> Result<Installation> {
        let language = &self.toolchain().await?.0;
        let mut found = Installation::default();
        let (path, others) = language.paths();
        found.readable = path.iter().cloned().chain(others).filter(|path| path.exists()).collect();
        found.identity = language.identity().into();
        found.path = path;
        Ok(found)
    }

    async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        let identity = self.describe().await?;
        let mut limits = Limits::default();
        limits.seconds = 30.0;
        limits.compile_seconds = 120.0;
        let ran = async {
            let built =
                self.build_once(sandbox, Submission::script(L::HELLO, &limits), &[]).await?.0;
            let artifact = built.map_err(|rejected| anyhow!(rejected.messages))?;
            // A fork server takes longer to start than one run does, and may never be needed.
            let artifact = Artifact { forkable: false, ..artifact };
            let outcome =
                BuiltProgram::<L>::new(artifact, sandbox).run(b"", &limits).await?.outcome;
            ensure!(outcome.stdout.trim_ascii() == b"ok", tail(&outcome.stderr));
            Ok(())
        };
        match ran.await {
            Err(error) if is_disk_error(&error) => Err(error),
            ran => ran.with_context(|| {
                format!("{identity} does not work in the sandbox. {}", advice::<L>())
            }),
        }
    }

    async fn find_broken(
        &self,
        sandbox: &dyn Sandbox,
        tests: &[&Tests],
    ) -> Result<Option<(usize, String)>> {
        let sources: Vec<&str> = tests
            .iter()
            .map(|tests| if let Tests::Asserts(source) = tests { source } else { "" })
            .collect();
        if sources.iter().all(|source| source.is_empty()) {
            return Ok(None);
        }
        let (language, builder) = self.builder(sandbox).await?;
        let Some(steps) = language.syntax_check() else { return Ok(None) };
        let printed = builder
            .prepare(BuildSteps { stdin: serde_json::to_vec(&sources)?, ..steps }, None)
            .await?;
        let printed = String::from_utf8(printed)?;
        let Some((index, error)) = printed.trim().split_once(' ') else { return Ok(None) };
        Ok(Some((index.parse()?, format!("`tests` is not valid {}: {error}", L::NAMES[0]))))
    }

    fn shared_process_reason(&self, tests: &str, starter: Option<&str>) -> Option<String> {
        match L::STUBS {
            _ if L::ISOLATES_ASSERTS => None,
            Some(stubs) => stubs.signature(starter, tests).err(),
            None => Some(format!("{} has no process of its own for assertions", L::NAMES[0])),
        }
    }

    fn stub_code(&self, function: Option<&str>) -> String {
        function.map_or(L::EMPTY_PROGRAM.into(), |name| L::EMPTY_FUNCTION.replace("NAME", name))
    }

    fn always_equal_stub(&self, name: &str) -> Option<String> {
        L::ALWAYS_EQUAL.map(|code| code.replace("NAME", name))
    }

    fn whole_program(&self, program: &Program<'_>) -> String {
        L::whole_program(program)
    }

    async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        let (mut verdict, refused) = match self.grade_literal_asserts(sandbox, program).await? {
            Some(graded) => graded,
            None => self.grade(sandbox, program).await?,
        };
        // A harness reports a completion's failure to write a file like any other exception.
        if verdict.status != Status::Ok {
            sandbox.check(&SandboxSpec::default()).await?;
        }
        verdict.detail += &refusal::<L>(&refused, &verdict.detail);
        Ok(verdict)
    }

    async fn exec(
        &self,
        sandbox: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        let (built, refused) = self.build(sandbox, Submission::script(code, limits), &[]).await?;
        let mut ran = Execution::from(match built {
            Ok(artifact) => {
                BuiltProgram::<L>::new(artifact, sandbox).run(stdin, limits).await?.outcome
            }
            Err(rejected) => {
                let mut outcome = Outcome::new(rejected.status);
                outcome.stderr = rejected.messages.into();
                outcome
            }
        });
        if ran.status != Status::Ok {
            ran.stderr += &refusal::<L>(&refused, &ran.stderr);
        }
        Ok(ran)
    }
}

impl<L: Language> LanguageExecutor<L> {
    /// Also gives the imports that were refused.
    async fn grade(
        &self,
        sandbox: &dyn Sandbox,
        program: &Program<'_>,
    ) -> Result<(Verdict, Vec<String>)> {
        let grader = Grader::new(L::NAMES[0], sandbox, program)?;
        let submission = Submission::new(program, grader.mode());
        let (built, refused) = self.build(sandbox, submission, program.packages).await?;
        let shares_process = built.as_ref().is_ok_and(|artifact| artifact.shares_process);
        let mut verdict = match built {
            Ok(artifact) => grader.grade(&BuiltProgram::<L>::new(artifact, sandbox)).await?,
            Err(rejected) => grader.reject(rejected.status, &rejected.messages),
        };
        verdict.shared_process = shares_process;
        Ok((verdict, refused))
    }

    /// The same, if the tests are [`LiteralAsserts`] and the completion gives plain values.
    async fn grade_literal_asserts(
        &self,
        sandbox: &dyn Sandbox,
        program: &Program<'_>,
    ) -> Result<Option<(Verdict, Vec<String>)>> {
        let literal_asserts = match (program.tests, program.entry_point) {
            (Tests::Asserts(tests), Some(name)) if L::HAS_LITERAL_ASSERTS => {
                LiteralAsserts::parse(tests, name)
            }
            _ => None,
        };
        let Some(literal_asserts) = literal_asserts else { return Ok(None) };
        let submission =
            Submission::new(program, TestMode::Calls { name: literal_asserts.function, arity: 0 });
        let (Ok(artifact), refused) = self.build(sandbox, submission, program.packages).await?
        else {
            return Ok(None);
        };
        let grader = Grader::new(L::NAMES[0], sandbox, program)?;
        let runnable = BuiltProgram::<L>::new(artifact, sandbox);
        Ok(grader
            .grade_literal_asserts(&literal_asserts, &runnable)
            .await?
            .map(|verdict| (verdict, refused)))
    }

    async fn toolchain(&self) -> Result<&(L, Cache)> {
        let find = || async {
            let language =
                self.locate().await.map_err(|error| anyhow!("{error:#}. {}", advice::<L>()))?;
            let cache =
                Cache::new(self.settings.cache.as_deref(), L::NAMES[0], language.identity())?;
            Ok((language, cache))
        };
        self.found.get_or_try_init(find).await
    }

    /// The first toolchain that will do, or else what is wrong with the first that there is.
    async fn locate(&self) -> Result<L> {
        let programs = match &self.settings.toolchain {
            Some(path) if path.components().count() > 1 => vec![std::path::absolute(path)?],
            Some(name) => host::find(&[&name.to_string_lossy()]),
            None => host::find(L::PROGRAMS),
        };
        let mut first_error = None;
        for program in programs {
            match L::locate(&program).await {
                Ok(language) => return Ok(language),
                Err(error) => {
                    first_error.get_or_insert(error.context(program.display().to_string()))
                }
            };
        }
        let name = self.settings.toolchain.clone().unwrap_or_else(|| L::PROGRAMS[0].into());
        Err(first_error.unwrap_or_else(|| anyhow!("there is no `{}` on PATH", name.display())))
    }

    async fn builder<'a>(&'a self, sandbox: &'a dyn Sandbox) -> Result<(&'a L, Builder<'a>)> {
        let (language, cache) = self.toolchain().await?;
        Ok((
            language,
            Builder { sandbox, cache, registry: self.settings.packages.registry.as_deref() },
        ))
    }

    /// Also gives the imports that were refused.
    async fn build(
        &self,
        sandbox: &dyn Sandbox,
        submission: Submission<'_>,
        pins: &[String],
    ) -> Result<(BuildResult, Vec<String>)> {
        let built = self.build_once(sandbox, submission, pins).await?;
        // A completion can make its compiler say anything, so a failure that may be ours is settled
        // by a program that is known to be right.
        if let Err(rejected) = &built.0
            && rejected.status == Status::CompileError
            && !names_a_source(&rejected.messages)
        {
            self.check(sandbox).await?;
        }
        Ok(built)
    }

    async fn build_once(
        &self,
        sandbox: &dyn Sandbox,
        submission: Submission<'_>,
        pins: &[String],
    ) -> Result<(BuildResult, Vec<String>)> {
        let (language, builder) = self.builder(sandbox).await?;
        let given = [submission.preamble, submission.starter].map(Option::unwrap_or_default);
        let sources = [submission.code, given[0], given[1], submission.tests()];
        let imports = sources.iter().flat_map(|source| language.imports(source)).collect();
        let resolved = self.resolver.provide(language, &builder, imports, pins).await?;
        let submission = Submission { packages: resolved.folder.as_deref(), ..submission };
        Ok((self.tests.build(language, &builder, &submission).await?, resolved.refused))
    }
}

impl<'a, L> BuiltProgram<'a, L> {
    fn new(artifact: Artifact, sandbox: &'a dyn Sandbox) -> Self {
        Self { artifact, sandbox, language: PhantomData }
    }
}

#[async_trait]
impl<L: Language> Runnable for BuiltProgram<'_, L> {
    /// Each run has a workspace of its own, so that none sees what another left.
    async fn run(&self, stdin: &[u8], limits: &Limits) -> Result<Run> {
        let Artifact { files, argv, env, spec, harness_processes, trivial, .. } = &self.artifact;
        let workspace = self.sandbox.open(spec).await?;
        let program = argv.first().and_then(|program| program.strip_prefix("./"));
        for (name, contents) in files {
            if program == Some(name) || name == Artifact::COMPLETION {
                workspace.put_program(name, contents).await?;
            } else {
                workspace.put(name, contents).await?;
            }
        }
        let mut command = Command::new(argv, limits);
        command.env = env.clone();
        command.stdin = [&self.artifact.stdin, stdin].concat();
        command.limits.processes = limits.processes.saturating_add(*harness_processes);
        command.forkable = self.artifact.forkable;
        let outcome = workspace.exec(&command).await?;
        workspace.close().await?;
        let mut run = Run::new(outcome, *trivial, L::OUT_OF_MEMORY);
        L::inspect(&mut run, limits)?;
        Ok(run)
    }
}

/// Whether messages point into a file that we gave the compiler, as `main.rs:3` or `main.cs(3,1)` do.
fn names_a_source(messages: &str) -> bool {
    messages.split("main.").skip(1).any(|rest| {
        rest.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '.')
            .starts_with([':', '('])
    })
}

/// Whether a disk is the cause, and not the toolchain.
fn is_disk_error(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem))
}

fn advice<L: Language>() -> String {
    format!(
        "Install {}, run scripts/toolchains.sh, or set `executors.{}.{}` to its path",
        L::INSTALL_ADVICE,
        L::NAMES[0],
        L::TOOLCHAIN_KEY
    )
}

/// A note for a failure that names an import which was refused.
fn refusal<L: Language>(refused: &[String], failure: &str) -> String {
    let named = |import: &&String| failure.contains(import.split('.').next().unwrap_or_default());
    refused.iter().find(named).map_or(String::new(), |import| {
        let import = crate::judge::excerpt(import);
        format!(" (`executors.{}.packages` does not provide `{import}`)", L::NAMES[0])
    })
}

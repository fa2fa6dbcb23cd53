//! Running completions, and what that shows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::compare::Comparison;
use crate::{Limits, Outcome, Sandbox};

/// How a completion fared. A failure of ours is an error, never a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It ran, and passed every test.
    Ok,
    /// It ran, and gave a wrong result.
    WrongAnswer,
    /// The reply held no code.
    NoCode,
    /// It does not compile or parse.
    CompileError,
    /// It crashed, or left before it had given a result.
    RuntimeError,
    /// It ran out of time.
    Timeout,
    /// It ran out of memory.
    MemoryLimit,
    /// It printed too much, or filled its workspace.
    OutputLimit,
}

/// The result of testing a completion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// `Ok` only if every test passed.
    pub status: Status,
    /// Tests passed.
    pub passed: usize,
    /// Tests in all.
    pub total: usize,
    /// What a task's own verifier gave, in place of the share of tests passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Every number that the verifier gave, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    /// Whether the completion compiles or parses.
    pub compiled: bool,
    /// Whether it makes no attempt: nothing but comments, imports, stubs or constants.
    pub trivial: bool,
    /// Whether it ran in one process with its assertions, where it could have cheated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared_process: bool,
    /// The language that it ran as, if there was code.
    pub language: Option<String>,
    /// The first failure, in a few lines, for people.
    pub detail: String,
    /// The first failure, if that is one of [`Tests::Stdio`].
    #[serde(skip)]
    pub failed_case: Option<FailedCase>,
    /// The start of the compiler's messages, if it does not compile.
    #[serde(skip)]
    pub diagnostics: String,
    /// The program that was tested; see [`Executor::whole_program`].
    #[serde(skip)]
    pub source: String,
    /// Time spent running it, without queueing.
    pub seconds: f64,
    /// The CPU time of its slowest run. Like the next, it is left out of logs, which should repeat.
    #[serde(skip)]
    pub cpu_seconds: f64,
    /// The peak resident memory of its largest run.
    #[serde(skip)]
    pub peak_mib: f64,
}

/// A test case that a program did not pass.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCase {
    /// Among the task's cases, from 0.
    pub index: usize,
    /// What the program did, in a few words.
    pub reason: String,
}

/// A completion with its tests.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Program<'a> {
    /// The source.
    pub code: &'a str,
    /// What it must pass.
    pub tests: &'a Tests,
    /// What each run may use.
    pub limits: &'a Limits,
    /// How far a float may be from the expected one, absolutely or relatively.
    pub float_tolerance: f64,
    /// Whether printed words match in any letter case.
    pub ignore_case: bool,
    /// How what it prints is held against a case's output.
    pub comparison: Comparison,
    /// Python that a dataset's own harness runs before every completion, such as its imports.
    pub preamble: Option<&'a str>,
    /// Code that the task gives, up to where a function's body starts. The completion may go on from
    /// there, or write that function whole.
    pub starter: Option<&'a str>,
    /// The function that the tests are about, if it is known.
    pub entry_point: Option<&'a str>,
    /// Judges each case's result, in place of a comparison with its output.
    pub checker: Option<Checker<'a>>,
    /// The versions that the task needs of allowed packages, each as `NAME@VERSION`.
    pub packages: &'a [String],
    /// Varies what an executor fixes so that verdicts repeat, such as Python's hashes. A program
    /// whose results change with it is not deterministic.
    pub seed: u16,
}

/// A task's own judge: a function `check(input, expected, output)` of three strings, which returns
/// true for a right result. It runs apart from the completion.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Checker<'a> {
    /// The source.
    pub code: &'a str,
    /// Its language.
    pub executor: &'a dyn Executor,
}

/// The three kinds of test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tests {
    /// The program reads each input, and must print its output.
    Stdio(Vec<Case>),
    /// A function is called with each input, a JSON array, and must return its output, as JSON.
    Calls {
        /// The function's name.
        entry_point: String,
        /// Kept as JSON text, so that numbers keep every digit.
        cases: Vec<Case>,
    },
    /// Assertions in the completion's language, which count as one test.
    Asserts(String),
}

/// One input, and the output that it must give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Case {
    /// Given to the completion.
    pub input: String,
    /// Never given to the completion.
    pub output: String,
}

/// One run of a program, with no tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Execution {
    /// How it ended.
    pub status: Status,
    /// `None` if it was killed.
    pub exit_code: Option<i32>,
    /// What it printed, up to the limit.
    pub stdout: String,
    /// What it printed on stderr, up to the limit.
    pub stderr: String,
    /// How long it ran.
    pub seconds: f64,
    /// Its peak resident memory.
    pub peak_mib: f64,
}

/// A toolchain on this machine. The default is one that lies in the system's folders.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Installation {
    /// Its version and place.
    pub identity: String,
    /// The folders with its programs, for `PATH`.
    pub path: Vec<PathBuf>,
    /// What those must be able to read.
    pub readable: Vec<PathBuf>,
}

/// Knows a language, and not where it runs. Building one must be quick, and need no toolchain.
///
/// Nothing that a completion does is an error, and no failure of ours is a [`Verdict`].
///
/// ```
/// use anyhow::Result;
/// use rlcore::{Command, Execution, Executor, Limits, Program, Sandbox, SandboxSpec};
/// use rlcore::{Status, Tests, Verdict};
///
/// struct Shell;
///
/// #[async_trait::async_trait]
/// impl Executor for Shell {
///     fn names(&self) -> &[&str] {
///         &["sh"]
///     }
///
///     async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
///         self.exec(sandbox, "true", b"", &Limits::default()).await.map(drop)
///     }
///
///     async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
///         let Tests::Stdio(cases) = program.tests else {
///             return Err(rlcore::bad_input!("shell tasks need `input` and `output`"));
///         };
///         let mut passed = 0;
///         for case in cases {
///             let ran = self.exec(sandbox, program.code, case.input.as_bytes(), program.limits);
///             let ran = ran.await?;
///             passed += usize::from(ran.status == Status::Ok && ran.stdout == case.output);
///         }
///         let status = if passed == cases.len() { Status::Ok } else { Status::WrongAnswer };
///         Ok(Verdict::new(status, passed, cases.len()))
///     }
///
///     async fn exec(
///         &self, sandbox: &dyn Sandbox, code: &str, stdin: &[u8], limits: &Limits,
///     ) -> Result<Execution> {
///         let workspace = sandbox.open(&SandboxSpec::default()).await?;
///         workspace.put("main.sh", code.as_bytes()).await?;
///         let mut command = Command::new(["sh", "main.sh"], limits);
///         command.stdin = stdin.to_vec();
///         let outcome = workspace.exec(&command).await?;
///         workspace.close().await?;
///         Ok(outcome.into())
///     }
/// }
/// ```
#[async_trait]
pub trait Executor: Send + Sync {
    /// The language's name, then its aliases, in lower case.
    fn names(&self) -> &[&str];

    /// Whether `language` is one of [`Executor::names`], in any letter case.
    fn supports(&self, language: &str) -> bool {
        self.names().iter().any(|name| name.eq_ignore_ascii_case(language.trim()))
    }

    /// The toolchain that was found, for `temper doctor`.
    async fn describe(&self) -> Result<String> {
        Ok("found".into())
    }

    /// Where the toolchain is, for a task that runs its programs from a shell.
    async fn installation(&self) -> Result<Installation> {
        Ok(Installation::default())
    }

    /// Fails, with advice, unless the toolchain works in `sandbox`.
    async fn check(&self, sandbox: &dyn Sandbox) -> Result<()>;

    /// Looks over tasks' tests before any completion meets them. Returns the index of the first that
    /// could never run, with the reason.
    async fn find_broken(
        &self,
        _sandbox: &dyn Sandbox,
        _tests: &[&Tests],
    ) -> Result<Option<(usize, String)>> {
        Ok(None)
    }

    /// Why these assertions would share a process with the completion, which could then cheat. `None`
    /// if they are kept from it. It needs no toolchain.
    fn shared_process_reason(&self, _tests: &str, _starter: Option<&str>) -> Option<String> {
        None
    }

    /// Code that does nothing, which no task should accept: a function of this name, or else a
    /// whole program.
    fn stub_code(&self, _function: Option<&str>) -> String {
        String::new()
    }

    /// A function or class of this name, whose results say yes to whatever assertions ask of them.
    /// `None` where the types rule that out.
    fn always_equal_stub(&self, _name: &str) -> Option<String> {
        None
    }

    /// The completion as one source file, with what its starter and preamble add. Where those are
    /// files of their own, it is the completion alone.
    fn whole_program(&self, program: &Program<'_>) -> String {
        program.code.into()
    }

    /// Tests a completion. Results are compared where the completion cannot reach.
    async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict>;

    /// Runs a whole program once.
    async fn exec(
        &self,
        sandbox: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution>;
}

impl Verdict {
    /// A verdict on a completion that did not compile, until its other fields say otherwise.
    pub fn new(status: Status, passed: usize, total: usize) -> Self {
        Self {
            status,
            passed,
            total,
            score: None,
            rewards: BTreeMap::new(),
            compiled: false,
            trivial: false,
            shared_process: false,
            language: None,
            detail: String::new(),
            failed_case: None,
            diagnostics: String::new(),
            source: String::new(),
            seconds: 0.0,
            cpu_seconds: 0.0,
            peak_mib: 0.0,
        }
    }
}

impl<'a> Program<'a> {
    /// A program whose floats may be off by 1e-6.
    pub fn new(code: &'a str, tests: &'a Tests, limits: &'a Limits) -> Self {
        let entry_point = match tests {
            Tests::Calls { entry_point, .. } => Some(entry_point.as_str()),
            _ => None,
        };
        Self {
            code,
            tests,
            limits,
            float_tolerance: 1e-6,
            ignore_case: false,
            comparison: Comparison::Tokens,
            preamble: None,
            starter: None,
            entry_point,
            checker: None,
            packages: &[],
            seed: 0,
        }
    }

    /// Whether `stdout` is right where `expected` is recorded, by this program's rules.
    pub fn accepts_output(&self, expected: &str, stdout: &[u8]) -> bool {
        if self.ignore_case {
            let (expected, stdout) = (expected.to_ascii_lowercase(), stdout.to_ascii_lowercase());
            return self.comparison.accepts(&expected, &stdout, self.float_tolerance);
        }
        self.comparison.accepts(expected, stdout, self.float_tolerance)
    }
}

impl<'a> Checker<'a> {
    /// A checker from its parts.
    pub fn new(code: &'a str, executor: &'a dyn Executor) -> Self {
        Self { code, executor }
    }
}

impl std::fmt::Debug for Checker<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checker").field("code", &self.code).finish_non_exhaustive()
    }
}

impl Tests {
    /// How many tests a verdict counts.
    pub fn count(&self) -> usize {
        match self {
            Self::Stdio(cases) | Self::Calls { cases, .. } => cases.len(),
            Self::Asserts(_) => 1,
        }
    }
}

impl From<Outcome> for Execution {
    fn from(outcome: Outcome) -> Self {
        let Outcome { status, exit_code, seconds, peak_mib, .. } = outcome;
        let stdout = String::from_utf8_lossy(&outcome.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&outcome.stderr).into_owned();
        Self { status, exit_code, stdout, stderr, seconds, peak_mib }
    }
}

impl Case {
    /// A case from its parts.
    pub fn new(input: impl Into<String>, output: impl Into<String>) -> Self {
        Self { input: input.into(), output: output.into() }
    }
}

//! The Python executor.
//!
//! Each run starts one interpreter on a harness. The harness inspects the answer and reports on it
//! before any of the answer runs; what comes after that report is the answer's word, and is judged
//! here.

mod grade;
mod harness;
mod interpreter;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::{
    Context, Execution, Executor, Limits, Plugin, Program, Sandbox, Status, Tests, Verdict,
    bad_input, ensure_input,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use self::grade::Grader;
use self::harness::{Harness, Mode};
use self::interpreter::Interpreter;

const NAMES: [&str; 3] = ["python", "py", "python3"];

/// The `executors.python` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PythonConfig {
    /// Python 3.11 or later: a path, or a name on `PATH`.
    pub interpreter: PathBuf,
}

rlcore::register!(dyn Executor, "python", PythonConfig);

struct Python {
    config: PythonConfig,
    harness: OnceCell<Harness>,
}

impl PythonConfig {
    /// Builds the executor, which looks for its interpreter when it is first used.
    pub fn init(self) -> Box<dyn Executor> {
        Box::new(Python { config: self, harness: OnceCell::new() })
    }
}

impl Default for PythonConfig {
    fn default() -> Self {
        Self { interpreter: "python3".into() }
    }
}

impl Plugin<dyn Executor> for PythonConfig {
    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(self.init())
    }
}

impl Python {
    async fn harness(&self, sandbox: &dyn Sandbox) -> Result<&Harness> {
        let compile = || async {
            Harness::compile(Interpreter::locate(&self.config.interpreter).await?, sandbox).await
        };
        self.harness.get_or_try_init(compile).await
    }
}

#[async_trait]
impl Executor for Python {
    fn names(&self) -> &[&str] {
        &NAMES
    }

    async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        // These two are extension modules in most builds, so they show that libraries load.
        let ran = self.exec(sandbox, "import _json, math", b"", &Limits::default()).await?;
        ensure!(
            ran.status == Status::Ok,
            "Python cannot load its standard library in the sandbox. {}\n{}",
            interpreter::ADVICE,
            ran.stderr.trim()
        );
        Ok(())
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
        let mut limits = Limits::default();
        (limits.seconds, limits.memory_mib) = (600.0, 8192);
        let ran = self
            .exec(
                sandbox,
                include_str!("harness/syntax.py"),
                &serde_json::to_vec(&sources)?,
                &limits,
            )
            .await?;
        ensure!(
            ran.status == Status::Ok,
            "Python could not read the tasks' tests: {}",
            ran.stderr.trim()
        );
        let Some((index, error)) = ran.stdout.trim().split_once(' ') else { return Ok(None) };
        Ok(Some((index.parse()?, format!("`tests` is not valid Python: {error}"))))
    }

    async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        ensure_input!(program.tests.count() > 0, "the task has no cases, so anything would pass");
        let grader = Grader::new(self.harness(sandbox).await?, sandbox, program);
        match program.tests {
            Tests::Stdio(cases) => grader.stdio(cases).await,
            Tests::Calls { entry_point, cases } => grader.calls(entry_point, cases).await,
            Tests::Asserts(tests) => grader.asserts(tests).await,
            _ => Err(bad_input!("the Python executor does not know this kind of test")),
        }
    }

    async fn exec(
        &self,
        sandbox: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        let harness = self.harness(sandbox).await?;
        Ok(harness.run(sandbox, Mode::Script, code, stdin, limits).await?.outcome.into())
    }
}

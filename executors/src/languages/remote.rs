//! Judging completions on a service that builds and runs one source file with its own toolchain.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Limits, Outcome, Program, Sandbox, Status, Verdict, bad_input};

use super::interface::{StandaloneProgram, Submission, TestMode};
use super::{cpp, go, javascript, python, rust};
use crate::judge::{Grader, Run, Runnable, first_error};

/// Builds and runs programs of one language.
#[async_trait]
pub trait RemoteRunner: Sync {
    /// If `program` does not build, that is `CompileError`, with the messages as stderr.
    async fn run(
        &self,
        program: &StandaloneProgram,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Outcome>;
}

struct RemoteProgram<'a> {
    runner: &'a dyn RemoteRunner,
    language: &'a str,
    submission: Submission<'a>,
    completion: StandaloneProgram,
}

impl StandaloneProgram {
    /// Tests a completion on `runner`. Only the task's checker, if it has one, runs in `sandbox`.
    pub async fn judge(
        language: &str,
        runner: &dyn RemoteRunner,
        sandbox: &dyn Sandbox,
        program: &Program<'_>,
    ) -> Result<Verdict> {
        let grader = Grader::new(language, sandbox, program)?;
        let submission = Submission::new(program, grader.mode());
        let completion = standalone(language, &submission)?;
        grader.grade(&RemoteProgram { runner, language, submission, completion }).await
    }
}

impl RemoteProgram<'_> {
    /// The inner error is the harness's report that is missing.
    async fn once(
        &self,
        sent: &StandaloneProgram,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Result<Run>> {
        let stdin = [sent.stdin.as_bytes(), stdin].concat();
        let outcome = self.runner.run(sent, &stdin, limits).await?;
        let mut run = Run::new(outcome, sent.trivial, sent.out_of_memory);
        if run.outcome.status == Status::CompileError {
            run.error = first_error(&String::from_utf8_lossy(&run.outcome.stderr));
            (run.compiled, run.trivial) = (false, false);
            return Ok(Ok(run));
        }
        Ok((sent.inspect)(&mut run, limits).map(|()| run))
    }
}

#[async_trait]
impl Runnable for RemoteProgram<'_> {
    /// A completion can make a service drop the harness's report, as by printing what is not UTF-8.
    /// It is to blame if that happens again, while an empty completion keeps its report.
    async fn run(&self, stdin: &[u8], limits: &Limits) -> Result<Run> {
        if let Ok(run) = self.once(&self.completion, stdin, limits).await? {
            return Ok(run);
        }
        let empty =
            standalone(self.language, &Submission { code: "", starter: None, ..self.submission })?;
        self.once(&empty, stdin, limits).await??;
        Ok(self.once(&self.completion, stdin, limits).await?.unwrap_or_else(|_| {
            let mut run = Run::new(Outcome::new(Status::RuntimeError), true, &[]);
            run.error = "what it printed on stderr could not be read".into();
            run
        }))
    }
}

/// A completion as source for the service's toolchain, where its language and kind of test allow
/// that.
fn standalone(language: &str, submission: &Submission<'_>) -> Result<StandaloneProgram> {
    let program = match (language, submission.mode) {
        ("python", _) => python::standalone(submission),
        ("cpp", TestMode::Script) => Some(cpp::standalone(submission)),
        ("go", TestMode::Script) => Some(go::standalone(submission)),
        ("javascript", TestMode::Script) => Some(javascript::standalone(submission)),
        ("rust", TestMode::Script) => rust::standalone(submission),
        _ => None,
    };
    program.ok_or_else(|| bad_input!("this kind of test in {language} needs a sandbox of Temper's"))
}

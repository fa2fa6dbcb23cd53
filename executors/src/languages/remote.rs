//! Judging answers on a service that builds and runs one source file with its own toolchain.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Limits, Outcome, Program, Sandbox, Status, Verdict, bad_input};

use super::interface::{Job, Mode, Portable};
use super::{cpp, go, javascript, python, rust};
use crate::judge::{Grader, Run, Subject, first_error};

/// Builds and runs programs of one language.
#[async_trait]
pub trait Service: Sync {
    /// If `program` does not build, that is `CompileError`, with the messages as stderr.
    async fn run(&self, program: &Portable, stdin: &[u8], limits: &Limits) -> Result<Outcome>;
}

struct Sent<'a> {
    service: &'a dyn Service,
    language: &'a str,
    job: Job<'a>,
    answer: Portable,
}

impl Portable {
    /// Tests an answer on `service`. Only the task's checker, if it has one, runs in `sandbox`.
    pub async fn judge(
        language: &str,
        service: &dyn Service,
        sandbox: &dyn Sandbox,
        program: &Program<'_>,
    ) -> Result<Verdict> {
        let grader = Grader::new(language, sandbox, program)?;
        let job = Job::new(program, grader.mode());
        let answer = portable(language, &job)?;
        grader.grade(&Sent { service, language, job, answer }).await
    }
}

impl Sent<'_> {
    /// The inner error is the harness's report that is missing.
    async fn once(&self, sent: &Portable, stdin: &[u8], limits: &Limits) -> Result<Result<Run>> {
        let stdin = [sent.stdin.as_bytes(), stdin].concat();
        let outcome = self.service.run(sent, &stdin, limits).await?;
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
impl Subject for Sent<'_> {
    /// An answer can make a service drop the harness's report, as by printing what is not UTF-8.
    /// It is to blame if that happens again, while an empty answer keeps its report.
    async fn run(&self, stdin: &[u8], limits: &Limits) -> Result<Run> {
        if let Ok(run) = self.once(&self.answer, stdin, limits).await? {
            return Ok(run);
        }
        let empty = portable(self.language, &Job { code: "", starter: None, ..self.job })?;
        self.once(&empty, stdin, limits).await??;
        Ok(self.once(&self.answer, stdin, limits).await?.unwrap_or_else(|_| {
            let mut run = Run::new(Outcome::new(Status::RuntimeError), true, &[]);
            run.error = "what it printed on stderr could not be read".into();
            run
        }))
    }
}

/// An answer as source for the service's toolchain, where its language and kind of test allow that.
fn portable(language: &str, job: &Job<'_>) -> Result<Portable> {
    let program = match (language, job.mode) {
        ("python", _) => python::portable(job),
        ("cpp", Mode::Script) => Some(cpp::portable(job)),
        ("go", Mode::Script) => Some(go::portable(job)),
        ("javascript", Mode::Script) => Some(javascript::portable(job)),
        ("rust", Mode::Script) => rust::portable(job),
        _ => None,
    };
    program.ok_or_else(|| bad_input!("this kind of test in {language} needs a sandbox of Temper's"))
}

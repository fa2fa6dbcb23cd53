//! Judging answers on a service that builds and runs one source file with its own toolchain.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Limits, Outcome, Program, Sandbox, Status, Verdict, bad_input};

use super::report::first_error;
use super::{Grader, Run, Subject};
use crate::language::Job;
use crate::languages;

/// An answer with its harness, as source that needs nothing of this machine.
pub struct Portable {
    /// The program.
    pub code: String,
    /// What must lie in its working folder, by name.
    pub files: Vec<(&'static str, String)>,
    /// Given to the harness, before any other input.
    pub(crate) stdin: String,
    pub(crate) trivial: bool,
    pub(crate) out_of_memory: &'static [&'static str],
    /// Reads whatever more the harness reports.
    pub(crate) inspect: fn(&mut Run, &Limits) -> Result<()>,
}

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
    /// Source that is sent as it is.
    pub fn new(code: String) -> Self {
        let (files, stdin, trivial, out_of_memory) = Default::default();
        Self { code, files, stdin, trivial, out_of_memory, inspect: |_, _| Ok(()) }
    }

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

fn portable(language: &str, job: &Job<'_>) -> Result<Portable> {
    languages::portable(language, job)
        .ok_or_else(|| bad_input!("this kind of test in {language} needs a sandbox of Temper's"))
}

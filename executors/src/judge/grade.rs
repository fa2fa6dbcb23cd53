//! Verdicts for the three kinds of test.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::{
    Case, Checker, Limits, Program, Sandbox, Status, Tests, Verdict, bad_input, ensure_input,
};

use super::assert_report::AssertReport;
use super::report::{Run, first_error};
use super::{LiteralAsserts, TestMode, Value, excerpt, without_run_ids};

/// How much more time tests get whose many calls each cross to the completion's process.
const BUSY_FACTOR: f64 = 10.0;

/// A completion that was built for [`Grader::mode`].
#[async_trait]
pub(crate) trait Runnable: Sync {
    async fn run(&self, stdin: &[u8], limits: &Limits) -> Result<Run>;
}

/// Builds a verdict from one test after another. The first failure gives its status and detail.
pub(crate) struct Grader<'a> {
    sandbox: &'a dyn Sandbox,
    program: &'a Program<'a>,
    mode: TestMode<'a>,
    cases: &'a [Case],
    limits: Limits,
    verdict: Verdict,
}

impl<'a> Grader<'a> {
    /// Refuses a broken task, so that it is never blamed on the completion.
    pub(crate) fn new(
        language: &str,
        sandbox: &'a dyn Sandbox,
        program: &'a Program<'a>,
    ) -> Result<Self> {
        ensure_input!(program.tests.count() > 0, "the task has no cases, so anything would pass");
        let (mode, cases) = match program.tests {
            Tests::Stdio(cases) => (TestMode::Script, cases.as_slice()),
            Tests::Calls { entry_point, cases } => {
                let arities = (1..).zip(cases).map(arity).collect::<Result<Vec<_>>>()?;
                (TestMode::Calls { name: entry_point, arity: arities[0] }, cases.as_slice())
            }
            Tests::Asserts(tests) => {
                // Its keys come from the system's source of randomness.
                (TestMode::Asserts { tests, secret: RandomState::new().hash_one(0) >> 1 }, &[][..])
            }
            _ => return Err(bad_input!("the {language} executor does not know this kind of test")),
        };
        let mut verdict = Verdict::new(Status::Ok, 0, program.tests.count());
        verdict.language = Some(language.into());
        // A right completion must have room to print, whatever the limit.
        let sizes = cases.iter().map(|case| case.output.len() as u64 >> 10);
        let needed_kib =
            if let TestMode::Script = mode { sizes.max().unwrap_or(0) } else { sizes.sum() };
        let mut limits = program.limits.clone();
        limits.output_kib = limits.output_kib.max(4 * needed_kib);
        Ok(Self { sandbox, program, mode, cases, limits, verdict })
    }

    pub(crate) fn mode(&self) -> TestMode<'a> {
        self.mode
    }

    /// The verdict on a completion that is not run.
    pub(crate) fn reject(mut self, status: Status, messages: &str) -> Verdict {
        self.count(status, &first_error(messages));
        self.verdict.diagnostics = diagnostics(messages);
        self.verdict
    }

    pub(crate) async fn grade(mut self, runnable: &dyn Runnable) -> Result<Verdict> {
        match self.mode {
            TestMode::Script => self.stdio(runnable).await?,
            TestMode::Calls { name, .. } => self.calls(runnable, name).await?,
            TestMode::Asserts { secret, .. } => self.asserts(runnable, secret).await?,
        }
        Ok(self.verdict)
    }

    /// `None` if the assertions must be run after all. `runnable` was built for calls.
    pub(crate) async fn grade_literal_asserts(
        mut self,
        literal_asserts: &LiteralAsserts<'_>,
        runnable: &dyn Runnable,
    ) -> Result<Option<Verdict>> {
        if let Some(run) = self.run(runnable, &literal_asserts.request()?).await? {
            let Some((status, what)) = literal_asserts.judge(&run, &self.limits) else {
                return Ok(None);
            };
            self.count(status, &what);
        }
        Ok(Some(self.verdict))
    }

    async fn stdio(&mut self, runnable: &dyn Runnable) -> Result<()> {
        for (number, case) in (1..).zip(self.cases) {
            let Some(run) = self.run(runnable, &case.input).await? else { break };
            let found = String::from_utf8_lossy(&run.outcome.stdout);
            let same = || self.program.accepts_output(&case.output, &run.outcome.stdout);
            let (status, what) = if run.outcome.status != Status::Ok {
                run.ending(&self.limits)
            } else if self.checked(case, &found).await?.unwrap_or_else(same) {
                (Status::Ok, String::new())
            } else {
                let found = excerpt(&found);
                let expected = excerpt(&case.output);
                (Status::WrongAnswer, format!("printed `{found}`, expected `{expected}`"))
            };
            if status != Status::Ok && self.verdict.status == Status::Ok {
                let reason = without_run_ids(&what);
                self.verdict.failed_case = Some(rlcore::FailedCase { index: number - 1, reason });
            }
            self.count(status, &format!("case {number}: {what}"));
            if status == Status::Timeout {
                break;
            }
        }
        Ok(())
    }

    /// One process takes all the cases. If it crashes, another takes those that follow. The time
    /// limit is for each case, so one that had to share it is run again, first in a new process.
    async fn calls(&mut self, runnable: &dyn Runnable, name: &str) -> Result<()> {
        let mut waiting = self.cases;
        while !waiting.is_empty() {
            let inputs: Vec<_> = waiting.iter().map(|case| case.input.as_str()).collect();
            let Some(run) = self.run(runnable, &format!("[{}]", inputs.join(","))).await? else {
                break;
            };
            let (trusted, goes_on) = match run.outcome.status {
                // Where we stopped it, how far it had got is a matter of chance.
                Status::MemoryLimit if run.error.is_empty() => (0, false),
                Status::OutputLimit => (0, false),
                Status::Timeout => (waiting.len() - 1, false),
                _ => (waiting.len(), true),
            };
            let mut reports = run.reports().into_iter().take(trusted);
            let first_count = waiting.len();
            while let Some((case, rest)) = waiting.split_first() {
                let report = reports.next();
                let shared_time = waiting.len() < first_count;
                if report.is_none() && shared_time && run.outcome.status == Status::Timeout {
                    break;
                }
                let (status, what) = match &report {
                    Some((word, text)) => self.judge_call(&run, case, word, text).await?,
                    None => run.ending(&self.limits),
                };
                let list = case.input.trim();
                self.count(
                    status,
                    &format!("{name}({}) {what}", excerpt(&list[1..list.len() - 1])),
                );
                waiting = rest;
                match report {
                    Some((word, _)) if word == "unloaded" => return Ok(()),
                    Some(_) => {}
                    None if goes_on => break,
                    None => return Ok(()),
                }
            }
        }
        Ok(())
    }

    async fn asserts(&mut self, runnable: &dyn Runnable, secret: u64) -> Result<()> {
        let Some(mut run) = self.run(runnable, "").await? else { return Ok(()) };
        let mut report = AssertReport::read(&run, secret);
        if run.outcome.status == Status::Timeout && report.is_busy {
            self.limits.seconds *= BUSY_FACTOR;
            let Some(again) = self.run(runnable, "").await? else { return Ok(()) };
            run = again;
            report = AssertReport::read(&run, secret);
        }
        let (status, what) = report.ending(&run, &self.limits);
        self.count(status, &what);
        if let Some((passed, total)) = report.counts {
            // What fails may be no test, but a class's clean-up.
            self.verdict.total = total.max(passed + usize::from(status != Status::Ok));
            self.verdict.passed = passed;
        }
        Ok(())
    }

    /// Runs the completion once. `None` if it did not compile, which settles the verdict.
    async fn run(&mut self, runnable: &dyn Runnable, stdin: &str) -> Result<Option<Run>> {
        let run = runnable.run(stdin.as_bytes(), &self.limits).await?;
        let verdict = &mut self.verdict;
        verdict.seconds += run.outcome.seconds;
        verdict.cpu_seconds = verdict.cpu_seconds.max(run.outcome.cpu_seconds);
        verdict.peak_mib = verdict.peak_mib.max(run.outcome.peak_mib);
        verdict.compiled |= run.compiled;
        verdict.trivial |= run.trivial;
        if !run.compiled {
            verdict.diagnostics = diagnostics(&String::from_utf8_lossy(&run.outcome.stderr));
            let (status, what) = run.ending(&self.limits);
            self.count(status, &what);
        }
        Ok(run.compiled.then_some(run))
    }

    async fn judge_call(
        &self,
        run: &Run,
        case: &Case,
        word: &str,
        text: &str,
    ) -> Result<(Status, String)> {
        if word == "value" {
            let same = || {
                let both = Value::parse(&case.output).zip(Value::parse(text));
                both.is_some_and(|(expected, found)| {
                    expected.accepts(&found, self.program.float_tolerance)
                })
            };
            if self.checked(case, text).await?.unwrap_or_else(same) {
                return Ok((Status::Ok, String::new()));
            }
        }
        let shown = excerpt(text);
        Ok(match word {
            "value" | "object" => (
                Status::WrongAnswer,
                format!("returned {shown}, expected {}", excerpt(&case.output)),
            ),
            "raised" => (run.status_of(text), format!("raised {shown}")),
            "unloaded" => (run.status_of(text), format!("was not called: {shown}")),
            _ => (Status::RuntimeError, "gave no result".into()),
        })
    }

    /// What the task's checker says of `found`, if there is one.
    async fn checked(&self, case: &Case, found: &str) -> Result<Option<bool>> {
        let Some(checker) = self.program.checker else { return Ok(None) };
        let verdict = self.run_checker(checker, case, found).await?;
        // Nonsense may well crash a checker. It is the completion's fault if the checker can read
        // the expected output.
        if !matches!(verdict.status, Status::Ok | Status::WrongAnswer) {
            let control = self.run_checker(checker, case, &case.output).await?;
            ensure!(
                control.status == Status::Ok,
                "the task's checker is broken: {}",
                control.detail
            );
        }
        Ok(Some(verdict.status == Status::Ok))
    }

    async fn run_checker(&self, checker: Checker<'_>, case: &Case, found: &str) -> Result<Verdict> {
        let arguments = serde_json::to_string(&[&case.input, &case.output, found])?;
        let cases = vec![Case::new(arguments, "true")];
        let tests = Tests::Calls { entry_point: "check".into(), cases };
        let mut limits = Limits::default();
        limits.seconds = self.program.limits.seconds.max(10.0);
        limits.memory_mib = 2048;
        checker.executor.run(self.sandbox, &Program::new(checker.code, &tests, &limits)).await
    }

    fn count(&mut self, status: Status, detail: &str) {
        if status == Status::Ok {
            self.verdict.passed += 1;
        } else if self.verdict.status == Status::Ok {
            self.verdict.status = status;
            self.verdict.detail = without_run_ids(detail);
        }
    }
}

/// As much of a compiler's messages as a model should be shown.
fn diagnostics(messages: &str) -> String {
    without_run_ids(&messages.trim().chars().take(1500).collect::<String>())
}

/// How many arguments a case has. Both of its halves must be JSON.
fn arity((number, case): (usize, &Case)) -> Result<usize> {
    ensure_input!(
        Value::parse(&case.output).is_some(),
        "case {number}: `expected` must be JSON, but is `{}`",
        excerpt(&case.output)
    );
    match Value::parse(&case.input) {
        Some(Value::List(arguments)) => Ok(arguments.len()),
        _ => Err(bad_input!(
            "case {number}: `args` must be a JSON array, but is `{}`",
            excerpt(&case.input)
        )),
    }
}

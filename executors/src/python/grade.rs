//! Verdicts for the three kinds of test.

use anyhow::Result;
use rlcore::{Case, Limits, Program, Sandbox, Status, Verdict, bad_input, ensure_input};

use super::NAMES;
use super::harness::{Harness, Mode, Run};
use crate::judge::{Tally, Value, describe, excerpt, same_tokens};

/// The exit codes of `temper_asserts.py`, which the answer's process has no way to set.
const ASSERTS_PASSED: i32 = 40;
const ASSERT_FAILED: i32 = 41;

pub(super) struct Grader<'a> {
    harness: &'a Harness,
    sandbox: &'a dyn Sandbox,
    program: &'a Program<'a>,
    tally: Tally,
}

impl<'a> Grader<'a> {
    pub(super) fn new(
        harness: &'a Harness,
        sandbox: &'a dyn Sandbox,
        program: &'a Program<'a>,
    ) -> Self {
        Self { harness, sandbox, program, tally: Tally::new(NAMES[0], program.tests.count()) }
    }

    pub(super) async fn stdio(mut self, cases: &[Case]) -> Result<Verdict> {
        let Program { limits, float_tolerance, .. } = *self.program;
        for (number, case) in (1..).zip(cases) {
            let Some(run) = self.run(Mode::Script, &case.input, limits).await? else { break };
            let (status, stdout) = (run.outcome.status, &run.outcome.stdout);
            if status != Status::Ok {
                let crashed = status == Status::RuntimeError && run.outcome.exit_code == Some(1);
                let error = Some(run.last_error()).filter(|error| crashed && !error.is_empty());
                let error = error.unwrap_or_else(|| describe(&run.outcome, limits));
                self.tally.fail(status, &format!("case {number}: {error}"));
            } else if same_tokens(&case.output, stdout, float_tolerance) {
                self.tally.pass();
            } else {
                let (found, expected) = (String::from_utf8_lossy(stdout), excerpt(&case.output));
                let detail =
                    format!("case {number}: printed `{}`, expected `{expected}`", excerpt(&found));
                self.tally.fail(Status::WrongAnswer, &detail);
            }
            if status == Status::Timeout {
                break;
            }
        }
        Ok(self.tally.0)
    }

    pub(super) async fn calls(mut self, entry_point: &str, cases: &[Case]) -> Result<Verdict> {
        let expected: Vec<_> = (1..).zip(cases).map(expected_value).collect::<Result<_>>()?;
        let inputs: Vec<_> = cases.iter().map(|case| case.input.as_str()).collect();
        let request = format!("[{},[{}]]", serde_json::to_string(entry_point)?, inputs.join(","));
        let limits = self.program.limits;
        let Some(run) = self.run(Mode::Calls, &request, limits).await? else {
            return Ok(self.tally.0);
        };

        let stdout = String::from_utf8_lossy(&run.outcome.stdout);
        // A line without its end was cut short, and `12` may have been going to be `123`.
        let mut lines = stdout.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let (trusted, ending) = match run.outcome.status {
            // How far the program got before we noticed is a matter of chance.
            status @ (Status::MemoryLimit | Status::OutputLimit) => (0, status),
            Status::Timeout => (cases.len() - 1, Status::Timeout),
            _ => (cases.len(), Status::RuntimeError),
        };
        for (index, (case, expected)) in cases.iter().zip(&expected).enumerate() {
            let (status, what) = match lines.next().filter(|_| index < trusted) {
                Some(line) => self.judge_call(line, case, expected),
                None => (ending, describe(&run.outcome, limits)),
            };
            if status == Status::Ok {
                self.tally.pass();
            } else {
                let list = case.input.trim();
                let arguments = excerpt(&list[1..list.len() - 1]);
                self.tally.fail(status, &format!("{entry_point}({arguments}) {what}"));
            }
        }
        Ok(self.tally.0)
    }

    pub(super) async fn asserts(mut self, tests: &str) -> Result<Verdict> {
        let mut limits = self.program.limits.clone();
        // The tests have a process of their own.
        limits.processes = limits.processes.saturating_add(1);
        let Some(run) = self.run(Mode::Asserts, tests, &limits).await? else {
            return Ok(self.tally.0);
        };
        let report = excerpt(&String::from_utf8_lossy(&run.outcome.stdout));
        match (run.outcome.status, run.outcome.exit_code) {
            (Status::RuntimeError, Some(ASSERTS_PASSED)) => self.tally.pass(),
            (Status::RuntimeError, Some(ASSERT_FAILED)) => {
                self.tally.fail(Status::WrongAnswer, &report);
            }
            (Status::Ok | Status::RuntimeError, _) if !report.is_empty() => {
                self.tally.fail(status_of_exception(&report), &report);
            }
            (Status::Ok, _) => self.tally.fail(Status::RuntimeError, "the tests did not finish"),
            (status, _) => self.tally.fail(status, &describe(&run.outcome, &limits)),
        }
        Ok(self.tally.0)
    }

    /// Runs the answer once. `None` if it did not compile, which settles the verdict.
    async fn run(&mut self, mode: Mode, stdin: &str, limits: &Limits) -> Result<Option<Run>> {
        let code = self.program.code;
        let run = self.harness.run(self.sandbox, mode, code, stdin.as_bytes(), limits).await?;
        let verdict = &mut self.tally.0;
        verdict.seconds += run.outcome.seconds;
        verdict.compiled |= run.compiled;
        verdict.trivial |= run.trivial;
        if run.compiled {
            return Ok(Some(run));
        }
        let error = Some(run.last_error()).filter(|error| !error.is_empty());
        let error = error.unwrap_or_else(|| describe(&run.outcome, limits));
        self.tally.fail(run.outcome.status, &error);
        Ok(None)
    }

    /// Judges a line from `temper_calls.py`.
    fn judge_call(&self, line: &str, case: &Case, expected: &Value) -> (Status, String) {
        let (kind, rest) = line.split_once(' ').unwrap_or_default();
        let right = |found| expected.accepts(&found, self.program.float_tolerance);
        match kind {
            "value" if Value::parse(rest).is_some_and(right) => (Status::Ok, String::new()),
            "value" | "object" => {
                let (found, expected) = (excerpt(rest), excerpt(&case.output));
                (Status::WrongAnswer, format!("returned {found}, expected {expected}"))
            }
            "raised" => (status_of_exception(rest), format!("raised {}", excerpt(rest))),
            "unloaded" => (status_of_exception(rest), format!("was not called: {}", excerpt(rest))),
            _ => (Status::RuntimeError, "gave no result".into()),
        }
    }
}

/// Checks both halves of a case, so that a broken task is never taken for a wrong answer.
fn expected_value((number, case): (usize, &Case)) -> Result<Value<'_>> {
    ensure_input!(
        matches!(Value::parse(&case.input), Some(Value::List(_))),
        "case {number}: `args` must be a JSON array, but is `{}`",
        excerpt(&case.input)
    );
    Value::parse(&case.output).ok_or_else(|| {
        bad_input!("case {number}: `expected` must be JSON, but is `{}`", excerpt(&case.output))
    })
}

fn status_of_exception(description: &str) -> Status {
    if description.starts_with("MemoryError") { Status::MemoryLimit } else { Status::RuntimeError }
}

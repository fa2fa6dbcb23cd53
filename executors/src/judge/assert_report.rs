//! What a harness has reported of a task's assertions.

use rlcore::{Limits, Status};

use super::{Run, excerpt};

#[derive(Default)]
pub(super) struct AssertReport {
    /// The tests that passed, and all of them, if the harness counts them apart.
    pub(super) counts: Option<(usize, usize)>,
    pub(super) is_busy: bool,
    has_passed: bool,
    first_failure: Option<(Status, String)>,
}

impl AssertReport {
    /// A wrong secret voids all that came with one, so a completion has a single guess.
    pub(super) fn read(run: &Run, secret: u64) -> Self {
        let secret = secret.to_string();
        let mut report = Self::default();
        for (word, text) in run.reports() {
            let mut fields = text.split(' ');
            let has_secret = fields.next() == Some(&secret);
            let mut number = || fields.next()?.parse().ok();
            let failure = match word.as_str() {
                "passed" | "counted" | "busy" if !has_secret => return Self::default(),
                "failed" => Some(Status::WrongAnswer),
                "raised" => Some(run.status_of(&text)),
                "overran" => Some(Status::Timeout),
                _ => None,
            };
            if word == "counted" {
                report.counts = number().zip(number());
            }
            report.is_busy |= word == "busy";
            report.has_passed = word == "passed";
            report.first_failure = report.first_failure.or(failure.map(|it| (it, excerpt(&text))));
        }
        report
    }

    /// The run's status, with its first failure.
    pub(super) fn ending(&self, run: &Run, limits: &Limits) -> (Status, String) {
        match (run.outcome.status, &self.first_failure) {
            (Status::Ok, None) if self.has_passed => (Status::Ok, String::new()),
            (Status::Ok, None) => (Status::RuntimeError, "the tests did not finish".into()),
            (Status::Ok | Status::RuntimeError | Status::Timeout, Some(failure)) => failure.clone(),
            _ => run.ending(limits),
        }
    }
}

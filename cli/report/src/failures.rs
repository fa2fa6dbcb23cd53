//! Why completions fail, counted by kind.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;
use rlcore::text::excerpt;
use rlcore::{Status, Verdict};
use serde::Serialize;
use serde_json::json;

/// Models write the messages. Past this many kinds, a new one counts under its status alone.
const MAX_KINDS: usize = 500;

/// What says where it failed, and with which input: the case, the call, or the place in the source.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let before = r"^(case \d+: |\w+\(.*?\) (raised |was not called: ))?(\S+[:(]\d+[:,\d)]*: )?";
    Regex::new(&format!(r"{before}| \([^()]*line \d+\)| at line \d+(: .*)?"))
        .expect("a valid pattern")
});
/// Names, values and numbers, which differ from task to task.
static PARTICULARS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\B('[^']*'|"[^"]*"|`[^`]*`|‘[^’]*’)|\b\d+\b"#).expect("a valid pattern")
});

/// A tally of failed completions.
#[derive(Default)]
pub(crate) struct Failures(Vec<Failure>);

/// Failures with one status, whose messages differ only in their particulars.
#[derive(Serialize)]
pub(crate) struct Failure {
    status: Status,
    /// Empty where the status says it all.
    message: String,
    count: usize,
}

impl Failures {
    /// Counts a verdict if it is a failure, and returns the index of its kind.
    pub fn add(&mut self, verdict: &Verdict) -> Option<usize> {
        let status = Some(verdict.status).filter(|status| *status != Status::Ok)?;
        let find = |message: &str| {
            self.0.iter().position(|kind| kind.status == status && kind.message == message)
        };
        let mut message = message(verdict);
        if self.0.len() >= MAX_KINDS && find(&message).is_none() {
            message.clear();
        }
        let index = find(&message).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(Failure { status, message, count: 0 });
        }
        self.0[index].count += 1;
        Some(index)
    }

    /// The commonest kind with its share, if anything has failed.
    pub fn commonest(&self) -> Option<String> {
        let Failure { status, message, count } =
            self.0.iter().min_by_key(|kind| Reverse(kind.count))?;
        let all: usize = self.0.iter().map(|kind| kind.count).sum();
        let share = 100.0 * *count as f64 / all as f64;
        let colon = if message.is_empty() { "" } else { ": " };
        let status = json!(status);
        let status = status.as_str().unwrap_or_default();
        Some(format!("{count} of {all} ({share:.0}%) are {status}{colon}{message}"))
    }

    pub fn kinds(&self) -> &[Failure] {
        &self.0
    }
}

/// Only an error's message tells more than its status.
fn message(verdict: &Verdict) -> String {
    let is_error = matches!(verdict.status, Status::CompileError | Status::RuntimeError);
    let line = verdict.detail.lines().next().filter(|_| is_error).unwrap_or_default();
    excerpt(&PARTICULARS.replace_all(&PLACE.replace_all(line, ""), "…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(status: Status, detail: &str) -> Verdict {
        let mut verdict = Verdict::new(status, 0, 1);
        verdict.detail = detail.into();
        verdict
    }

    #[test]
    fn a_kind_leaves_out_what_differs_between_tasks() {
        let unnamed = "NameError: name … is not defined";
        for (detail, kind) in [
            ("NameError: name 'add' is not defined", unnamed),
            ("case 12: NameError: name 'n' is not defined", unnamed),
            ("f([1], \"(a) b\") raised NameError: name 'g' is not defined", unnamed),
            ("f(1) was not called: NameError: name 'g' is not defined", unnamed),
            ("SyntaxError: can't (detected at line 9) (main.py, line 5)", "SyntaxError: can't"),
            ("main.cpp:3:5: error: ‘x’ was not declared", "error: … was not declared"),
            ("Main.cs(3,5): error CS1002: ; expected", "error CS1002: ; expected"),
            ("Error: \u{1b}[2J\nmore", "Error: \\u{1b}[2J"),
        ] {
            assert_eq!(message(&verdict(Status::RuntimeError, detail)), kind);
        }
    }

    #[test]
    fn the_commonest_is_a_share_of_the_failures_however_many_kinds_there_are() {
        let mut failures = Failures::default();
        assert_eq!((failures.add(&verdict(Status::Ok, "")), failures.commonest()), (None, None));
        failures.add(&verdict(Status::Timeout, "ran past the limit of 2 s"));
        for detail in ["printed `1`", "returned 2", "returned 3"] {
            failures.add(&verdict(Status::WrongAnswer, detail));
        }
        assert_eq!(failures.commonest().unwrap(), "3 of 4 (75%) are wrong_answer");
        for index in 0..996 {
            failures.add(&verdict(Status::RuntimeError, &format!("Error{index}")));
        }
        assert_eq!(failures.commonest().unwrap(), "498 of 1000 (50%) are runtime_error");
    }
}

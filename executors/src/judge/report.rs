//! One run of a built program, and the lines that its harness reported. See [`super::TestMode`].

use rlcore::{Limits, Outcome, Status};

use super::{describe, excerpt};

const MARK: char = '\x1e';

/// The outcome of one run, with what its harness said of the completion.
pub struct Run {
    pub(crate) outcome: Outcome,
    pub(crate) compiled: bool,
    pub(crate) trivial: bool,
    /// The line of stderr that tells most.
    pub(crate) error: String,
    out_of_memory: &'static [&'static str],
}

impl Run {
    pub(crate) fn new(outcome: Outcome, trivial: bool, out_of_memory: &'static [&str]) -> Self {
        let stderr = String::from_utf8_lossy(&outcome.stderr).into_owned();
        let mut run =
            Self { outcome, compiled: true, trivial, error: String::new(), out_of_memory };
        if run.outcome.status == Status::RuntimeError {
            run.outcome.status = run.status_of(&stderr);
            run.error = first_error(&stderr);
        }
        run
    }

    /// The harness's lines, each as its word and the rest.
    pub(super) fn reports(&self) -> Vec<(String, String)> {
        let stdout = String::from_utf8_lossy(&self.outcome.stdout);
        // A line without its end was cut short, and `12` may have been going to be `123`.
        let lines = stdout.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let lines = lines.filter_map(|line| line.trim_end_matches('\r').strip_prefix(MARK));
        let parts = lines.map(|line| line.split_once(' ').unwrap_or((line, "")));
        parts.map(|(word, rest)| (word.into(), rest.into())).collect()
    }

    /// The status of an exception or a crash with this message.
    pub(super) fn status_of(&self, message: &str) -> Status {
        if self.out_of_memory.iter().any(|sign| message.contains(sign)) {
            Status::MemoryLimit
        } else {
            Status::RuntimeError
        }
    }

    /// Why it ended before it had reported a result.
    pub(super) fn ending(&self, limits: &Limits) -> (Status, String) {
        match self.outcome.status {
            Status::Ok => (Status::RuntimeError, describe(&self.outcome, limits)),
            status @ (Status::RuntimeError | Status::CompileError) if !self.error.is_empty() => {
                (status, self.error.clone())
            }
            status => (status, describe(&self.outcome, limits)),
        }
    }
}

/// The first line that speaks of an error, or else the first.
pub(crate) fn first_error(messages: &str) -> String {
    let lines = || messages.lines().filter(|line| !line.trim().is_empty());
    let signs = ["error", "Error:", "Error [", "Exception", "panic", "terminate called"];
    let telling = lines().find(|line| signs.iter().any(|sign| line.contains(sign)));
    excerpt(telling.or_else(|| lines().next()).unwrap_or_default())
}

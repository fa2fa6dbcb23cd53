//! What contest problems share: how one is put to the model, and its limits.

use anyhow::{Result, ensure};
use rlcore::{Limits, Tests};

use super::fenced;
use crate::data::fields::{NO_STATEMENT, Unusable};
use crate::data::spec::{CodeSpec, MAX_MEMORY_MIB, MAX_SECONDS};

pub(super) const INTERACTIVE: Unusable = Unusable("that are interactive");
pub(super) const USES_FILES: Unusable = Unusable("that read or write files");

/// How statements say that the program talks with a judge, which fixed inputs cannot stand in for.
const INTERACTIVE_MARKS: [&str; 5] = [
    "is an interactive problem",
    "is an interactive task",
    "problem is interactive",
    "task is interactive",
    "-----interaction-----",
];

pub(super) struct Contest<'a> {
    pub statement: &'a str,
    /// Python, or empty.
    pub starter: &'a str,
    pub tests: Tests,
    /// A language, and code in it.
    pub solution: Option<(&'static str, String)>,
}

impl Contest<'_> {
    /// The prompt and the spec.
    pub(super) fn pose(self) -> Result<(String, CodeSpec)> {
        let Self { statement, starter, tests, solution } = self;
        let lower = statement.to_lowercase();
        ensure!(!lower.trim().is_empty(), NO_STATEMENT);
        ensure!(!INTERACTIVE_MARKS.iter().any(|mark| lower.contains(mark)), INTERACTIVE);
        let mut spec = spec(tests);
        let how = match &spec.entry_point {
            Some(name) => format!("Write the function `{name}` in Python."),
            None => "Read from standard input, and write to standard output.".into(),
        };
        let mut prompt = format!("{}\n\n{how}", statement.trim());
        if !starter.trim().is_empty() {
            prompt += &format!("\n\n{}", fenced("python", starter));
        }
        // Where the task has no language, only a fence can say which the solution is in.
        spec.solution = solution.map(|(language, code)| match spec.language {
            Some(_) => code,
            None => fenced(language, &code),
        });
        Ok((prompt, spec))
    }
}

/// A program may be in any language. These datasets' functions and assertions are Python.
pub(super) fn spec(tests: Tests) -> CodeSpec {
    let language = (!matches!(tests, Tests::Stdio(_))).then(|| "python".into());
    let entry_point = match &tests {
        Tests::Calls { entry_point, .. } => Some(entry_point.clone()),
        _ => None,
    };
    CodeSpec { language, entry_point, ..CodeSpec::new(tests) }
}

/// Takes a site's limits where they are above our defaults. Lower ones were set for C++ on the
/// site's machines.
pub(super) fn raise_limits(spec: &mut CodeSpec, seconds: Option<f64>, memory_mib: Option<f64>) {
    let defaults = Limits::default();
    spec.seconds = seconds.filter(|s| *s > defaults.seconds).map(|s| s.min(MAX_SECONDS));
    let memory_mib = memory_mib.map(|mib| (mib.ceil() as u64).min(MAX_MEMORY_MIB));
    spec.memory_mib = memory_mib.filter(|mib| *mib > defaults.memory_mib);
}

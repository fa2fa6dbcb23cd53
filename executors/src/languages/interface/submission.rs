//! What a language is given to build.

use std::path::Path;

use rlcore::{Limits, Program};

use crate::judge::TestMode;
use crate::syntax::{self, Completed, Dialect, Signature, Source};

/// A completion's code, with all of its task that is needed to build it.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    /// The code that was extracted from the model's reply.
    pub code: &'a str,
    /// See [`Program::preamble`].
    pub preamble: Option<&'a str>,
    /// See [`Program::starter`].
    pub starter: Option<&'a str>,
    /// See [`Program::entry_point`].
    pub entry_point: Option<&'a str>,
    /// What the built program must do.
    pub mode: TestMode<'a>,
    /// The folder that [`Language::fetch`](super::Language::fetch) filled for it.
    pub packages: Option<&'a Path>,
    /// The limits for compiling it and running it.
    pub limits: &'a Limits,
    /// See [`Program::seed`].
    pub seed: u16,
    pub(crate) part: Part<'a>,
}

/// Which program a submission with assertions builds.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    /// The completion and its tests.
    Whole,
    /// The tests and a stub. They read the secret on stdin, and start
    /// [`super::Artifact::COMPLETION`].
    Tests,
    /// The completion, which serves the calls of that stub.
    Completion(&'a Signature),
}

impl<'a> Submission<'a> {
    pub(crate) fn new(program: &Program<'a>, mode: TestMode<'a>) -> Self {
        let Program { code, preamble, starter, entry_point, limits, seed, .. } = *program;
        let part = Part::Whole;
        Self { code, preamble, starter, entry_point, mode, part, packages: None, limits, seed }
    }

    /// A whole program that has no task.
    pub(crate) fn script(code: &'a str, limits: &'a Limits) -> Self {
        Self {
            code,
            preamble: None,
            starter: None,
            entry_point: None,
            mode: TestMode::Script,
            part: Part::Whole,
            packages: None,
            limits,
            seed: 0,
        }
    }

    /// The source of its assertions, if it has any.
    pub(crate) fn tests(&self) -> &'a str {
        if let TestMode::Asserts { tests, .. } = self.mode { tests } else { "" }
    }

    /// Its code, joined to the starter.
    pub(crate) fn complete(&self, dialect: &Dialect) -> Completed {
        syntax::complete(self.starter, self.code, self.tests(), dialect)
    }

    /// Whether the completion makes no attempt: it does nothing with its input.
    pub(crate) fn is_trivial(&self, completion: &Source) -> bool {
        let is_stub = |function| completion.is_stub(&function);
        match (self.mode, self.entry_point) {
            (TestMode::Script, _) => completion.ignores_input(),
            (_, Some(name)) => {
                completion.function(name).map_or(!completion.has(&[name, "="]), is_stub)
            }
            (_, None) => completion.functions().into_iter().all(is_stub),
        }
    }
}

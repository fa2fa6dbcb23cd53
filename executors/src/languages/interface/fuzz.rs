//! Random input for the tests that no text makes a language panic.

use rlcore::{Limits, Seed};

use super::{Submission, TestMode};
use crate::syntax::{Dialect, Signature, Source};

/// As [`fuzz_submissions`], and `shape` also gets the completed completion and its preamble.
pub(crate) fn fuzz_dialect(dialect: &Dialect, shape: impl Fn(&Submission, &Source, &str)) {
    fuzz_submissions(|submission| {
        let completed = submission.complete(dialect);
        let completion = Source::new(&completed.code, dialect);
        submission.is_trivial(&completion);
        Signature::of(submission.code, dialect);
        shape(submission, &completion, &completed.preamble);
    });
}

/// Gives `shape` seeded random tokens as completion, starter and tests, in each mode.
pub(crate) fn fuzz_submissions(shape: impl Fn(&Submission)) {
    let pieces: Vec<_> = "f main fn func function import package use using mod class impl \
        static operator int ( ) { } [ ] < > = => : :: ; , . # #[test] #define ' \" ` \\ / // \
        /* R\" r#\" @\" \"\"\" é 1 \n \n def"
        .split(' ')
        .collect();
    let limits = Limits::default();
    for round in 0..4000 {
        let text = |part: &str| {
            let draw = |index| Seed(round).child(part, index).0 as usize;
            let piece =
                |index| [pieces[draw(index) % pieces.len()], [" ", ""][draw(index) >> 20 & 1]];
            (1..=draw(0) as u64 % 14).flat_map(piece).collect::<String>()
        };
        let [code, starter, tests] = ["code", "starter", "tests"].map(text);
        let starter = Some(starter.as_str()).filter(|_| round % 2 == 0);
        for mode in [
            TestMode::Script,
            TestMode::Calls { name: "f", arity: 1 },
            TestMode::Asserts { tests: &tests, secret: 1 },
        ] {
            shape(&Submission {
                starter,
                entry_point: Some("f"),
                mode,
                ..Submission::script(&code, &limits)
            });
        }
    }
}

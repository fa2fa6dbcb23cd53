//! Random input for the tests that no text makes a language panic.

use rlcore::{Limits, Seed};

use super::{Job, Mode};
use crate::syntax::{self, Dialect, Signature, Source};

/// As [`survives_nonsense`], and `shape` also gets the completed answer and its preamble.
pub(crate) fn survives_nonsense_in(dialect: &Dialect, shape: impl Fn(&Job, &Source, &str)) {
    survives_nonsense(|job| {
        let completed = syntax::complete(job.starter, job.code, job.tests(), dialect);
        let answer = Source::new(&completed.code, dialect);
        job.is_trivial(&answer);
        Signature::of(job.code, dialect);
        shape(job, &answer, &completed.preamble);
    });
}

/// Gives `shape` seeded nonsense as answer, starter and tests, in each mode.
pub(crate) fn survives_nonsense(shape: impl Fn(&Job)) {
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
            Mode::Script,
            Mode::Calls { name: "f", arity: 1 },
            Mode::Asserts { tests: &tests, secret: 1 },
        ] {
            shape(&Job { starter, entry_point: Some("f"), mode, ..Job::script(&code, &limits) });
        }
    }
}

//! Python assertions that only compare calls with literals, as most of HumanEval's and MBPP's do.
//!
//! They need no process for the tests, which is half of a run's cost. The completion's process gets
//! the arguments, and its results are compared here, as those of `cases` are.

use rlcore::{Limits, Status};

use super::literal::{Cursor, Literal, MAX_DEPTH};
use super::{Run, excerpt};

/// Lines that each assert one [`Expectation`] about `f(LITERALS)`, alone or in a
/// `check(candidate)`.
pub(crate) struct LiteralAsserts<'a> {
    tests: &'a str,
    /// The function, or a method such as `Solution().add`.
    pub(crate) function: &'a str,
    asserts: Vec<LiteralAssert<'a>>,
}

struct LiteralAssert<'a> {
    /// The tests from its `assert` on.
    source: &'a str,
    /// With their brackets.
    arguments: &'a str,
    expectation: Expectation<'a>,
}

/// What must hold of a call's result.
enum Expectation<'a> {
    Equals(Literal),
    /// `True`, `False` or `None`.
    Is(&'a str),
    HasTruth(bool),
}

impl<'a> LiteralAsserts<'a> {
    pub(crate) fn parse(tests: &'a str, entry_point: &'a str) -> Option<Self> {
        let mut cursor = Cursor(tests);
        let mut margin = next_line(&mut cursor)?;
        if margin == 0 && cursor.eat("METADATA = ") {
            cursor.literal()?;
            margin = end_line(&mut cursor)?;
        }
        let is_check = margin == 0 && cursor.eat("def check(candidate):");
        let (indent, name) =
            if is_check { (end_line(&mut cursor)?, "candidate") } else { (0, entry_point) };
        margin = margin.max(indent);
        let mut asserts = Vec::new();
        while margin == indent && cursor.0.starts_with("assert ") {
            asserts.extend(assertion(&mut cursor, name)?);
            margin = end_line(&mut cursor)?;
        }
        let mut function = entry_point;
        if is_check {
            cursor.expect("check(")?;
            let start = cursor.0;
            let is_ours = cursor.word() == entry_point && entry_point != "check";
            if cursor.eat("().") {
                cursor.word();
            }
            function = start.strip_suffix(cursor.0).filter(|_| is_ours && indent > 0)?;
            cursor.expect(")")?;
            cursor.skip_blanks();
        }
        let is_whole = margin == 0 && cursor.0.is_empty() && !asserts.is_empty();
        is_whole.then_some(Self { tests, function, asserts })
    }

    /// The harness's stdin.
    pub(super) fn request(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Vec::from_iter(self.asserts.iter().map(|each| each.arguments)))
    }

    /// The first failure, if any. `None` if only Python can tell, as for an object of the
    /// completion's.
    pub(super) fn judge(&self, run: &Run, limits: &Limits) -> Option<(Status, String)> {
        let mut reports = run.reports().into_iter();
        for assert in &self.asserts {
            let Some((word, text)) = reports.next() else {
                return (run.outcome.status == Status::Timeout).then(|| run.ending(limits));
            };
            let error = match word.as_str() {
                "value" if assert.expectation.holds(&text)? => continue,
                "value" => "AssertionError",
                "raised" => &text,
                _ => return None,
            };
            let is_wrong = error.starts_with("AssertionError");
            let status = if is_wrong { Status::WrongAnswer } else { run.status_of(error) };
            let before = self.tests.strip_suffix(assert.source)?;
            let number = 1 + before.matches('\n').count();
            let line = assert.source.lines().next()?.trim_end();
            return Some((status, excerpt(&format!("{error} at line {number}: {line}"))));
        }
        (run.outcome.status == Status::Ok).then(|| (Status::Ok, String::new()))
    }
}

impl Expectation<'_> {
    /// `result` is as `repr` writes it.
    fn holds(&self, result: &str) -> Option<bool> {
        let found = Literal::parse(result)?;
        match self {
            Self::Equals(expected) => found.equals(expected),
            Self::Is(constant) => Some(result == *constant),
            Self::HasTruth(truth) => Some(found.is_true() == *truth),
        }
    }
}

/// The inner `None` is an `assert True`.
fn assertion<'a>(cursor: &mut Cursor<'a>, name: &str) -> Option<Option<LiteralAssert<'a>>> {
    let source = cursor.0;
    cursor.expect("assert ")?;
    let is_negated = cursor.eat("not ");
    let assert = match cursor.word() {
        "True" if !is_negated => None,
        word if word == name => {
            let start = cursor.0;
            cursor.expect("(")?;
            cursor.items(")", argument)?;
            let arguments = start.strip_suffix(cursor.0)?;
            let expectation =
                if is_negated { Expectation::HasTruth(false) } else { expectation(cursor)? };
            Some(LiteralAssert { source, arguments, expectation })
        }
        _ => return None,
    };
    if cursor.eat(",") {
        skip_message(cursor, MAX_DEPTH)?;
    }
    Some(assert)
}

fn expectation<'a>(cursor: &mut Cursor<'a>) -> Option<Expectation<'a>> {
    if cursor.eat("==") {
        return cursor.literal().map(Expectation::Equals);
    }
    if cursor.eat("is ") {
        let constant = cursor.word();
        return matches!(constant, "True" | "False" | "None").then_some(Expectation::Is(constant));
    }
    Some(Expectation::HasTruth(true))
}

/// A literal, or arithmetic on literals, which the completion's process works out.
fn argument(cursor: &mut Cursor<'_>) -> Option<()> {
    let mut ahead = Cursor(cursor.0);
    if ahead.word().starts_with(|c: char| !c.is_ascii_digit()) && ahead.eat("=") {
        *cursor = ahead;
    }
    cursor.literal()?;
    while ["**", "*", "+", "-"].iter().any(|operator| cursor.eat(operator)) {
        cursor.literal()?;
    }
    Some(())
}

/// A message is only worked out once its assertion has failed. It may join literals and calls.
fn skip_message(cursor: &mut Cursor<'_>, depth: usize) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    loop {
        let mut ahead = Cursor(cursor.0);
        if ahead.word().starts_with(char::is_alphabetic) && ahead.eat("(") {
            *cursor = ahead;
            cursor.items(")", |cursor| skip_message(cursor, depth))?;
        } else {
            cursor.literal()?;
        }
        if !cursor.eat("+") {
            return Some(());
        }
    }
}

/// Reads the rest of a line, which must hold no more code, and gives the next statement's indent.
fn end_line(cursor: &mut Cursor<'_>) -> Option<usize> {
    let rest = cursor.0.trim_start_matches(' ');
    if !rest.is_empty() && !rest.starts_with(['#', '\n', '\r']) {
        return None;
    }
    next_line(cursor)
}

fn next_line(cursor: &mut Cursor<'_>) -> Option<usize> {
    let start = cursor.0;
    cursor.skip_blanks();
    let margin = start.strip_suffix(cursor.0)?.rsplit('\n').next()?;
    if cursor.0.is_empty() {
        return Some(0);
    }
    margin.bytes().all(|byte| byte == b' ').then_some(margin.len())
}

#[test]
fn only_asserts_on_literals_are_parsed() {
    let count = |tests| LiteralAsserts::parse(tests, "f").map(|found| found.asserts.len());
    assert_eq!(count("assert f(1,[2])==(3)\r\n# Next.\nassert f(a = 'b') == None, 'c'"), Some(2));
    let check = "METADATA = {\n  'a': 1\n}\ndef check(candidate):\n\n  assert True\n  \
        assert candidate(\n1) == [\n2]  # Two.\n\ncheck(f().g)\n";
    assert_eq!(count(check), Some(1));
    let others = "assert f(2 * 3)\nassert not f()\nassert f() is None, 'got ' + str(f([1], 2))";
    assert_eq!(count(others), Some(3));
    for tests in [
        "assert not f(1) == 2",
        "assert f(1) is not None",
        "assert f(1) is 1",
        "assert f(1) > 2",
        "assert f(1)[0]",
        "assert f(1), 'a'; g()",
        "assert f(1) == 2 == 3",
        "assert f(1) == 2 or g()",
        "assert f(x) == 2",
        "assert f(x == 1) == 2",
        "assert g(1) == 2",
        "assert f(1) == 2\nimport g",
        "assert f(1) == 2\n assert f(1) == 2",
        " assert f(1) == 2",
        "def check(candidate):\n  assert candidate(1) == 2\ncheck(g)",
        "def check(candidate):\nassert candidate(1) == 2\ncheck(f)",
        "assert True",
    ] {
        assert_eq!(count(tests), None, "{tests}");
    }
}

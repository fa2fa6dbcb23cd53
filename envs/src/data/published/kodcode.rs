//! KodCode: a question with a pytest file, or with what a program reads and prints.

use anyhow::{Result, ensure};
use rlcore::{Case, Tests};
use serde::Deserialize;

use super::cases::{self, UNEQUAL};
use super::contest::Contest;
use super::judging::Judging;
use super::{NO_TESTS, Problem, digest, fenced, first_id, optional, python_asserts};
use crate::data::fields::{Fields, NO_STATEMENT, Unusable, literal};
use crate::data::spec::CodeSpec;
use crate::data::text::identifiers;

/// The Hub's two versions and the pipeline's own files name the same columns differently.
const KEYS: &[&str] = &[
    "question_id",
    "conversation_id",
    "question",
    "instruction",
    "solution",
    "response",
    "test",
    "test_code",
    "test_info",
];
const KEPT: &[&str] = &["subset", "style", "gpt_difficulty"];

/// `TIME_LIMIT` in its `pipeline/run_test.sh`.
const SECONDS: f64 = 30.0;

/// A function of the solution.
#[derive(Deserialize)]
struct Declared {
    function_name: Option<String>,
    function_declaration: Option<String>,
}

/// The tests of the style `online_judge`.
#[derive(Deserialize)]
struct Streams {
    stdin: Vec<String>,
    stdout: Vec<String>,
}

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let mut either = |key, other| {
        let key = if row.has(key) { key } else { other };
        optional(&mut row, key)
    };
    let question = either("question", "instruction")?;
    let test = either("test", "test_code")?;
    let solution = Some(either("solution", "response")?).filter(|code| !code.trim().is_empty());
    ensure!(!question.trim().is_empty(), NO_STATEMENT);
    ensure!(!test.trim().is_empty(), NO_TESTS);
    let (prompt, mut spec) = if test.trim_start().starts_with('{') {
        let solution = solution.map(|code| ("python", code));
        Contest { statement: &question, starter: "", tests: streams(&test)?, solution }.pose()?
    } else {
        let declared = row.nested("test_info", "a list of functions")?.unwrap_or_default();
        let prompt = with_declarations(&question, &test, declared);
        (prompt, CodeSpec { solution, seconds: Some(SECONDS), ..python_asserts("kodcode", test) })
    };
    let id = first_id(&mut row, &["question_id", "conversation_id"])?;
    spec.benchmark = Some("kodcode".into());
    spec.extra = row.only(KEPT);
    spec.extra
        .extend(spec.extra.get("gpt_difficulty").cloned().map(|it| ("difficulty".into(), it)));
    // One id may stand for a question in two wordings.
    let id = id.unwrap_or_else(|| digest("kodcode", &question));
    Ok(Problem::derived(id, prompt, spec).judged_by(Judging::Unknown))
}

fn streams(test: &str) -> Result<Tests> {
    let streams = literal::to_json(test).and_then(|json| cases::parse("test", &json).ok());
    let Streams { stdin, stdout } = streams.ok_or(Unusable("with tests that are not text"))?;
    ensure!(!stdin.is_empty(), NO_TESTS);
    ensure!(stdin.len() == stdout.len(), UNEQUAL);
    let cases = stdin.into_iter().zip(stdout).map(|(input, output)| Case::new(input, output));
    Ok(Tests::Stdio(cases.collect()))
}

/// Many questions never name the functions that their tests call.
fn with_declarations(question: &str, test: &str, declared: Vec<Declared>) -> String {
    let is_unshown = |name: &str| {
        identifiers(test).any(|word| word == name) && !question.contains(&format!("{name}("))
    };
    let missing = declared.into_iter().filter_map(|function| {
        function
            .function_declaration
            .filter(|_| function.function_name.is_some_and(|n| is_unshown(&n)))
    });
    let missing = Vec::from_iter(missing).join("\n");
    if missing.is_empty() {
        return question.into();
    }
    format!(
        "{}\n\nYour Python code must define:\n\n{}",
        question.trim(),
        fenced("python", &missing)
    )
}

//! MultiPL-E: HumanEval and MBPP, translated. A row has the start of a function, and no solution.

use anyhow::{Result, ensure};
use rlcore::Tests;

use super::humaneval::{functions, language, statement};
use super::{Problem, required, test_source};
use crate::data::fields::{Fields, NO_STATEMENT, row};
use crate::data::spec::CodeSpec;

const KEYS: &[&str] = &["name", "language", "prompt", "tests"];
/// Its harness's time limit.
const SECONDS: f64 = 15.0;

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let id = row::id(&mut row, "name")?;
    let prompt = required(&mut row, "prompt")?;
    ensure!(!prompt.trim().is_empty(), NO_STATEMENT);
    let tests = test_source(&mut row, "tests")?;
    let language = language(&id, &required(&mut row, "language")?, &tests)?;
    // Only Python has anything after the function's head, which C# indents.
    let head = match language {
        "python" => &prompt,
        _ => prompt.trim_end().lines().last().unwrap_or_default().trim_start(),
    };
    let spec = CodeSpec {
        language: Some(language.into()),
        entry_point: functions(language, head).last().map(Into::into),
        benchmark: Some("multipl-e".into()),
        seconds: Some(SECONDS),
        starter: Some(prompt.clone()),
        ..CodeSpec::new(Tests::Asserts(standing_alone(language, &tests).into()))
    };
    Ok(Problem::new(id, statement(language, &prompt), spec))
}

/// Where the function's closing brace is a stop token, the tests start with it. In C# they also end
/// with the brace of the prompt's class.
fn standing_alone<'a>(language: &str, tests: &'a str) -> &'a str {
    let after_function = tests.trim().strip_prefix('}');
    let rest = match language {
        "cpp" | "rust" => after_function,
        "csharp" => after_function.and_then(|rest| rest.strip_suffix('}')),
        _ => None,
    };
    rest.map_or(tests, str::trim)
}

//! Google's MBPP, whole and `sanitized`: a sentence, and a list of assertions.

use anyhow::{Result, ensure};
use rlcore::Tests;

use super::{NO_TESTS, Problem, fenced, humaneval, optional, required};
use crate::data::fields::{Fields, row};
use crate::data::spec::CodeSpec;
use crate::data::text::identifiers;

const KEYS: &[&str] =
    &["task_id", "text", "prompt", "code", "test_list", "test_setup_code", "test_imports"];

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    // A user's own rows may have MBPP's other columns.
    let is_mbpp = row.names(&["test_setup_code"]) || row.names(&["test_imports"]);
    let id = row::id(&mut row, "task_id")?;
    let key = if row.has("prompt") { "prompt" } else { "text" };
    let statement = required(&mut row, key)?;
    let mut lines = |key| row.nested::<Vec<String>>(key, "a list of strings");
    let imports = lines("test_imports")?.unwrap_or_default();
    let asserts = lines("test_list")?.unwrap_or_default();
    ensure!(!asserts.is_empty(), NO_TESTS);
    let solution: Option<String> = row.take("code", "a string")?;
    let entry_point = tested_function(&asserts[0], solution.as_deref()).map(String::from);
    let prompt = with_example(&statement, &asserts[0]);
    let setup = Some(optional(&mut row, "test_setup_code")?).filter(|code| !code.is_empty());
    let tests = Vec::from_iter(imports.into_iter().chain(setup).chain(asserts)).join("\n");
    let language = Some("python".into());
    let spec = CodeSpec {
        benchmark: is_mbpp.then(|| "mbpp".into()),
        language,
        solution,
        entry_point,
        ..CodeSpec::new(Tests::Asserts(tests))
    };
    Ok(Problem::new(id, prompt, spec))
}

/// `statement`, with `assertion` shown if nothing else would tell the model the function's name.
pub(crate) fn naming_the_function(
    statement: &str,
    assertion: &str,
    solution: Option<&str>,
) -> String {
    let is_named = |name: &str| {
        let is_code_word = name.contains(|c: char| c == '_' || c.is_uppercase());
        is_code_word && identifiers(statement).any(|word| word == name)
            || [format!("{name}("), format!("`{name}`")].iter().any(|it| statement.contains(it))
    };
    match tested_function(assertion, solution) {
        Some(name) if !is_named(name) => with_example(statement, assertion),
        _ => statement.into(),
    }
}

pub(super) fn with_example(statement: &str, assertion: &str) -> String {
    let example = fenced("python", assertion);
    format!("{}\n\nYour Python code must pass this test:\n\n{example}", statement.trim())
}

/// The first call may be to `set` or `math.isclose`, so the solution says which names are its own.
pub(super) fn tested_function<'a>(assertion: &'a str, solution: Option<&str>) -> Option<&'a str> {
    let defined = Vec::from_iter(humaneval::functions("python", solution.unwrap_or("")));
    identifiers(assertion).find(|name| defined.contains(name)).or_else(|| first_call(assertion))
}

/// The first function that `assertion` calls, beside those that only serve to compare.
fn first_call(assertion: &str) -> Option<&str> {
    const WRAPPERS: [&str; 9] =
        ["assert", "not", "set", "sorted", "list", "tuple", "len", "round", "isclose"];
    let calls = assertion.split_inclusive('(').filter(|part| part.ends_with('('));
    calls
        .filter_map(|part| identifiers(part).next_back())
        .find(|name| !WRAPPERS.contains(name) && !name.starts_with(char::is_numeric))
}

//! Custom rows, of no published set, as people write them: with the usual names for our keys, and
//! no ids.

use anyhow::{Result, bail, ensure};
use rlcore::Task;

use crate::data::fields::{Fields, json, literal};
use crate::data::files::{IDS, STATEMENTS, TESTS};
use crate::data::native;
use crate::data::published::Id;
use crate::data::published::mbpp::naming_the_function;

/// Of tests that are joined from a list or shown in the prompt, which copies them several times.
const MAX_COPIED_MIB: usize = 32;

/// Each of our keys, and then its other names, best first.
const USUAL_NAMES: [&[&str]; 5] = [
    IDS,
    STATEMENTS,
    TESTS,
    &["solution", "canonical_solution", "reference_solution", "code"],
    &["entry_point", "function_name", "fn_name"],
];

/// Refuses a row of which no column could be the statement. With our other keys, a typo in its
/// name gets a better message later.
pub(super) fn check_layout(row: &Fields) -> Result<()> {
    let mut keys = STATEMENTS.iter().chain(&["messages"]);
    if keys.any(|key| row.peek(key).is_some()) || has_id_and_tests(row) {
        return Ok(());
    }
    bail!(
        "the columns are of no dataset that Temper knows, and none is named as a statement is: {}. \
         Say which is which after the path, as in PATH:prompt=COLUMN:tests=COLUMN",
        row.listed()
    )
}

/// The task in the row that is `number` in its set, counting from 1.
pub(super) fn read(mut row: Fields, number: usize) -> Result<(Task, Id)> {
    check_layout(&row)?;
    // In our own format, other keys are the user's, whatever they are called.
    let is_ours = has_id_and_tests(&row) && (row.names(&["prompt"]) || row.names(&["messages"]));
    if !is_ours {
        use_our_names(&mut row);
    }
    let is_copied = |json: &&str| !is_ours || json.trim_start_matches('"').starts_with('[');
    ensure!(
        row.peek("tests").filter(is_copied).is_none_or(|json| json.len() <= MAX_COPIED_MIB << 20),
        "the tests are larger than {MAX_COPIED_MIB} MiB. Give the row an `id` and a `prompt`, and \
         put the tests under `cases`, or under `tests` as one text"
    );
    let asserts = join_listed_tests(&mut row)?;
    if asserts.is_some() || !is_ours {
        name_the_function(&mut row, asserts)?;
    }
    if row.has_any_case("id") {
        return Ok((native::parse(row)?, Id::Given));
    }
    row.set("id", &number)?;
    Ok((native::parse(row)?, Id::Derived))
}

/// A task with no tests and no answer, whatever the row's other columns are called.
pub(super) fn read_statement(row: Fields, number: usize) -> Result<(Task, Id)> {
    check_layout(&row)?;
    let statements = if row.has_any_case("prompt") {
        vec!["prompt"]
    } else {
        [STATEMENTS, &["messages"]].concat()
    };
    read(row.partition(&[&statements[..], &["id"]].concat()).0, number)
}

fn has_id_and_tests(row: &Fields) -> bool {
    row.names(&["id"]) && (row.names(&["tests"]) || row.names(&["cases"]))
}

fn use_our_names(row: &mut Fields) {
    for names in USUAL_NAMES {
        let is_settled = names == TESTS && row.has_any_case("cases")
            || names == STATEMENTS && row.has_any_case("messages");
        let has_value = |name: &&&str| row.peek(name).is_some_and(|json| json != "null");
        if let Some(name) = names.iter().find(has_value).filter(|_| !is_settled) {
            row.rename(name, names[0]);
        }
    }
    // TRL's conversational rows.
    if row.peek("prompt").is_some_and(|json| json.starts_with('[')) {
        row.rename("prompt", "messages");
    }
}

/// Makes `tests` that are a list of objects the `cases`, and a list of assertions one text. Returns
/// the first of those assertions.
fn join_listed_tests(row: &mut Fields) -> Result<Option<String>> {
    let Some(list) = list(row, "tests") else { return Ok(None) };
    if list[1..].trim_start().starts_with('{') && !row.has_any_case("cases") {
        row.rename("tests", "cases");
        return Ok(None);
    }
    let Some(asserts) = strings(&list) else { return Ok(None) };
    let imports = self::list(row, "test_imports").and_then(|list| strings(&list));
    let mut lines = imports.unwrap_or_default();
    lines.extend(text(row, "test_setup_code"));
    let first = asserts.first().cloned();
    lines.extend(asserts);
    row.set("tests", &lines.join("\n"))?;
    Ok(first)
}

/// Shows the model one assertion, as MBPP does, if the statement leaves the function's name out.
fn name_the_function(row: &mut Fields, first_listed: Option<String>) -> Result<()> {
    let is_python = text(row, "language").is_none_or(|name| name.to_lowercase().starts_with("py"));
    let first = first_listed.or_else(|| {
        text(row, "tests")?.lines().find(|line| line.starts_with("assert ")).map(String::from)
    });
    let (Some(statement), Some(first), true) = (text(row, "prompt"), first, is_python) else {
        return Ok(());
    };
    row.set("prompt", &naming_the_function(&statement, &first, text(row, "solution").as_deref()))
}

fn text(row: &Fields, key: &str) -> Option<String> {
    serde_json::from_str(row.peek(key)?).ok().filter(|text: &String| !text.trim().is_empty())
}

/// The JSON of a list, which may be inside a string, and as Python prints it.
fn list(row: &Fields, key: &str) -> Option<String> {
    match row.peek(key)? {
        json if json.starts_with('[') => Some(json.into()),
        _ => literal::to_json(Some(text(row, key)?.trim()).filter(|text| text.starts_with('['))?),
    }
}

fn strings(list: &str) -> Option<Vec<String>> {
    json::check_width(list, 1).ok().and_then(|()| serde_json::from_str(list).ok())
}

//! The shapes in which contest datasets hold their tests.

use anyhow::{Context, Result, anyhow, ensure};
use rlcore::{Case, Tests};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::NO_TESTS;
use crate::data::fields::{Fields, Unusable, json};
use crate::data::native;
use crate::data::text::identifiers;

/// The keys of tests that are held as two lists.
pub(super) const COLUMNS: &[&str] = &["inputs", "outputs", "fn_name"];

/// A converted row holds a call's values inside a case, inside `cases`.
const LEVELS_AROUND_A_CALL: usize = 2;

const NOT_TEXT: Unusable = Unusable("with tests that are not text");
pub(super) const UNEQUAL: Unusable = Unusable("with unequal numbers of inputs and outputs");

type List = Vec<Box<RawValue>>;

/// One test of a list. LiveCodeBench's hold a call as JSON inside strings. DeepCoder's name the
/// function in each test, and hold the call as APPS does.
#[derive(Deserialize)]
pub(super) struct Test {
    input: Box<RawValue>,
    output: Box<RawValue>,
    testtype: Option<String>,
    fn_name: Option<String>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Metadata {
    func_name: Option<String>,
}

/// Reads JSON text that holds tests, whose errors call it `key`.
pub(super) fn parse<T: serde::de::DeserializeOwned>(key: &str, text: &str) -> Result<T> {
    json::check_width(text, json::PARSED_LEVELS).map_err(|error| anyhow!("`{key}` {error}"))?;
    serde_json::from_str(text).map_err(|error| {
        // Python writes these words, and a case has no way to hold them.
        let finite = text.replace("NaN", "0").replace("Infinity", "0");
        if error.is_syntax() && serde_json::from_str::<IgnoredAny>(&finite).is_ok() {
            anyhow!(Unusable("with NaN or infinity in their tests"))
        } else {
            anyhow!("`{key}` cannot be read as tests: {error}. Restore or remove the row")
        }
    })
}

/// Tests from [`COLUMNS`]. `starter` may show what the function returns.
pub(super) fn from_columns(mut tests: Fields, starter: &str) -> Result<Tests> {
    let inputs: List = tests.nested("inputs", "a list")?.unwrap_or_default();
    let outputs: List = tests.nested("outputs", "a list")?.unwrap_or_default();
    from_pairs(inputs, outputs, function_name(&mut tests, "fn_name")?, starter)
}

/// Without a `name`, functional tests call the first method that `starter` shows.
pub(super) fn from_list(list: Vec<Test>, name: Option<String>, starter: &str) -> Result<Tests> {
    let first = list.first().ok_or(NO_TESTS)?;
    let own_name = checked_name(first.fn_name.clone())?;
    let noted_name = checked_name(first.metadata.as_ref().and_then(|it| it.func_name.clone()))?;
    let name = name.or(noted_name);
    let is_functional = list.iter().any(|test| test.testtype.as_deref() == Some("functional"));
    if own_name.is_some() || name.is_none() && !is_functional {
        let (inputs, outputs) = list.into_iter().map(|test| (test.input, test.output)).unzip();
        return from_pairs(inputs, outputs, own_name, starter);
    }
    let method = starter.split_once("class Solution").map_or(starter, |(_, body)| body);
    let mut after_def = identifiers(method).skip_while(|word| *word != "def");
    let shown = after_def.nth(1).filter(|name| native::is_name(name));
    let entry_point = (name.or(shown.map(String::from))).context(
        "the tests are of a function that the row does not name. Add `metadata.func_name`",
    )?;
    let call = |(number, test): (usize, Test)| {
        call_from_lines(&Case::new(word(test.input.get())?, word(test.output.get())?))
            .with_context(|| format!("test {number} must hold one JSON value on each line"))
    };
    Ok(Tests::Calls { entry_point, cases: (1..).zip(list).map(call).collect::<Result<_>>()? })
}

fn from_pairs(inputs: List, outputs: List, name: Option<String>, starter: &str) -> Result<Tests> {
    ensure!(!inputs.is_empty() && !outputs.is_empty(), NO_TESTS);
    ensure!(inputs.len() == outputs.len(), UNEQUAL);
    let pairs = inputs.iter().zip(&outputs).map(|(input, output)| (input.get(), output.get()));
    let Some(entry_point) = name else {
        let case = |(input, output)| Ok(Case::new(text(input)?, text(output)?));
        return Ok(Tests::Stdio(pairs.map(case).collect::<Result<_>>()?));
    };
    let wrapped = are_wrapped(&outputs, returned_lists(starter, &entry_point));
    let case = |(input, output): (&str, &str)| match input.starts_with('[') {
        true if wrapped => Ok(call(input, &output[1..output.len() - 1])),
        true => Ok(call(input, output)),
        false => call_from_lines(&Case::new(text(input)?, text(output)?))
            .map_err(|_| anyhow!(Unusable("with arguments that are not JSON"))),
    };
    Ok(Tests::Calls { cases: pairs.map(case).collect::<Result<_>>()?, entry_point })
}

/// Takes the name of the tested function, if there is one.
pub(super) fn function_name(fields: &mut Fields, key: &str) -> Result<Option<String>> {
    checked_name(fields.take(key, "a string")?)
}

fn checked_name(name: Option<String>) -> Result<Option<String>> {
    let name = name.filter(|name| !name.is_empty());
    ensure!(name.as_deref().is_none_or(native::is_name), Unusable("with no function's name"));
    Ok(name)
}

/// A call whose input has one argument on each line, as JSON, and whose output is JSON.
fn call_from_lines(case: &Case) -> Result<Case> {
    let lines = case.input.lines().map(str::trim).filter(|line| !line.is_empty());
    let args = Vec::from_iter(lines.take(json::MAX_ITEMS + 1));
    ensure!(args.len() <= json::MAX_ITEMS, "it has too many lines");
    for value in args.iter().chain([&case.output.as_str()]) {
        serde_json::from_str::<IgnoredAny>(value)?;
    }
    let case = call(&format!("[{}]", args.join(", ")), &case.output);
    json::check_depth(&case.input, LEVELS_AROUND_A_CALL)?;
    json::check_depth(&case.output, LEVELS_AROUND_A_CALL)?;
    Ok(case)
}

fn call(args: &str, expected: &str) -> Case {
    Case::new(json::one_line(args.into()), json::one_line(expected.trim().into()))
}

/// What a program reads or prints, from a string, a number or a list of lines.
fn text(json: &str) -> Result<String> {
    if !json.starts_with('[') {
        return word(json);
    }
    json::check_width(json, json::PARSED_LEVELS).map_err(|error| anyhow!("a test {error}"))?;
    let line = |line: &RawValue| match serde_json::from_str::<Vec<&RawValue>>(line.get()) {
        Ok(words) => {
            let words = words.iter().map(|item| word(item.get())).collect::<Result<Vec<_>>>()?;
            Ok(words.join(" ") + "\n")
        }
        Err(_) => Ok(word(line.get())? + "\n"),
    };
    serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(line).collect()
}

fn word(json: &str) -> Result<String> {
    if json.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        Ok(json.into())
    } else {
        serde_json::from_str(json).map_err(|_| anyhow!(NOT_TEXT))
    }
}

/// Some sites' rows put each result in a list of one, and the datasets' own judges accept it with
/// or without. A case has one right result, so the row decides: all are such lists, and they are
/// deeper than what the function returns.
fn are_wrapped(outputs: &[Box<RawValue>], returned_lists: usize) -> bool {
    let is_single = |json: &str| serde_json::from_str::<[IgnoredAny; 1]>(json).is_ok();
    let depth = |json: &str| {
        let opening = json.bytes().take_while(|byte| *byte == b'[' || byte.is_ascii_whitespace());
        opening.filter(|byte| *byte == b'[').count()
    };
    let mut outputs = outputs.iter().map(|output| output.get());
    outputs.clone().all(is_single) && outputs.any(|json| depth(json) > returned_lists)
}

/// How many lists deep the function's annotation says that its result is.
fn returned_lists(starter: &str, name: &str) -> usize {
    let signature =
        starter.split_once(&format!("def {name}(")).and_then(|(_, on)| on.lines().next());
    let returned = signature.and_then(|line| line.split_once("->")).unwrap_or_default().1;
    identifiers(returned).filter(|name| name.eq_ignore_ascii_case("list")).count()
}

//! One row in Temper's own format, as a task.

mod question;
pub(crate) mod write;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rlcore::{Case, Json, Message, Task, Tests, unknown_name};
use serde_json::json;

use crate::data::fields::{Fields, check_version, id, number};
use crate::data::spec::question::KIND;
use crate::data::spec::{Checker, CodeSpec, MAX_MEMORY_MIB, MAX_SECONDS, code, limits};
use crate::data::text::names;

const ROW_KEYS: &[&str] = &[
    "id",
    "prompt",
    "messages",
    "language",
    "entry_point",
    "cases",
    "tests",
    "solution",
    "starter",
    "checker",
    "seconds",
    "memory_mib",
    "packages",
    "version",
    "benchmark",
    "preamble",
    "several_answers",
    "ignore_case",
    "comparison",
    "float_tolerance",
];
const CASE_KEYS: &[&str] = &["input", "output", "args", "expected"];
const MESSAGE_KEYS: [&str; 5] =
    ["role", "content", "reasoning_content", "tool_calls", "tool_call_id"];
/// Parsed, tool calls may take fifty times their text.
const MAX_CALLS_MIB: usize = 1;
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

/// Errors name the key and the fix; the caller knows the file and the line.
pub(crate) fn parse(row: Fields) -> Result<Task> {
    let mut row = row.with_keys(ROW_KEYS)?;
    row.refuse_typos(&["messages", "language", "entry_point", "solution", "version"])?;
    row.refuse_typos(&["starter", "checker", "seconds", "memory_mib", "packages"])?;
    row.refuse_typos(&["preamble", "several_answers", "ignore_case", "float_tolerance"])?;
    check_version(&mut row)?;
    let id = id(&mut row, "id")?;
    let messages = messages(&mut row, "messages")?;
    let wanted = if row.is_list("prompt") {
        "a string. A conversation goes under `messages`"
    } else {
        "a string"
    };
    let prompt = row.take::<String>("prompt", wanted)?;
    let prompt = prompt.or_else(|| messages.last().map(|last| last.content.clone()));
    let prompt = prompt.ok_or_else(|| row.missing("prompt", "Add the task's statement"))?;
    ensure!(!prompt.trim().is_empty(), "`prompt` is empty. Write the task's statement");
    if !row.has("cases") && !row.has("tests") {
        let spec = serde_json::to_value(question::read(row)?)?;
        let mut task = Task::new(id, KIND, prompt, spec);
        task.messages = messages;
        return Ok(task);
    }
    let language = row.take::<String>("language", "a string, such as \"python\"")?;
    let language = language.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty());
    let entry_point = entry_point(&mut row, "entry_point")?;
    let tests = tests(&mut row, entry_point.as_deref())?;
    let spec = CodeSpec {
        language,
        entry_point,
        solution: row.take("solution", "a string")?,
        starter: row.take::<String>("starter", "a string")?.filter(|code| !code.trim().is_empty()),
        checker: checker(&mut row, &tests)?,
        seconds: number(&mut row, "seconds", MAX_SECONDS)?,
        memory_mib: whole_number(&mut row, "memory_mib", MAX_MEMORY_MIB)?,
        packages: packages(&mut row)?,
        benchmark: row.filled("benchmark")?,
        preamble: row.filled("preamble")?,
        several_answers: row.take("several_answers", "true or false")?.unwrap_or_default(),
        ignore_case: row.take("ignore_case", "true or false")?.unwrap_or_default(),
        comparison: row.take("comparison", "\"tokens\", \"numbers\" or \"lines\"")?,
        float_tolerance: row.take("float_tolerance", "a number")?,
        extra: row.rest(),
        ..CodeSpec::new(tests)
    };
    spec.float_tolerance.map(limits::check_tolerance).transpose()?;
    let mut task = Task::new(id, code::KIND, prompt, serde_json::to_value(spec)?);
    task.messages = messages;
    Ok(task)
}

pub(crate) fn messages(row: &mut Fields, key: &str) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for mut fields in row.objects(key, &MESSAGE_KEYS)?.unwrap_or_default() {
        let role = fields.text("role", "Add who speaks, such as \"user\"")?.to_lowercase();
        ensure!(
            ROLES.contains(&role.as_str()),
            "`{key}[{}].role`: {}",
            messages.len(),
            unknown_name("role", &role, ROLES)
        );
        let place = format!("{key}[{}]", messages.len());
        messages.push(message(&role, fields, &place)?);
    }
    ensure!(
        messages.last().is_none_or(|last| last.role != "assistant"),
        "`{key}` ends with the assistant's turn, which the model is to write. Remove it"
    );
    Ok(messages)
}

pub(crate) fn entry_point(row: &mut Fields, key: &str) -> Result<Option<String>> {
    let wanted = "a function's name alone, such as \"add\"";
    let Some(name) = row.take::<String>(key, wanted)? else { return Ok(None) };
    if is_name(&name) { Ok(Some(name)) } else { Err(row.wrong(key, &format!("{name:?}"), wanted)) }
}

pub(crate) fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_numeric()) && name.chars().all(names::is_name_char)
}

fn checker(row: &mut Fields, tests: &Tests) -> Result<Option<Checker>> {
    let Some(json) = row.raw("checker").filter(|json| json != "null") else { return Ok(None) };
    ensure!(
        !matches!(tests, Tests::Asserts(_)),
        "`checker` judges the results of `cases`, and the task has `tests`. Remove one"
    );
    let (language, code) = match (serde_json::from_str(&json), serde_json::from_str(&json)) {
        (Ok(code), _) => ("python".into(), code),
        (_, Ok(fields)) => {
            let mut fields = row.adopt("checker", fields, &["language", "code"])?;
            let language = fields.text("language", "Add one, such as \"python\"")?;
            (language.trim().to_lowercase(), fields.text("code", "Add the checker's source")?)
        }
        _ => return Err(row.wrong("checker", &json, "a string of Python, or {language, code}")),
    };
    ensure!(
        code.to_lowercase().contains("check"),
        "`checker` has no function `check`. Define check(input, expected, output)"
    );
    Ok(Some(Checker { language, code }))
}

/// Tables export a column of whole numbers with gaps as floats, so `256.0` is a whole number.
fn whole_number(row: &mut Fields, key: &str, most: u64) -> Result<Option<u64>> {
    let wanted = format!("a whole number above 0 and at most {most}");
    let Some(value) = row.take::<f64>(key, &wanted)? else { return Ok(None) };
    if value > 0.0 && value <= most as f64 && value.fract() == 0.0 {
        Ok(Some(value as u64))
    } else {
        Err(row.wrong(key, &value.to_string(), &wanted))
    }
}

fn packages(row: &mut Fields) -> Result<Vec<String>> {
    let packages: Vec<String> =
        row.take("packages", "a list such as [\"rand@0.7\"]")?.unwrap_or_default();
    // A leading dash would be an option to a package manager. npm's scopes start with `@`.
    let is_word = |word: &str, marks: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    for (index, package) in packages.iter().enumerate() {
        let parts = package.strip_prefix('@').unwrap_or(package).split_once('@');
        if !parts.is_some_and(|(name, version)| is_word(name, "-_./") && is_word(version, "-.+")) {
            let key = format!("packages[{index}]");
            return Err(row.wrong(&key, &format!("{package:?}"), "NAME@VERSION"));
        }
    }
    Ok(packages)
}

fn tests(row: &mut Fields, entry_point: Option<&str>) -> Result<Tests> {
    ensure!(
        !(row.has("cases") && row.has("tests")),
        "`cases` and `tests` are both given. A task has one kind of test: keep one"
    );
    let wanted = "a string of assertions (a list of cases goes under `cases`)";
    if let Some(asserts) = row.take::<String>("tests", wanted)? {
        ensure!(!asserts.trim().is_empty(), "`tests` is empty. Write at least one assertion");
        return Ok(Tests::Asserts(asserts));
    }
    let cases = row.objects("cases", CASE_KEYS)?;
    let cases = cases.context("the task has no tests. Add `cases`, or assertions as `tests`")?;
    let is_call = |case: &Fields| case.has("args") || case.has("expected");
    let is_stdio = |case: &Fields| case.has("input") || case.has("output");
    match (cases.iter().position(is_call), cases.iter().position(is_stdio), entry_point) {
        (Some(call), Some(stdio), _) => bail!(
            "`cases[{call}]` has `args` or `expected`, and `cases[{stdio}]` has `input` or \
             `output`. A task has one kind of test: keep one pair"
        ),
        (Some(_), None, None) => Err(row.missing("entry_point", "Name the function to call")),
        (None, Some(stdio), Some(_)) => bail!(
            "`cases[{stdio}]` has `input` or `output`, but the task has an `entry_point`. Write \
             `args` and `expected`, or remove `entry_point`"
        ),
        (_, _, Some(name)) => Ok(Tests::Calls {
            entry_point: name.into(),
            cases: cases.into_iter().map(call_case).collect::<Result<_>>()?,
        }),
        (_, _, None) => Ok(Tests::Stdio(cases.into_iter().map(stdio_case).collect::<Result<_>>()?)),
    }
}

fn call_case(mut case: Fields) -> Result<Case> {
    let args = case.raw("args").ok_or_else(|| case.missing("args", "Write [] for no arguments"))?;
    if !args.starts_with('[') {
        return Err(case.wrong("args", &args, "a list with one item for each argument"));
    }
    let fix = "Add the value that the call must return, which may be null";
    Ok(Case::new(args, case.raw("expected").ok_or_else(|| case.missing("expected", fix))?))
}

fn stdio_case(mut case: Fields) -> Result<Case> {
    let input = case.text("input", "Write \"\" for no input")?;
    Ok(Case::new(input, case.text("output", "Add the text that the program must print")?))
}

fn message(role: &str, mut fields: Fields, place: &str) -> Result<Message> {
    let calls = fields.raw("tool_calls").unwrap_or("null".into());
    ensure!(
        calls.len() <= MAX_CALLS_MIB << 20,
        "`{place}.tool_calls` is over the limit of {MAX_CALLS_MIB} MiB. Shorten it"
    );
    let calling = json!({ "role": role, "tool_calls": calls.parse::<Json>()? });
    let mut message: Message = serde_json::from_value(calling)
        .map_err(|error| anyhow!("`{place}.tool_calls`: {error}"))?;
    message.content = if message.tool_calls.is_empty() {
        fields.text("content", "Add the message's text")?
    } else {
        fields.take("content", "a string")?.unwrap_or_default()
    };
    message.reasoning_content = fields.take("reasoning_content", "a string")?;
    message.tool_call_id = fields.take("tool_call_id", "a string")?;
    Ok(message)
}

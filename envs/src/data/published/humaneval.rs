//! HumanEval, HumanEval-X and MBXP: the start of a function, and assertions about it.

use anyhow::{Result, bail, ensure};
use rlcore::Tests;

use super::{Problem, fenced, optional, required, test_source};
use crate::data::fields::{Fields, NO_STATEMENT, row};
use crate::data::native;
use crate::data::spec::CodeSpec;
use crate::data::text::{identifiers, title};

const KEYS: &[&str] = &[
    "task_id",
    "language",
    "prompt",
    "declaration",
    "entry_point",
    "canonical_solution",
    "test",
    "test_setup",
];

/// Each language's name, and what else a row's `language` or its id's prefix calls it.
const LANGUAGES: [(&str, &[&str]); 6] = [
    ("python", &["py", "humaneval", "mbpp"]),
    ("go", &["golang", "go_test.go", "mbgp"]),
    ("javascript", &["js", "mbjsp"]),
    ("csharp", &["c#", "cs", "mbcsp"]),
    ("cpp", &["c++", "mbcpp"]),
    ("rust", &["rs"]),
];

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let id = row::id(&mut row, "task_id")?;
    let prompt = required(&mut row, "prompt")?;
    ensure!(!prompt.trim().is_empty(), NO_STATEMENT);
    let test = test_source(&mut row, "test")?;
    let language = language(&id, &optional(&mut row, "language")?, &test)?;
    let declaration = Some(optional(&mut row, "declaration")?).filter(|code| !code.is_empty());
    let declaration = declaration.as_deref().unwrap_or(&prompt);
    let entry_point = native::entry_point(&mut row, "entry_point")?
        .or_else(|| functions(language, declaration).last().map(String::from))
        .ok_or_else(|| row.missing("entry_point", "Name the function that the tests are about"))?;
    let tests = match language {
        "python" => python_tests(&test, &entry_point),
        "go" => format!("{}\n{test}", optional(&mut row, "test_setup")?),
        "javascript" => javascript_tests(test),
        "csharp" => csharp_main(&test),
        _ => test,
    };
    // A C++ prompt lacks headers that the solution needs, and a Rust one is only a comment.
    let starter = if matches!(language, "cpp" | "rust") { declaration } else { &prompt };
    let shown = match language {
        "rust" if starter != prompt => format!("{prompt}{starter}"),
        _ => prompt.clone(),
    };
    let benchmark = benchmark(&id);
    let spec = CodeSpec {
        language: Some(language.into()),
        solution: row.take("canonical_solution", "a string")?,
        entry_point: Some(entry_point),
        benchmark: benchmark.map(|(name, _)| name.into()),
        seconds: benchmark.map(|(_, seconds)| seconds),
        starter: Some(starter.into()),
        // The tests call `gen_range` with two arguments, which later versions do not take.
        packages: Vec::from_iter((language == "rust").then(|| "rand@0.7".into())),
        ..CodeSpec::new(Tests::Asserts(tests))
    };
    Ok(Problem::new(id, statement(language, &shown), spec))
}

/// The request to finish the function that `code` starts.
pub(super) fn statement(language: &str, code: &str) -> String {
    format!("Complete this {} function.\n\n{}", title(language), fenced(language, code))
}

/// The functions that `code` declares at its top level, in order.
pub(super) fn functions<'a>(language: &str, code: &'a str) -> impl Iterator<Item = &'a str> {
    let keywords: &[&str] = match language {
        "python" => &["def"],
        "go" => &["func"],
        "javascript" => &["const", "function"],
        "rust" => &["fn"],
        _ => &[],
    };
    code.lines().filter(|line| line.starts_with(char::is_alphabetic)).filter_map(move |line| {
        let mut words = identifiers(line.split_once('(')?.0).skip_while(|word| *word == "pub");
        match keywords {
            // A type comes first, and then the name.
            [] => words.skip(1).last(),
            _ => words.next().filter(|word| keywords.contains(word)).and(words.next()),
        }
    })
}

/// The set that an id's prefix names, with its harness's time limit in seconds. Rows of a user's
/// own, in the same layout, have none.
fn benchmark(id: &str) -> Option<(&'static str, f64)> {
    match id.split_once('/')?.0 {
        "HumanEval" => Some(("humaneval", 3.0)),
        "Python" | "Go" | "JavaScript" | "CPP" | "Rust" => Some(("humaneval-x", 5.0)),
        "MBPP" | "MBGP" | "MBJSP" | "MBCSP" | "MBCPP" => Some(("mbxp", 15.0)),
        _ => None,
    }
}

/// Our name for the language of a row.
pub(super) fn language(id: &str, stated: &str, test: &str) -> Result<&'static str> {
    let prefix = id.split('/').next().unwrap_or_default();
    let called = if stated.is_empty() { prefix } else { stated.trim() };
    let lower = called.to_lowercase();
    let known = LANGUAGES.iter().find(|(name, others)| *name == lower || others.contains(&&*lower));
    match known {
        Some((name, _)) => Ok(name),
        None if stated.is_empty() && test.contains("def check(") => Ok("python"),
        None => bail!(
            "the language of `{id}` is `{called}`, which Temper does not run. Use the rows of {}",
            LANGUAGES.map(|(name, _)| title(name)).join(", ")
        ),
    }
}

fn python_tests(test: &str, entry_point: &str) -> String {
    let is_called = test.lines().any(|line| line.starts_with("check("));
    match (test.contains("def check(") && !is_called, entry_point) {
        (false, _) => test.into(),
        // The tests' own function would hide the completion's.
        (true, "check") => {
            let test = test.replacen("def check(", "def check_answer(", 1);
            format!("{test}\ncheck_answer(check)\n")
        }
        (true, _) => format!("{test}\ncheck({entry_point})\n"),
    }
}

/// A test function that is never called would pass every completion.
fn javascript_tests(test: String) -> String {
    let is_called = |name: &str| {
        let after =
            |line: &'_ str| line.trim().strip_prefix(name).map(|rest| rest.starts_with('('));
        test.lines().any(|line| after(line) == Some(true))
    };
    let idle =
        functions("javascript", &test).filter(|name| name.starts_with("test") && !is_called(name));
    let calls: String = idle.map(|name| format!("\n{name}()\n")).collect();
    test + &calls
}

/// The tests go on to close the class and the namespace that the prompt opened.
fn csharp_main(test: &str) -> String {
    let close = |code| str::trim_end(code).strip_suffix('}');
    close(test).and_then(close).unwrap_or(test).trim().into()
}

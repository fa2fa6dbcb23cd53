//! HumanEval+ and MBPP+, as EvalPlus's own files have them and as they are on the Hub.
//!
//! Its own files hold only inputs, on which a completion must agree with the reference. The Hub's
//! hold a script with the expected values.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    Content, NO_TESTS, Problem, fenced, humaneval, mbpp, optional, python_asserts, required,
};
use crate::data::fields::{Fields, row};
use crate::data::native;
use crate::data::spec::CodeSpec;

const KEYS: &[&str] =
    &["task_id", "prompt", "entry_point", "canonical_solution", "base_input", "plus_input", "atol"];
const MBPP_KEYS: &[&str] = &["task_id", "prompt", "code", "test_list", "test_imports", "test"];

/// EvalPlus's limits. Each call also has a limit of its own, which the harness keeps.
const SECONDS: f64 = 60.0;
const MEMORY_MIB: u64 = 4096;
/// The scripts on the Hub have no limit for each call.
const SCRIPT_SECONDS: f64 = 20.0;

/// Only the Hub's scripts have this line.
const SCRIPT_MARK: &str = "in enumerate(zip(inputs, results))";
/// HumanEval/32's script mixes up its arguments, and so fails every completion.
const BROKEN_ROOT: &str = "_poly(*candidate(*inp), inp)";
const MENDED_ROOT: &str = "abs(_poly(*inp, candidate(*inp)))";

/// A row of EvalPlus's own files.
pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let id = row::id(&mut row, "task_id")?;
    let prompt = required(&mut row, "prompt")?;
    let solution = required(&mut row, "canonical_solution")?;
    let entry_point = native::entry_point(&mut row, "entry_point")?
        .ok_or_else(|| row.missing("entry_point", "Name the function that the inputs are for"))?;
    let tolerance: f64 = row.take("atol", "a number")?.unwrap_or_default();
    let lists = [inputs(&mut row, "base_input")?, inputs(&mut row, "plus_input")?];
    let lists = Vec::from_iter(lists.into_iter().filter(|list| !list.is_empty()));
    ensure!(!lists.is_empty(), NO_TESTS);
    // A JSON string is a Python string too.
    let tests = format!(
        "import temper_evalplus\ntemper_evalplus.check(\n    {},\n    {},\n    {tolerance:?},\n    {},\n    {},\n)\n",
        json!(entry_point),
        json!(id),
        json!(format!("{prompt}{solution}")),
        json!(format!("[{}]", lists.join(","))),
    );
    // MBPP's prompt is a docstring alone.
    let is_starter = humaneval::functions("python", &prompt).any(|name| name == entry_point);
    let mut spec = python_asserts(if is_starter { "humaneval+" } else { "mbpp+" }, tests);
    spec.solution = Some(solution);
    spec.entry_point = Some(entry_point);
    spec.starter = is_starter.then(|| prompt.clone());
    spec.seconds = Some(SECONDS);
    let statement = if is_starter {
        humaneval::statement("python", &prompt)
    } else {
        let text = prompt.trim().trim_matches('"').trim();
        match text.split_once("\nassert ") {
            Some((statement, example)) => {
                mbpp::with_example(statement, &format!("assert {example}"))
            }
            None => fenced("python", &prompt),
        }
    };
    mark(&mut spec, prompt);
    Ok(Problem::new(id, statement, spec))
}

/// A row in HumanEval's layout, which is HumanEval+'s on the Hub.
pub(super) fn read_humaneval(row: Fields) -> Result<Problem> {
    let mut problem = humaneval::read(row)?;
    if let Content::Code(spec) = &mut problem.content
        && let rlcore::Tests::Asserts(tests) = &mut spec.tests
        && spec.benchmark.as_deref() == Some("humaneval")
        && tests.contains(SCRIPT_MARK)
    {
        *tests = tests.replace(BROKEN_ROOT, MENDED_ROOT);
        spec.benchmark = Some("humaneval+".into());
        spec.seconds = Some(SCRIPT_SECONDS);
        let prompt = spec.starter.clone().unwrap_or_default();
        mark(spec, prompt);
    }
    Ok(problem)
}

/// A row in MBPP's layout that also has the script, as `test`.
pub(super) fn read_mbpp(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(MBPP_KEYS)?;
    let id = row::id(&mut row, "task_id")?;
    let statement = required(&mut row, "prompt")?;
    let script = optional(&mut row, "test")?;
    let mut lines = |key| row.nested::<Vec<String>>(key, "a list of strings");
    let imports = lines("test_imports")?.unwrap_or_default();
    let example = lines("test_list")?.unwrap_or_default().into_iter().next().ok_or(NO_TESTS)?;
    ensure!(!script.trim().is_empty(), NO_TESTS);
    let mut spec = python_asserts("mbpp+", [imports, vec![script]].concat().join("\n"));
    spec.solution = row.filled("code")?;
    spec.entry_point = mbpp::tested_function(&example, spec.solution.as_deref()).map(String::from);
    spec.seconds = Some(SCRIPT_SECONDS);
    mark(&mut spec, format!("\"\"\"\n{statement}\n{example}\n\"\"\"\n"));
    Ok(Problem::new(id, mbpp::with_example(&statement, &example), spec))
}

/// Keeps EvalPlus's own prompt, for its protocol.
fn mark(spec: &mut CodeSpec, prompt: String) {
    spec.memory_mib = Some(MEMORY_MIB);
    spec.extra.insert("benchmark_prompt".into(), prompt.into());
}

/// The items of a list of inputs, as JSON text without its brackets.
fn inputs(row: &mut Fields, key: &str) -> Result<String> {
    let list = row.unquoted(key)?.unwrap_or_default();
    // MBPP+ has `{}` where it added none.
    if matches!(list.trim(), "" | "{}") {
        return Ok(String::new());
    }
    let items = list.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let items = items.ok_or_else(|| row.wrong(key, &list, "a list of lists of arguments"))?;
    Ok(items.trim().into())
}

//! BigCodeBench, in its Instruct form: a function that uses libraries, and a `unittest` class.

use anyhow::Result;

use super::judging::AMPLE_MEMORY_MIB;
use super::{Problem, python_asserts, required, test_source};
use crate::data::fields::{Fields, row};
use crate::data::native;
use crate::data::spec::CodeSpec;

const KEYS: &[&str] =
    &["task_id", "instruct_prompt", "code_prompt", "canonical_solution", "test", "entry_point"];

/// `TIMEOUT_LIMIT` in its `bigcodebench/eval/utils.py`.
const SECONDS: f64 = 240.0;

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let id = row::id(&mut row, "task_id")?;
    let prompt = required(&mut row, "instruct_prompt")?;
    let test = test_source(&mut row, "test")?;
    let entry_point = native::entry_point(&mut row, "entry_point")?.unwrap_or("task_func".into());
    let starter = row.filled("code_prompt")?;
    // Its "calibrated" score, the default, runs the prompt's imports and constants before a
    // completion.
    let preamble = starter.as_deref().map(|code| before_definition(code, &entry_point));
    let spec = CodeSpec {
        preamble: preamble.filter(|code| !code.trim().is_empty()),
        starter,
        entry_point: Some(entry_point),
        solution: row.filled("canonical_solution")?,
        seconds: Some(SECONDS),
        memory_mib: Some(AMPLE_MEMORY_MIB),
        extra: row.only(&["libs"]),
        ..python_asserts("bigcodebench", test)
    };
    Ok(Problem::new(id, prompt, spec))
}

fn before_definition(code: &str, name: &str) -> String {
    let starts = [format!("def {name}("), format!("async def {name}("), "@".into()];
    let is_before = |line: &&str| !starts.iter().any(|start| line.starts_with(start));
    code.split_inclusive('\n').take_while(is_before).collect()
}

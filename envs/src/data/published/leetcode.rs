//! LeetCodeDataset: a method of `class Solution`, under a preamble of imports and node classes.

use anyhow::Result;

use super::{Problem, python_asserts, required, statement, test_source};
use crate::data::fields::{Fields, row};
use crate::data::spec::CodeSpec;
use crate::data::text::identifiers;

const KEYS: &[&str] = &["task_id", "query", "prompt", "completion", "entry_point", "test"];
const KEPT: &[&str] = &["question_id", "difficulty", "tags", "estimated_date"];

/// The default of its `evaluate_functional_correctness` command.
const SECONDS: f64 = 10.0;

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let id = row::id(&mut row, "task_id")?;
    let prompt = required(&mut row, "query")?;
    let test = test_source(&mut row, "test")?;
    // An expression, such as `Solution().twoSum`.
    let candidate = required(&mut row, "entry_point")?;
    let spec = CodeSpec {
        entry_point: identifiers(&candidate).next().map(String::from),
        preamble: row.filled("prompt")?,
        solution: row.filled("completion")?,
        several_answers: statement::allows_several_answers(&prompt),
        seconds: Some(SECONDS),
        extra: row.only(KEPT),
        ..python_asserts("leetcode", format!("{test}\ncheck({candidate})\n"))
    };
    Ok(Problem::new(id, prompt, spec))
}

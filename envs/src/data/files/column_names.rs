//! The usual names of a task's columns, best first.

use crate::data::fields::Fields;

pub(crate) const IDS: &[&str] = &["id", "task_id", "problem_id", "question_id"];
pub(crate) const STATEMENTS: &[&str] = &[
    "prompt",
    "question",
    "problem",
    "instruction",
    "problem_statement",
    "statement",
    "description",
    "text",
];
pub(crate) const TESTS: &[&str] = &[
    "tests",
    "test_list",
    "test",
    "test_code",
    "unit_tests",
    "test_cases",
    "assertions",
    "asserts",
];

/// Whether a column of this name holds a task's id, statement or tests.
pub(super) fn is_usual(name: &str) -> bool {
    [IDS, STATEMENTS, TESTS].concat().iter().any(|key| Fields::is_spelling(name, key))
}

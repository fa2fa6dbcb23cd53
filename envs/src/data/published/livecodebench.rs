//! LiveCodeBench's code generation, whole and `_lite`.

use anyhow::Result;

use super::contest::Contest;
use super::judging::Judging;
use super::{Problem, cases, first_id, optional, packed, required};
use crate::data::fields::Fields;

const KEYS: &[&str] = &[
    "question_id",
    "question_content",
    "starter_code",
    "public_test_cases",
    "private_test_cases",
    "metadata",
];
const KEPT: &[&str] = &["question_title", "platform", "contest_id", "contest_date", "difficulty"];

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let statement = required(&mut row, "question_content")?;
    let starter = optional(&mut row, "starter_code")?;
    let mut list = Vec::new();
    for key in ["public_test_cases", "private_test_cases"] {
        if let Some(json) = row.unquoted(key)? {
            let json = match serde_json::from_str::<String>(&json) {
                Ok(text) => packed::unpack(key, &text)?,
                Err(_) => json,
            };
            list.extend(cases::parse::<Option<Vec<_>>>(key, &json)?.into_iter().flatten());
        }
    }
    let tests = cases::from_list(list, function_name(&mut row)?, &starter)?;
    let contest = Contest { statement: &statement, starter: &starter, tests, solution: None };
    let (prompt, mut spec) = contest.pose()?;
    let id = first_id(&mut row, &["question_id"])?;
    spec.benchmark = Some("livecodebench".into());
    spec.extra = row.only(KEPT);
    let problem = Problem::named(id, "livecodebench", &statement, prompt, spec);
    Ok(problem.judged_by(Judging::LiveCodeBench))
}

/// Takes `metadata.func_name`.
pub(super) fn function_name(row: &mut Fields) -> Result<Option<String>> {
    match row.object("metadata", &["func_name"])? {
        Some(mut metadata) => cases::function_name(&mut metadata, "func_name"),
        None => Ok(None),
    }
}

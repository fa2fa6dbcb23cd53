//! DeepCoder: contest problems from TACO, PrimeIntellect, Codeforces and LiveCodeBench.

use anyhow::Result;

use super::contest::Contest;
use super::judging::Judging;
use super::{NO_TESTS, Problem, cases, digest, livecodebench, optional, required, unfenced};
use crate::data::fields::Fields;

const KEYS: &[&str] = &["problem", "tests", "starter_code", "metadata", "solutions"];

/// Its two columns have everyday names, so the tests' form must tell too.
pub(super) fn is_row(row: &Fields) -> bool {
    let is_quoted_json = |json: &str| json.starts_with(r#""[{\""#) || json.starts_with(r#""{\""#);
    row.names(&["problem"]) && !row.names(&["id"]) && row.peek("tests").is_some_and(is_quoted_json)
}

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let statement = required(&mut row, "problem")?;
    // Only the rows from LiveCodeBench have these two columns.
    let is_livecodebench = row.names(&["starter_code", "metadata"]);
    let starter = optional(&mut row, "starter_code")?;
    let shown = if starter.is_empty() { &statement } else { &starter };
    let text = row.unquoted("tests")?.ok_or(NO_TESTS)?;
    let tests = if text.trim_start().starts_with('{') {
        let columns = row.adopt("tests", cases::parse("tests", &text)?, cases::COLUMNS)?;
        cases::from_columns(columns, shown)?
    } else {
        let name = livecodebench::function_name(&mut row)?;
        cases::from_list(cases::parse("tests", &text)?, name, shown)?
    };
    let solutions: Option<Vec<String>> = row.nested("solutions", "a list of strings")?;
    let solution = solutions.iter().flatten().find_map(|code| unfenced(code));
    let solution = solution.map(|code| ("python", code));
    let contest = Contest { statement: &statement, starter: &starter, tests, solution };
    let (prompt, mut spec) = contest.pose()?;
    spec.benchmark = Some("deepcoder".into());
    let judging = if is_livecodebench { Judging::LiveCodeBench } else { Judging::DeepCoder };
    Ok(Problem::derived(digest("deepcoder", &statement), prompt, spec).judged_by(judging))
}

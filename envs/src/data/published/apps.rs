//! APPS and TACO: a statement, with tests and Python solutions as JSON inside strings.

use anyhow::{Result, ensure};
use rlcore::Tests;

use super::contest::{self, Contest};
use super::judging::Judging;
use super::{NO_TESTS, Problem, cases, first_id, optional, required};
use crate::data::fields::{Fields, Unusable};

const KEYS: &[&str] = &[
    "problem_id",
    "id",
    "question",
    "starter_code",
    "input_output",
    "solutions",
    "raw_tags",
    "time_limit",
    "memory_limit",
];
const KEPT: &[&str] = &["difficulty", "url", "name", "source", "tags", "skill_types", "date"];

const SECONDS: &[(&str, f64)] = &[("ms", 1e-3), ("milli", 1e-3), ("s", 1.0)];
const MIB: &[(&str, f64)] =
    &[("b", 1.0 / 1048576.0), ("k", 1.0 / 1024.0), ("m", 1.0), ("g", 1024.0)];

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let statement = required(&mut row, "question")?;
    let starter = optional(&mut row, "starter_code")?;
    let tags = row.raw("raw_tags").unwrap_or_default();
    ensure!(!tags.to_lowercase().contains("interactive"), contest::INTERACTIVE);
    let text = row.unquoted("input_output")?.filter(|text| text != "null").ok_or(NO_TESTS)?;
    let columns =
        row.adopt("input_output", cases::parse("input_output", &text)?, cases::COLUMNS)?;
    let tests = cases::from_columns(columns, &starter)?;
    // Their inputs are prose, such as `N = 4`, which the site's own driver would read.
    let lacks_name = matches!(tests, Tests::Stdio(_)) && starter.contains("class Solution");
    ensure!(!lacks_name, Unusable("with no function's name"));
    let solutions: Option<Vec<String>> = row.nested("solutions", "a list of strings")?;
    let solution = solutions.into_iter().flatten().next().map(|code| ("python", code));
    let id = first_id(&mut row, &["problem_id", "id"])?;
    let seconds = row.raw("time_limit").and_then(|text| quantity(&text, SECONDS));
    let memory_mib = row.raw("memory_limit").and_then(|text| quantity(&text, MIB));
    let contest = Contest { statement: &statement, starter: &starter, tests, solution };
    let (prompt, mut spec) = contest.pose()?;
    contest::raise_limits(&mut spec, seconds, memory_mib);
    spec.extra = row.only(KEPT);
    spec.benchmark = Some(if id.is_some() && tags.is_empty() { "apps" } else { "taco" }.into());
    Ok(Problem::named(id, "taco", &statement, prompt, spec).judged_by(Judging::Apps))
}

/// Reads a limit as sites print it, such as "0.5 - 2 seconds": the last number, in its unit.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (before, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit())? + 1);
    let number = before.rsplit(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let unit = unit.trim().to_lowercase();
    let (_, scale) = units.iter().find(|(start, _)| unit.starts_with(start))?;
    Some(number.parse::<f64>().ok()? * scale)
}

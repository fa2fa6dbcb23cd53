//! Rows with no tests: GSM8K's, MATH's, and any other with or without an `answer`.

use anyhow::{Result, bail, ensure};
use rlcore::{Json, Task};

use crate::data::fields::{Fields, Unusable, row};
use crate::data::spec::Question;
use crate::data::text::last_box;

const KEYS: &[&str] = &["answer", "solution", "benchmark"];
const NO_FINAL_ANSWER: Unusable = Unusable("whose solution has no final answer");

/// Reads what is left of a row after its id and its statement.
pub(super) fn read(row: Fields) -> Result<Question> {
    // A typo in the name of the tests must not leave the task to other rewards.
    let typo = row.misspelling("cases").or_else(|| row.misspelling("tests"));
    let mut row = row.with_keys(KEYS)?;
    let answer = answer(&mut row)?;
    if let Some(hint) = typo.filter(|_| answer.is_none()) {
        bail!("the task has no tests: {hint}");
    }
    if answer.is_none() {
        row.refuse_typos(&["answer"])?;
    }
    let solution = row.filled("solution")?;
    let is_math = row.names(&["level"]) && (row.names(&["type"]) || row.names(&["subject"]));
    let is_math = is_math && solution.is_some();
    let stated = answer.as_deref().or_else(|| last_box(solution.as_deref()?));
    let mut question = stated.map_or_else(Question::default, Question::answered);
    ensure!(question.answer.is_some() || !is_math, NO_FINAL_ANSWER);
    question.solution = solution.or(question.solution);
    question.benchmark = row.filled("benchmark")?;
    question.extra = row.rest();
    let is_gsm8k = question.extra.is_empty() && answer.is_some_and(|text| text.contains("\n#### "));
    let published = is_gsm8k.then_some("gsm8k").or(is_math.then_some("math"));
    question.benchmark = question.benchmark.or(published.map(Into::into));
    Ok(question)
}

/// `task` in Temper's own format.
pub(super) fn to_row(task: &Task) -> Result<Json> {
    let Question { answer, solution, benchmark, extra } = Question::of(task)?;
    let mut row = row::head(task)?;
    for (key, value) in KEYS.iter().zip([answer, solution, benchmark]) {
        if let Some(value) = value {
            row[key] = value.into();
        }
    }
    extra.into_iter().for_each(|(key, value)| row[key] = value);
    Ok(row)
}

/// A number keeps every digit.
fn answer(row: &mut Fields) -> Result<Option<String>> {
    let Some(json) = row.raw("answer").filter(|json| json != "null") else { return Ok(None) };
    if json.starts_with(['[', '{']) {
        return Err(row.wrong("answer", &json, "a string or a number"));
    }
    let text = serde_json::from_str(&json).unwrap_or(json);
    Ok(Some(text).filter(|text| !text.trim().is_empty()))
}

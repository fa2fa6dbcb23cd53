//! verl's rows: a ready conversation, with tests or a final answer as the reward's ground truth.

use anyhow::{Result, ensure};
use rlcore::Tests;

use super::judging::Judging;
use super::{Content, Id, NO_TESTS, Problem, cases, contest, digest, optional, packed};
use crate::data::fields::{Fields, Unusable};
use crate::data::native;
use crate::data::spec::{CodeSpec, Question};

const KEYS: &[&str] = &["prompt", "data_source", "ability", "reward_model", "extra_info"];
const TRUTH_KEYS: &[&str] = &["inputs", "outputs", "fn_name", "functional", "assert_case"];
const TRUTH: &str = "reward_model.ground_truth";

const NOT_TESTS: Unusable = Unusable("whose ground truth is not tests that Temper runs");

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let mut reward = row.object("reward_model", &["ground_truth"])?.ok_or(NO_TESTS)?;
    let truth = reward.unquoted("ground_truth")?.ok_or(NO_TESTS)?;
    let (messages, prompt) = if row.is_list("prompt") {
        let messages = native::messages(&mut row, "prompt")?;
        let last = messages.last().map(|last| last.content.clone());
        (messages, last.unwrap_or_default())
    } else {
        (Vec::new(), row.text("prompt", "Add the messages")?)
    };
    let tests = tests(&reward, &truth, &prompt)?;
    let source = Some(optional(&mut row, "data_source")?).filter(|name| !name.trim().is_empty());
    let mut extra = row.only(&["ability", "extra_info"]);
    extra.extend(source.clone().map(|name| ("data_source".into(), name.into())));
    // `extra_info.index` repeats across the sources of one file.
    let id = digest(source.as_deref().unwrap_or("verl"), &prompt);
    let judging = Some(Judging::of_source(source.as_deref().unwrap_or_default()));
    let content = match tests {
        Some(tests) => Content::Code(Box::new(CodeSpec { extra, ..contest::spec(tests) })),
        None => {
            let answer = serde_json::from_str(&truth).unwrap_or(truth);
            Content::Question(Question { extra, ..Question::answered(&answer) })
        }
    };
    Ok(Problem { id, id_is: Id::Derived, prompt, messages, content, judging })
}

/// `None` for a final answer. One file often mixes code with mathematics.
fn tests(reward: &Fields, truth: &str, prompt: &str) -> Result<Option<Tests>> {
    let truth = match serde_json::from_str::<String>(truth) {
        Ok(text) if packed::is_packed(&text) => packed::unpack(TRUTH, &text)?,
        _ => truth.into(),
    };
    // A final answer in mathematics may be `[0, 1)` or `{1, 2}`.
    match truth.chars().filter(|c| !c.is_whitespace()).take(2).collect::<String>().as_str() {
        "[]" | "{}" => Err(NO_TESTS.into()),
        "[{" => cases::from_list(cases::parse(TRUTH, &truth)?, None, prompt).map(Some),
        "{\"" => {
            let mut truth =
                reward.adopt("ground_truth", cases::parse(TRUTH, &truth)?, TRUTH_KEYS)?;
            let list: Option<Vec<String>> = truth.nested("assert_case", "a list of strings")?;
            let asserts =
                optional(&mut truth, "functional")? + &list.unwrap_or_default().join("\n");
            if !asserts.trim().is_empty() {
                return Ok(Some(Tests::Asserts(asserts)));
            }
            ensure!(truth.names(&["inputs"]), NOT_TESTS);
            cases::from_columns(truth, prompt).map(Some)
        }
        "[\"" => Err(NOT_TESTS.into()),
        _ => Ok(None),
    }
}

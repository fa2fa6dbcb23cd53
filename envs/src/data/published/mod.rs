//! Rows of published datasets, told apart by their keys.

mod apps;
mod bigcodebench;
mod cases;
mod code_contests;
mod codeforces;
mod contest;
mod deepcoder;
mod evalplus;
mod humaneval;
mod judging;
mod kodcode;
mod leetcode;
mod livecodebench;
pub(crate) mod mbpp;
mod multipl_e;
mod opencodeinstruct;
mod packed;
mod statement;
mod verl;

use anyhow::{Result, ensure};
use rlcore::{Message, Task};

use self::judging::Judging;
use crate::data::fields::{Fields, NO_STATEMENT, Unusable, row};
use crate::data::spec::{CodeSpec, Question, code, question};
use crate::data::text::fences;

type Reader = fn(Fields) -> Result<Problem>;

/// The keys that mark each family.
const FAMILIES: &[(&[&str], Reader)] = &[
    // Its rows often keep the columns of the dataset that they were made from.
    (&["prompt", "reward_model"], verl::read),
    (&["task_id", "query", "entry_point", "test"], leetcode::read),
    (&["task_id", "instruct_prompt", "test"], bigcodebench::read),
    (&["task_id", "base_input", "plus_input"], evalplus::read),
    (&["task_id", "prompt", "test_list", "test"], evalplus::read_mbpp),
    (&["task_id", "text", "test_list"], mbpp::read),
    (&["task_id", "prompt", "test_list"], mbpp::read),
    (&["task_id", "prompt", "test"], evalplus::read_humaneval),
    (&["name", "prompt", "tests", "stop_tokens"], multipl_e::read),
    (&["question", "input_output"], apps::read),
    (&["description", "public_tests"], code_contests::read),
    (&["question_content", "public_test_cases"], livecodebench::read),
    (&["description", "official_tests"], codeforces::read),
    (&["question", "test_info"], kodcode::read),
    (&["test_code", "trials"], kodcode::read),
    (&["input", "output", "unit_tests"], opencodeinstruct::read),
];

/// The families of the first release, for `source::v1`.
const FIRST_FAMILIES: &[(&[&str], Reader)] = &[
    (&["prompt", "reward_model"], verl::read),
    (&["task_id", "test_list"], mbpp::read),
    (&["task_id", "prompt", "test"], humaneval::read),
    (&["question", "input_output"], apps::read),
    (&["description", "public_tests"], code_contests::read),
    (&["question_content", "public_test_cases"], livecodebench::read),
];

/// A published row, in our terms.
pub(crate) struct Problem {
    id: String,
    id_is: Id,
    prompt: String,
    messages: Vec<Message>,
    /// Its `extra` holds chosen keys only, so that none is a key of our own format.
    content: Content,
    /// Whose rules are yet to be put in the spec.
    judging: Option<Judging>,
}

/// What judges a completion.
enum Content {
    Code(Box<CodeSpec>),
    Question(Question),
}

/// Where an id comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Id {
    /// From the row, so a repeat is a mistake in the file.
    Given,
    /// From the row's content, so a repeat is numbered.
    Derived,
}

const NO_TESTS: Unusable = Unusable("with no tests");

/// How to read `row`, unless it is in our own format.
pub(crate) fn reader(row: &Fields) -> Option<Reader> {
    if is_users_own(row) {
        return None;
    }
    if deepcoder::is_row(row) {
        return Some(deepcoder::read);
    }
    family(FAMILIES, row)
}

/// How the first release read `row`.
pub(crate) fn first_reader(row: &Fields) -> Option<Reader> {
    family(FIRST_FAMILIES, row)
}

fn family(families: &[(&[&str], Reader)], row: &Fields) -> Option<Reader> {
    // Our rows may carry any other keys, such as those of the dataset that they came from.
    if row.names(&["id", "cases"]) || row.names(&["id", "tests"]) {
        return None;
    }
    families.iter().find(|(keys, _)| row.names(keys)).map(|(_, read)| *read)
}

/// The columns that mark HumanEval and MBPP have everyday names, so the rest of a row must tell.
fn is_users_own(row: &Fields) -> bool {
    if row.names(&["task_id", "test_list", "solution"]) {
        return !row.names(&["code"]);
    }
    let has = |key, text| row.peek(key).is_some_and(|json| json.contains(text));
    let others = ["entry_point", "declaration", "canonical_solution", "reward_model", "test_list"];
    row.names(&["task_id", "prompt", "test"])
        && !others.iter().any(|key| row.names(&[key]))
        && !has("task_id", "/")
        && !has("test", "def check(")
}

impl Problem {
    fn new(id: String, prompt: String, spec: CodeSpec) -> Self {
        let content = Content::Code(spec.into());
        Self { id, id_is: Id::Given, prompt, messages: Vec::new(), content, judging: None }
    }

    fn derived(id: String, prompt: String, spec: CodeSpec) -> Self {
        Self { id_is: Id::Derived, ..Self::new(id, prompt, spec) }
    }

    /// With no `id`, one is derived from `statement`.
    fn named(
        id: Option<String>,
        set: &str,
        statement: &str,
        prompt: String,
        spec: CodeSpec,
    ) -> Self {
        match id {
            Some(id) => Self::new(id, prompt, spec),
            None => Self::derived(digest(set, statement), prompt, spec),
        }
    }

    fn judged_by(self, judging: Judging) -> Self {
        Self { judging: Some(judging), ..self }
    }

    /// As the first release read it: with none of its set's rules.
    pub(crate) fn without_rules(mut self) -> Self {
        if let Content::Code(spec) = &mut self.content {
            spec.benchmark = None;
            // Only a contest's row states a limit of its own.
            spec.seconds = spec.seconds.filter(|_| self.judging.is_some());
        }
        Self { judging: None, ..self }
    }

    pub(crate) fn into_task(self) -> Result<(Task, Id)> {
        ensure!(!self.prompt.trim().is_empty(), NO_STATEMENT);
        let (kind, spec) = match self.content {
            Content::Question(question) => (question::KIND, serde_json::to_value(question)?),
            Content::Code(mut spec) => {
                if let Some(judging) = self.judging {
                    judging.apply(&self.prompt, &mut spec);
                }
                (code::KIND, serde_json::to_value(spec)?)
            }
        };
        let mut task = Task::new(self.id, kind, self.prompt, spec);
        task.messages = self.messages;
        Ok((task, self.id_is))
    }
}

/// An id that stays with the problem, wherever its row stands.
fn digest(family: &str, statement: &str) -> String {
    format!("{family}/{}", &blake3::hash(statement.as_bytes()).to_hex()[..12])
}

/// Takes a string, which is empty if it is absent.
fn optional(row: &mut Fields, key: &str) -> Result<String> {
    Ok(row.take(key, "a string")?.unwrap_or_default())
}

/// Takes a string that every row of its family has.
fn required(row: &mut Fields, key: &str) -> Result<String> {
    row.text(key, "Keep the dataset's own columns")
}

/// Takes the first of `keys` that has a value, as an id.
fn first_id(row: &mut Fields, keys: &[&str]) -> Result<Option<String>> {
    let key = keys.iter().find(|key| row.has(key));
    key.map(|key| row::id(row, key)).transpose()
}

/// The spec of Python assertions from the set `benchmark`.
fn python_asserts(benchmark: &str, asserts: String) -> CodeSpec {
    CodeSpec {
        language: Some("python".into()),
        benchmark: Some(benchmark.into()),
        ..CodeSpec::new(rlcore::Tests::Asserts(asserts))
    }
}

/// The code of a solution that may be a whole reply, with fences.
fn unfenced(solution: &str) -> Option<String> {
    let blocks = fences::blocks(solution);
    let is_python = |tag: &str| tag.is_empty() || tag.to_lowercase().starts_with("py");
    blocks.iter().find(|block| is_python(block.tag) && !block.is_blank()).map(|block| block.code())
}

/// `code` in a fence that nothing in it can close. What a prompt template adds starts a new line.
fn fenced(language: &str, code: &str) -> String {
    fences::fenced(language, code.trim_start_matches(['\n', '\r'])) + "\n"
}

/// Takes the source of a row's tests, without which it makes no task.
fn test_source(row: &mut Fields, key: &str) -> Result<String> {
    Ok(row.filled(key)?.ok_or(NO_TESTS)?)
}

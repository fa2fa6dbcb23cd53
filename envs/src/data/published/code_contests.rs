//! CodeContests: programs that read and print, with solutions in several languages.

use anyhow::{Result, anyhow, ensure};
use rlcore::{Case, Json, Tests};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::contest::{self, Contest};
use super::judging::Judging;
use super::{NO_TESTS, Problem, digest, optional, required};
use crate::data::fields::{Fields, json};

const KEYS: &[&str] = &[
    "name",
    "description",
    "public_tests",
    "private_tests",
    "generated_tests",
    "solutions",
    "cf_tags",
    "time_limit",
    "memory_limit_bytes",
    "input_file",
    "output_file",
];
const KEPT: &[&str] = &["source", "difficulty", "cf_contest_id", "cf_index", "cf_rating"];

/// Best first: our name, the class label and its name. Label 1 is Python 2.
const LANGUAGES: [(&str, f64, &str); 2] = [("python", 3.0, "PYTHON3"), ("cpp", 2.0, "CPP")];

/// A list of pairs. The Hub's tables hold it as a pair of lists.
#[derive(Deserialize)]
#[serde(untagged)]
enum Pairs<A, B> {
    Rows(Vec<Pair<A, B>>),
    Columns(Pair<Vec<A>, Vec<B>>),
}

#[derive(Deserialize)]
struct Pair<A, B> {
    #[serde(alias = "language")]
    input: A,
    #[serde(alias = "solution")]
    output: B,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Duration {
    seconds: f64,
    nanos: f64,
}

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let statement = required(&mut row, "description")?;
    let tags: Vec<String> = row.nested("cf_tags", "a list of strings")?.unwrap_or_default();
    ensure!(!tags.iter().any(|tag| tag == "interactive"), contest::INTERACTIVE);
    let files = optional(&mut row, "input_file")? + &optional(&mut row, "output_file")?;
    ensure!(files.is_empty(), contest::USES_FILES);
    let mut cases = Vec::new();
    for key in ["public_tests", "private_tests", "generated_tests"] {
        let tests = pairs::<String>(&mut row, key, "strings under `input` and `output`")?;
        cases.extend(tests.into_iter().map(|(input, output)| Case::new(input, output)));
    }
    ensure!(!cases.is_empty(), NO_TESTS);
    let solutions = pairs::<Json>(&mut row, "solutions", "pairs of `language` and `solution`")?;
    let solution = LANGUAGES.into_iter().find_map(|(language, label, name)| {
        let is_it = |stated: &Json| match stated.as_str() {
            Some(text) => text.eq_ignore_ascii_case(name) || text.parse() == Ok(label),
            None => stated.as_f64() == Some(label),
        };
        let found = solutions.iter().find(|(stated, _)| is_it(stated));
        found.map(|(_, code)| (language, code.clone()))
    });
    let contest =
        Contest { statement: &statement, starter: "", tests: Tests::Stdio(cases), solution };
    let (prompt, mut spec) = contest.pose()?;
    let time: Option<Duration> = row.nested("time_limit", "{seconds, nanos}")?;
    let bytes: Option<f64> = row.take("memory_limit_bytes", "a number")?;
    let seconds = time.map(|time| time.seconds + time.nanos / 1e9);
    contest::raise_limits(&mut spec, seconds, bytes.map(|bytes| bytes / 1048576.0));
    // Two sites may use the same name.
    let name = Some(optional(&mut row, "name")?).filter(|name| !name.trim().is_empty());
    spec.benchmark = Some("code_contests".into());
    spec.extra = row.only(KEPT);
    let id = name.unwrap_or_else(|| digest("code_contests", &statement));
    Ok(Problem::derived(id, prompt, spec).judged_by(Judging::CodeContests))
}

fn pairs<A: DeserializeOwned>(
    row: &mut Fields,
    key: &str,
    wanted: &str,
) -> Result<Vec<(A, String)>> {
    let Some(text) = row.unquoted(key)? else { return Ok(Vec::new()) };
    // To tell the two shapes apart, all of the value is parsed.
    json::check_width(&text, usize::MAX).map_err(|error| anyhow!("`{key}` {error}"))?;
    match serde_json::from_str(&text).map_err(|_| row.wrong(key, &text, wanted))? {
        None => Ok(Vec::new()),
        Some(Pairs::Rows(rows)) => {
            Ok(rows.into_iter().map(|row| (row.input, row.output)).collect())
        }
        Some(Pairs::Columns(Pair { input, output })) => {
            ensure!(
                input.len() == output.len(),
                "the lists in `{key}` differ in length. Pair them up"
            );
            Ok(input.into_iter().zip(output).collect())
        }
    }
}

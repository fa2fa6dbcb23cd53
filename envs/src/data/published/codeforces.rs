//! open-r1's Codeforces: a statement in parts, the official tests, and often a checker.

use anyhow::{Result, ensure};
use rlcore::{Case, Tests};

use super::contest::{self, Contest};
use super::{NO_TESTS, Problem, digest, fenced, first_id, optional, statement};
use crate::data::fields::{Fields, NO_STATEMENT, Unusable};
use crate::data::spec::Checker;
use crate::data::text::unix_newlines;

const KEYS: &[&str] = &[
    "id",
    "title",
    "description",
    "input_format",
    "output_format",
    "interaction_format",
    "note",
    "examples",
    "official_tests",
    "input_mode",
    "generated_checker",
    "executable",
    "time_limit",
    "memory_limit",
    "language",
];
const KEPT: &[&str] = &["contest_id", "index", "rating", "tags", "official_tests_complete"];

/// Makes a `check` function of a script that takes three files.
const ADAPTER: &str = include_str!("codeforces_checker.py");

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    ensure!(row.filled("interaction_format")?.is_none(), contest::INTERACTIVE);
    ensure!(optional(&mut row, "input_mode")? != "file", contest::USES_FILES);
    // Whether accepted submissions passed the row's tests and checker when the set was made.
    let executable: Option<bool> = row.take("executable", "true or false")?;
    ensure!(executable != Some(false), Unusable("that the dataset could not verify"));
    let examples = cases(&mut row, "examples")?;
    let statement = statement(&mut row, &examples)?;
    let official = cases(&mut row, "official_tests")?;
    ensure!(!official.is_empty(), NO_TESTS);
    let is_yes_or_no = |word: &str| ["yes", "no"].iter().any(|it| it.eq_ignore_ascii_case(word));
    let mut words = official.iter().flat_map(|case| case.output.split_ascii_whitespace());
    let ignore_case = words.all(|word| is_yes_or_no(word) || word.parse::<f64>().is_ok());
    let tests = Tests::Stdio(official);
    let contest = Contest { statement: &statement, starter: "", tests, solution: None };
    let (prompt, mut spec) = contest.pose()?;
    spec.benchmark = Some("codeforces".into());
    spec.language = row.filled("language")?;
    spec.ignore_case = ignore_case || statement::allows_any_case(&statement);
    spec.checker = row.filled("generated_checker")?.map(|script| checker(&script));
    spec.several_answers = spec.checker.is_none()
        && executable.is_none()
        && statement::allows_several_answers(&statement);
    let seconds = row.take("time_limit", "a number")?;
    contest::raise_limits(&mut spec, seconds, row.take("memory_limit", "a number")?);
    let id = first_id(&mut row, &["id"])?;
    spec.extra = row.only(KEPT);
    // `verifiable-prompts` has each problem once for each language.
    let id = id.unwrap_or_else(|| digest("codeforces", &statement));
    Ok(Problem::derived(id, prompt, spec))
}

fn cases(row: &mut Fields, key: &str) -> Result<Vec<Case>> {
    let cases: Option<Vec<Case>> = row.nested(key, "a list of {input, output}")?;
    // The site's files end their lines as Windows does.

    let cases = cases.into_iter().flatten();
    Ok(cases
        .map(|case| Case::new(unix_newlines(&case.input), unix_newlines(&case.output)))
        .collect())
}

fn statement(row: &mut Fields, examples: &[Case]) -> Result<String> {
    let description = row.filled("description")?.ok_or(NO_STATEMENT)?;
    let mut parts = Vec::from_iter(row.filled("title")?.map(|title| format!("# {title}")));
    parts.push(description);
    let mut section = |key, heading| {
        anyhow::Ok(row.filled(key)?.map(|text| format!("## {heading}\n\n{}", text.trim())))
    };
    parts.extend(section("input_format", "Input")?);
    parts.extend(section("output_format", "Output")?);
    parts.extend(examples.iter().map(|Case { input, output, .. }| {
        let (input, output) = (fenced("text", input), fenced("text", output));
        format!("## Example\n\nInput:\n{input}Output:\n{}", output.trim_end())
    }));
    parts.extend(section("note", "Note")?);
    Ok(parts.join("\n\n"))
}

fn checker(script: &str) -> Checker {
    // Python reads a JSON string as the same text.
    let code = format!("{ADAPTER}\n\nSCRIPT = {}\n", rlcore::Json::from(script));
    Checker { language: "python".into(), code }
}

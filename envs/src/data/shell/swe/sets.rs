//! The rows of SWE-rebench, SWE-smith and R2E-Gym, each put into the keys of our own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlcore::text::shell_word;
use rlcore::{Json, Task};
use serde::Deserialize;
use serde_json::json;

use super::{eval_script, is_test, row, runners};
use crate::data::fields::{Fields, NO_STATEMENT, Unusable};
use crate::data::text;

const NO_IMAGE: Unusable = Unusable("with no image");

/// R2E-Gym's `parsed_commit_content`.
#[derive(Deserialize)]
struct Commit {
    file_diffs: Vec<FileDiff>,
}

#[derive(Deserialize)]
struct FileDiff {
    minus_file: Option<File>,
    plus_file: Option<File>,
    #[serde(default)]
    hunks: Vec<Json>,
}

#[derive(Deserialize)]
struct File {
    path: String,
}

/// A row like SWE-bench's, whose `install_config` says how its tests are run.
pub(crate) fn read_rebench(row: Fields, base: &Path) -> Result<Task> {
    let mut row = Json::Object(row.rest());
    let settings = unquoted(row["install_config"].take()).context("`install_config`")?;
    let lines = |key: &str| match &settings[key] {
        Json::Array(lines) => Vec::from_iter(lines.iter().filter_map(Json::as_str)).join("\n"),
        line => line.as_str().unwrap_or_default().into(),
    };
    let runner = lines("test_cmd");
    ensure!(
        !runner.is_empty(),
        "`install_config` has no `test_cmd`. Keep the dataset's own columns"
    );
    let files = runners::directives(row["test_patch"].as_str().unwrap_or_default());
    let files = Vec::from_iter(files.iter().map(|file| shell_word(file))).join(" ");
    let setup = [lines("eval_commands"), lines("install")].join("\n");
    row["eval_script"] = eval_script::write(&setup, &format!("{runner} {files}")).into();
    row["log_parser"] = settings["log_parser"].clone();
    row["image"] = first_text(&row, &["docker_image", "image_name"]).context(NO_IMAGE)?.into();
    read(row, base)
}

/// Its image holds the sound code, and its `patch` adds the bug.
pub(crate) fn read_smith(row: Fields, base: &Path) -> Result<Task> {
    let mut row = Json::Object(row.rest());
    first_text(&row, &["problem_statement"]).context(NO_STATEMENT)?;
    let failing = unquoted(row["FAIL_TO_PASS"].clone()).context("`FAIL_TO_PASS`")?;
    let ids = failing.as_array().into_iter().flatten().filter_map(Json::as_str);
    let file = |id: &str| Some(id.split_once(".py::")?.0.to_owned() + ".py");
    let files: Option<std::collections::BTreeSet<_>> = ids.map(file).collect();
    row["hidden"] = json!(files.context(Unusable("whose tests are not pytest's"))?);
    row["image"] = first_text(&row, &["image_name"]).context(NO_IMAGE)?.into();
    row["bug_patch"] = row["patch"].take();
    // Its own is a commit with the bug, which the image lacks.
    row["base_commit"] = row::HEAD.into();
    read(row, base)
}

/// Its image holds the tests, which must each end as `expected_output_json` says.
pub(crate) fn read_r2e(row: Fields, base: &Path) -> Result<Task> {
    let row = Json::Object(row.rest());
    let text = |key: &str| {
        first_text(&row, &[key])
            .with_context(|| format!("`{key}` is missing. Keep the dataset's own columns"))
    };
    let statement = first_text(&row, &["problem_statement"]).context(NO_STATEMENT)?;
    let issue = statement.split_once("[ISSUE]").and_then(|(_, rest)| rest.rsplit_once("[/ISSUE]"));
    let expected: BTreeMap<String, String> =
        serde_json::from_str(&text("expected_output_json")?).context("`expected_output_json`")?;
    let ids = |has_passed: bool| {
        let chosen = expected.iter().filter(move |(_, status)| (*status == "PASSED") == has_passed);
        let names = chosen.map(|(name, _)| text::without_ansi_colours(name));
        let ids = names.map(|name| format!("::{}", name.split(" - ").next().unwrap_or_default()));
        Vec::from_iter(ids.filter(|id| id != "::"))
    };
    let commit = first_text(&row, &["parsed_commit_content"]);
    let commit = commit.map(|text| serde_json::from_str::<Commit>(&text)).transpose();
    let name = text("repo_name")?;
    let ours = json!({
        "instance_id": format!("{name}-{}", text("commit_hash")?),
        "repo": format!("r2e-gym/{name}"),
        "base_commit": row::HEAD,
        "image": text("docker_image")?,
        "problem_statement": issue.map_or(&*statement, |(issue, _)| issue).trim(),
        "patch": commit.context("`parsed_commit_content`")?.map(|commit| commit.patch()),
        "FAIL_TO_PASS": ids(true),
        "FAIL_TO_FAIL": ids(false),
        "hidden": ["/r2e_tests", "r2e_tests", "run_tests.sh"],
        "test_files": ["/r2e_tests/test_1.py"],
        "test_command": "rm -rf r2e_tests; ln -s /r2e_tests r2e_tests; bash run_tests.sh",
    });
    read(ours, base)
}

impl Commit {
    /// Its changes to all but tests.
    fn patch(&self) -> String {
        let mut patch = String::new();
        for FileDiff { minus_file, plus_file, hunks } in &self.file_diffs {
            let (Some(old), Some(new)) = (minus_file, plus_file) else { continue };
            if hunks.is_empty() || is_test(&old.path) || is_test(&new.path) {
                continue;
            }
            patch += &format!("--- {}\n+++ {}\n", old.path, new.path);
            for hunk in hunks {
                let range = |key: &str| {
                    let range = &hunk["descriptor"][key];
                    format!("{},{}", range["start"], range["length"].as_u64().unwrap_or(1))
                };
                patch += &format!("@@ -{} +{} @@\n", range("old_range"), range("new_range"));
                for line in hunk["line_group"]["all_lines"].as_array().into_iter().flatten() {
                    let sign = match line["type"].as_str() {
                        Some("added") => "+",
                        Some("deleted") => "-",
                        Some("note") => "\\ ",
                        _ => " ",
                    };
                    patch += &format!("{sign}{}\n", line["content"].as_str().unwrap_or_default());
                }
            }
        }
        patch
    }
}

fn read(row: Json, base: &Path) -> Result<Task> {
    row::read(serde_json::from_str(&row.to_string())?, base)
}

fn first_text(row: &Json, keys: &[&str]) -> Option<String> {
    let texts = keys.iter().filter_map(|key| row[key].as_str());
    texts.map(String::from).find(|text| !text.trim().is_empty())
}

/// A table's cell may hold JSON in a string.
fn unquoted(value: Json) -> Result<Json> {
    Ok(value.as_str().map(serde_json::from_str).transpose()?.unwrap_or(value))
}

//! Reading and writing a row.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rlcore::{Json, Task, bad_input};
use serde_json::json;

use super::{SweSpec, runners};
use crate::data::fields::{Fields, Unusable, id, number};
use crate::data::shell::task_store;
use crate::data::spec::{MAX_SECONDS, Prompts, SWE, shell, spread};
use crate::data::text::unix_newlines;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "instance_id", "repo", "base_commit", "problem_statement", "patch", "test_patch",
    "FAIL_TO_PASS", "PASS_TO_PASS", "image", "workdir", "test_command", "test_seconds",
    "test_network", "system_prompt", "prompt_template", "version", "difficulty", "topic", "tags",
    "bug_patch", "FAIL_TO_FAIL", "hidden", "test_files", "eval_script", "log_parser",
];
/// As `base_commit`, whatever the image has.
pub(crate) const HEAD: &str = "HEAD";

/// A repository on this machine is named from `base`.
pub(crate) fn read(row: Fields, base: &Path) -> Result<Task> {
    let mut row = row.with_keys(KEYS)?;
    row.refuse_typos(&["test_patch", "PASS_TO_PASS", "workdir", "test_command", "test_seconds"])?;
    row.refuse_typos(&["test_network", "system_prompt", "prompt_template"])?;
    let id = id(&mut row, "instance_id")?;
    let prompt = row.filled("problem_statement")?;
    let prompt = prompt.ok_or_else(|| row.missing("problem_statement", "Add the issue's text"))?;
    let base_commit = commit(&mut row)?;
    let repo = repository(&mut row, base, &base_commit)?;
    let published = repo.as_deref().and_then(|repo| runners::image(repo, &id));
    let parser = row.filled("log_parser")?;
    ensure!(
        parser.is_none_or(|parser| runners::has_known_log(repo.as_deref(), &parser)),
        Unusable("whose tests are not in Python")
    );
    let mut paths = |key| row.nested::<Vec<String>>(key, "a list of paths");
    let (hidden, test_files) = (paths("hidden")?, paths("test_files")?);
    let spec = SweSpec {
        image: row.filled("image")?.or(published),
        repo,
        base_commit,
        patch: patch(&mut row, "patch")?,
        bug_patch: patch(&mut row, "bug_patch")?,
        test_patch: patch(&mut row, "test_patch")?,
        fail_to_pass: tests(&mut row, "FAIL_TO_PASS")?,
        pass_to_pass: tests(&mut row, "PASS_TO_PASS")?,
        fail_to_fail: tests(&mut row, "FAIL_TO_FAIL")?,
        hidden: hidden.unwrap_or_default(),
        test_files: test_files.unwrap_or_default(),
        eval_script: row.filled("eval_script")?.as_deref().map(unix_newlines),
        workdir: row.filled("workdir")?,
        test_command: row.filled("test_command")?.as_deref().map(unix_newlines),
        test_seconds: number(&mut row, "test_seconds", MAX_SECONDS)?,
        test_network: row.take("test_network", "true or false")?.unwrap_or(false),
        prompts: Prompts::take(&mut row)?,
        extra: row.only(&["version", "difficulty", "topic", "tags"]),
    };
    check(&spec)?;
    Ok(Task::new(id, SWE, prompt, serde_json::to_value(spec)?))
}

pub(crate) fn to_row(task: &Task) -> Result<Json> {
    let mut spec: SweSpec = shell::spec(task)?;
    if spec.repo.is_none() {
        let folder = task_store::find(&spec.base_commit)?.into_os_string().into_string();
        spec.repo = Some(folder.map_err(|name| bad_input!("{name:?} is not UTF-8. Move it"))?);
    }
    spread(json!({ "instance_id": task.id, "problem_statement": task.prompt }), &spec)
}

fn check(spec: &SweSpec) -> Result<()> {
    runners::command(spec, None)?;
    if let (Some(repo), None) = (&spec.repo, &spec.image) {
        anyhow::bail!(
            "no image is known for `{repo}`. Name one as `image`, or a clone as `repo`, such as \
             \"./{repo}\""
        );
    }
    if let Some(relative) = spec.workdir.as_ref().filter(|path| !path.starts_with('/')) {
        anyhow::bail!("`workdir` is {relative:?}, but must be an absolute path");
    }
    ensure!(!spec.fail_to_pass.is_empty(), Unusable("with no FAIL_TO_PASS"));
    Ok(())
}

fn commit(row: &mut Fields) -> Result<String> {
    let commit = row.text("base_commit", "Add the commit to start from")?.trim().to_lowercase();
    if commit.eq_ignore_ascii_case(HEAD) && row.has("image") {
        return Ok(HEAD.into());
    }
    if [40, 64].contains(&commit.len()) && commit.bytes().all(|c| c.is_ascii_hexdigit()) {
        Ok(commit)
    } else {
        Err(row.wrong("base_commit", &commit, "a commit's whole hash"))
    }
}

/// `OWNER/NAME`, or `None` for a path.
fn repository(row: &mut Fields, base: &Path, commit: &str) -> Result<Option<String>> {
    let repo = row.text("repo", "Add OWNER/NAME, or the path of a clone")?;
    let is_word =
        |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(['/', ':']);
    if repo.trim().split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
        return Ok(Some(repo.trim().into()));
    }
    let folder = base.join(&repo);
    let folder = folder.canonicalize().with_context(|| {
        format!("`repo` must be OWNER/NAME or a clone, and {} cannot be read", folder.display())
    })?;
    if !folder.join(".git").exists() && !folder.join("objects").is_dir() {
        return Err(anyhow!("`repo` is {}, which is no git repository's top", folder.display()));
    }
    task_store::put(commit, &folder);
    Ok(None)
}

/// Tables trim their cells, and git calls a patch without its last line's end corrupt.
fn patch(row: &mut Fields, key: &str) -> Result<Option<String>> {
    Ok(row.filled(key)?.map(|patch| if patch.ends_with('\n') { patch } else { patch + "\n" }))
}

fn tests(row: &mut Fields, key: &str) -> Result<Vec<String>> {
    let ids: Option<Vec<String>> =
        row.nested(key, "a list of test ids, also as JSON in a string")?;
    if ids.is_none() && key == "FAIL_TO_PASS" {
        return Err(row.missing(key, "List the tests that the fix makes pass"));
    }
    // SWE-bench lists some of pytest's progress marks, such as `[100%]`, as tests.
    let is_mark = |id: &String| id.starts_with('[') && (id.len() == 1 || id.ends_with("%]"));
    Ok(ids.into_iter().flatten().filter(|id| !is_mark(id)).collect())
}

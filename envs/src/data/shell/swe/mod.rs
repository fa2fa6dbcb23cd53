//! The rows of SWE-bench and of the datasets that follow its format.

mod eval_script;
pub(crate) mod row;
pub(crate) mod runners;
pub(crate) mod sets;

use serde::{Deserialize, Serialize};

use crate::data::spec::Prompts;

const TEST_FOLDERS: [&str; 7] =
    ["test", "tests", "testing", "e2e", "__tests__", "test-data", "testdata"];

/// Its keys are those of a row.
#[derive(Serialize, Deserialize)]
pub(crate) struct SweSpec {
    /// `None` for a repository on this machine, which is known by its commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    pub base_commit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// What makes the first state from `base_commit`. The solution is to take it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bug_patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_patch: Option<String>,
    #[serde(rename = "FAIL_TO_PASS")]
    pub fail_to_pass: Vec<String>,
    #[serde(rename = "PASS_TO_PASS")]
    pub pass_to_pass: Vec<String>,
    #[serde(rename = "FAIL_TO_FAIL", default, skip_serializing_if = "Vec::is_empty")]
    pub fail_to_fail: Vec<String>,
    /// Paths that the agent does not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<String>,
    /// Those that neither `test_patch` nor an id names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub test_files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_script: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test_network: bool,
    #[serde(flatten)]
    pub prompts: Prompts,
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub extra: serde_json::Map<String, rlcore::Json>,
}

pub(crate) fn is_test(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    path.split('/').any(|part| TEST_FOLDERS.contains(&part))
        || name.starts_with("test_")
        || ["test.py", "tests.py"].contains(&name)
        || ["_test.", ".test.", ".spec."].iter().any(|mark| name.contains(mark))
}

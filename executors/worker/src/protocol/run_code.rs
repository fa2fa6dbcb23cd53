//! The bodies of `POST /run_code`. They are SandboxFusion's, and so carry no version of ours.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The languages that both we and SandboxFusion run, as (our name, its name).
pub const LANGUAGES: [(&str, &str); 5] = [
    ("python", "python"),
    ("cpp", "cpp"),
    ("javascript", "nodejs"),
    ("go", "go"),
    ("rust", "rust"),
];
/// Those that have a `compile_result`.
pub const COMPILED: [&str; 3] = ["cpp", "go", "rust"];

/// Unknown keys are ignored, as SandboxFusion ignores them.
#[derive(Serialize, Deserialize)]
pub struct RunCodeRequest {
    pub code: String,
    pub language: String,
    pub stdin: Option<String>,
    #[serde(default = "default_timeout")]
    pub compile_timeout: f64,
    #[serde(default = "default_timeout")]
    pub run_timeout: f64,
    /// 0 or less asks for no limit.
    #[serde(default, rename = "memory_limit_MB")]
    pub memory_mib: i64,
    /// Contents in base64, by path. A file without any is left out.
    #[serde(default)]
    pub files: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub fetch_files: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RunCodeResponse {
    pub status: RunStatus,
    #[serde(default)]
    pub message: String,
    pub compile_result: Option<StageResult>,
    pub run_result: Option<StageResult>,
    pub executor_pod_name: Option<String>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum RunStatus {
    Success,
    /// A stage ran out of time, or its return code is not 0.
    #[default]
    Failed,
    /// The server's fault.
    SandboxError,
}

/// How compiling or running went.
#[derive(Serialize, Deserialize)]
pub struct StageResult {
    pub status: StageStatus,
    pub execution_time: Option<f64>,
    /// Below 0, the signal that killed it.
    pub return_code: Option<i32>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StageStatus {
    Finished,
    /// The server's fault.
    Error,
    TimeLimitExceeded,
}

impl StageResult {
    pub fn succeeded(&self) -> bool {
        self.status == StageStatus::Finished && self.return_code == Some(0)
    }
}

fn default_timeout() -> f64 {
    10.0
}

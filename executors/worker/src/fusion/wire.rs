//! The bodies of `POST /run_code`. They are SandboxFusion's, and so carry no version of ours.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Unknown keys are ignored, as SandboxFusion ignores them.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) code: String,
    pub(super) language: String,
    pub(super) stdin: Option<String>,
    #[serde(default = "ten")]
    pub(super) compile_timeout: f64,
    #[serde(default = "ten")]
    pub(super) run_timeout: f64,
    /// None is asked for unless it is above 0.
    #[serde(default, rename = "memory_limit_MB")]
    pub(super) memory_mib: i64,
    /// Contents in base64, by path. A file without any is left out.
    #[serde(default)]
    pub(super) files: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub(super) fetch_files: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) status: Overall,
    #[serde(default)]
    pub(super) message: String,
    pub(super) compile_result: Option<Stage>,
    pub(super) run_result: Option<Stage>,
    pub(super) executor_pod_name: Option<String>,
    #[serde(default)]
    pub(super) files: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Overall {
    Success,
    /// A stage ran out of time, or its return code is not 0.
    Failed,
    /// The server's fault.
    SandboxError,
}

/// How compiling or running went.
#[derive(Serialize, Deserialize)]
pub(super) struct Stage {
    pub(super) status: Ending,
    pub(super) execution_time: Option<f64>,
    /// Below 0, the signal that killed it.
    pub(super) return_code: Option<i32>,
    pub(super) stdout: Option<String>,
    pub(super) stderr: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    Finished,
    /// The server's fault.
    Error,
    TimeLimitExceeded,
}

impl Stage {
    pub(super) fn succeeded(&self) -> bool {
        self.status == Ending::Finished && self.return_code == Some(0)
    }
}

fn ten() -> f64 {
    10.0
}

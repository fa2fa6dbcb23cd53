//! The bodies of a worker's requests and responses. Each route's path holds the version.
//!
//! A request with an unknown field is refused, since ignoring it could change a verdict.

pub(crate) mod build_context;
pub mod run_code;

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use executors::PackagePolicy;
use rlcore::{Command, Limits, Outcome, SandboxSpec, Status, Tests, Verdict, ensure_input};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Requests with the same value in this header are executed once.
pub(crate) const KEY_HEADER: &str = "idempotency-key";
/// Holds the token where a router on the way takes `Authorization` for itself.
pub(crate) const TOKEN_HEADER: &str = "x-temper-token";

/// Bytes, as Base64 in JSON.
#[derive(Default)]
pub(crate) struct Blob(pub Vec<u8>);

/// The part of an executor's table that is the experiment's to choose. It names no program, path
/// or address.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Imports {
    pub policy: PackagePolicy,
    pub allow: Vec<String>,
}

/// Code in a language.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Source {
    pub language: String,
    pub code: String,
    /// The worker's own if unset.
    pub imports: Option<Imports>,
}

/// `/v1/run`: an [`rlcore::Program`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunRequest<'a> {
    pub answer: Source,
    pub tests: Cow<'a, Tests>,
    #[serde(default)]
    pub limits: Limits,
    pub float_tolerance: Option<f64>,
    #[serde(default)]
    pub ignore_case: bool,
    #[serde(default)]
    pub comparison: rlcore::compare::Comparison,
    pub preamble: Option<String>,
    pub starter: Option<String>,
    pub entry_point: Option<String>,
    pub checker: Option<Source>,
    #[serde(default)]
    pub packages: Vec<String>,
    #[serde(default)]
    pub seed: u16,
}

/// A verdict, with the fields that its own serialisation skips.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunResponse {
    verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed_case: Option<rlcore::FailedCase>,
    diagnostics: String,
    cpu_seconds: f64,
    peak_mib: f64,
}

/// `/v1/exec`: a whole program, to be run once.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExecRequest {
    pub program: Source,
    #[serde(default)]
    pub stdin: Blob,
    #[serde(default)]
    pub limits: Limits,
}

/// `/v1/check`: whether a toolchain works.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckRequest {
    pub language: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CheckResponse {
    pub toolchain: String,
}

/// `/v1/tests`: the first of some tests that could never run.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TestsRequest<'a> {
    pub language: String,
    pub tests: Vec<Cow<'a, Tests>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TestsResponse {
    pub first: Option<(usize, String)>,
}

/// `/v1/workspaces` and `/v1/specs`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OpenRequest {
    /// Its own `build` is unset, since that names a folder.
    pub spec: SandboxSpec,
    pub build: Option<PackedBuild>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PackedBuild {
    pub tar: Blob,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenResponse {
    pub id: String,
    /// It is removed once it has had no request for this long.
    pub expire_seconds: f64,
}

/// A workspace's `exec`: a [`Command`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CommandRequest {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    stdin: Blob,
    private_stdin: bool,
    user: Option<String>,
    clock_seconds: Option<f64>,
    limits: Limits,
}

/// An [`Outcome`].
#[derive(Serialize, Deserialize)]
pub(crate) struct CommandResponse {
    status: Status,
    exit_code: Option<i32>,
    signal: Option<i32>,
    stdout: Blob,
    stderr: Blob,
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

/// A workspace's `put`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PutRequest {
    pub path: String,
    pub contents: Blob,
    #[serde(default)]
    pub executable: bool,
}

/// A workspace's `get`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GetRequest {
    pub path: String,
    pub max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetResponse {
    pub contents: Option<Blob>,
}

/// What a worker's own token is derived from, with the shared one.
#[derive(Serialize, Deserialize)]
pub(crate) struct SaltResponse {
    pub salt: String,
}

/// A body with no fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Empty {}

/// The body of every response whose status is 400 or more.
#[derive(Serialize, Deserialize)]
pub(crate) struct ErrorResponse {
    pub error: String,
}

/// Refuses a spec that would reach the files or the services of the worker's machine.
pub fn refuse_host_access(spec: &SandboxSpec) -> Result<()> {
    let asked = [
        ("readable", !spec.readable.is_empty()),
        ("writable", !spec.writable.is_empty()),
        ("host_network", spec.host_network),
        ("services", !spec.services.is_empty()),
    ];
    for (key, is_asked) in asked {
        ensure_input!(
            !is_asked,
            "a worker shares nothing of its machine, so it cannot honour `{key}`. Put what the \
             task needs in an image"
        );
    }
    Ok(())
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|_| serde::de::Error::custom("bytes must be in Base64"))
    }
}

impl From<Verdict> for RunResponse {
    fn from(mut verdict: Verdict) -> Self {
        let diagnostics = std::mem::take(&mut verdict.diagnostics);
        Self {
            failed_case: verdict.failed_case.take(),
            diagnostics,
            cpu_seconds: verdict.cpu_seconds,
            peak_mib: verdict.peak_mib,
            verdict,
        }
    }
}

impl From<RunResponse> for Verdict {
    fn from(response: RunResponse) -> Self {
        let RunResponse { mut verdict, failed_case, diagnostics, cpu_seconds, peak_mib } = response;
        verdict.failed_case = failed_case;
        verdict.diagnostics = diagnostics;
        verdict.cpu_seconds = cpu_seconds;
        verdict.peak_mib = peak_mib;
        verdict
    }
}

impl From<Command> for CommandRequest {
    fn from(command: Command) -> Self {
        let Command { argv, env, stdin, private_stdin, user, clock_seconds, limits, .. } = command;
        Self { argv, env, stdin: Blob(stdin), private_stdin, user, clock_seconds, limits }
    }
}

impl From<CommandRequest> for Command {
    fn from(exec: CommandRequest) -> Self {
        let mut command = Self::new(exec.argv, &exec.limits);
        command.env = exec.env;
        command.stdin = exec.stdin.0;
        command.private_stdin = exec.private_stdin;
        command.user = exec.user;
        command.clock_seconds = exec.clock_seconds;
        command
    }
}

impl From<Outcome> for CommandResponse {
    fn from(outcome: Outcome) -> Self {
        let Outcome { status, exit_code, signal, seconds, cpu_seconds, peak_mib, .. } = outcome;
        let (stdout, stderr) = (Blob(outcome.stdout), Blob(outcome.stderr));
        Self { status, exit_code, signal, stdout, stderr, seconds, cpu_seconds, peak_mib }
    }
}

impl From<CommandResponse> for Outcome {
    fn from(response: CommandResponse) -> Self {
        let mut outcome = Self::new(response.status);
        (outcome.exit_code, outcome.signal) = (response.exit_code, response.signal);
        (outcome.stdout, outcome.stderr) = (response.stdout.0, response.stderr.0);
        (outcome.seconds, outcome.cpu_seconds) = (response.seconds, response.cpu_seconds);
        outcome.peak_mib = response.peak_mib;
        outcome
    }
}

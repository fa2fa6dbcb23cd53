//! `POST /run_code`, served by this worker's executors.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rlcore::text::excerpt;
use rlcore::{BadInput, Command, Execution, Limits, Sandbox, SandboxSpec, Status};
use rlcore::{bad_input, ensure_input, unknown_name};
use serde_json::json;

use super::file_injection::{FileInjectingSandbox, FileTransfer, MAX_FETCHED_MIB, Observations};
use super::{Grader, Reply, lock};
use crate::protocol::run_code::{
    COMPILED, LANGUAGES, RunCodeRequest, RunCodeResponse, RunStatus, StageResult, StageStatus,
};

const MAX_SECONDS: f64 = 3600.0;
const MAX_MEMORY_MIB: i64 = 1 << 20;
const MAX_FILES: usize = 1000;
/// The return code of a program that was killed for its memory or output.
const KILLED: i32 = -9;

/// A bad request gets 422, and a fault of ours a `SandboxError` with 200, as from SandboxFusion.
pub(super) async fn run_code(grader: &Grader, body: &[u8]) -> Result<Reply> {
    match run(grader, body).await {
        Ok(response) => Reply::json(&response),
        Err(error) if error.is::<BadInput>() => {
            let mut reply = Reply::json(&json!({ "detail": format!("{error:#}") }))?;
            reply.status = StatusCode::UNPROCESSABLE_ENTITY;
            Ok(reply)
        }
        Err(error) => {
            tracing::warn!("/run_code: {error:#}");
            Reply::json(&response(RunStatus::SandboxError, format!("{error:#}")))
        }
    }
}

async fn run(grader: &Grader, body: &[u8]) -> Result<RunCodeResponse> {
    let request: RunCodeRequest = serde_json::from_slice(body)
        .map_err(|error| bad_input!("the body is no request for /run_code: {error}"))?;
    let language = request.language.as_str();
    let known = || LANGUAGES.iter().map(|(_, theirs)| *theirs).chain(["csharp", "bash"]);
    ensure_input!(
        known().any(|name| name == language),
        "{}",
        unknown_name("`language`", &excerpt(language), known())
    );
    let limits = limits(&request, &grader.config.limits)?;
    let transfer = Arc::new(file_transfer(&request)?);
    let sandbox = FileInjectingSandbox { sandbox: grader.toolchains.sandbox(), transfer };
    let stdin = request.stdin.as_deref().unwrap_or_default().as_bytes();
    let execution = match language {
        "bash" => bash(&sandbox, &request.code, stdin, &limits).await?,
        _ => {
            let executor = grader.toolchains.executor(language)?;
            executor.exec(&sandbox, &request.code, stdin, &limits).await?
        }
    };
    let observed = std::mem::take(&mut *lock(&sandbox.transfer.observed));
    Ok(to_response(language, execution, observed, &limits))
}

fn limits(request: &RunCodeRequest, own: &Limits) -> Result<Limits> {
    let RunCodeRequest { compile_timeout, run_timeout, memory_mib, .. } = *request;
    for (key, seconds) in [("compile_timeout", compile_timeout), ("run_timeout", run_timeout)] {
        ensure_input!(
            seconds > 0.0 && seconds <= MAX_SECONDS,
            "`{key}` is {seconds}, but must be above 0 and at most {MAX_SECONDS}"
        );
    }
    ensure_input!(
        memory_mib <= MAX_MEMORY_MIB,
        "`memory_limit_MB` is {memory_mib}, but must be at most {MAX_MEMORY_MIB}"
    );
    let mut limits = own.clone();
    limits.seconds = run_timeout;
    limits.compile_seconds = compile_timeout;
    if memory_mib > 0 {
        limits.memory_mib = memory_mib.unsigned_abs();
    }
    Ok(limits)
}

fn file_transfer(request: &RunCodeRequest) -> Result<FileTransfer> {
    ensure_input!(
        request.files.len().max(request.fetch_files.len()) <= MAX_FILES,
        "`files` and `fetch_files` may each name at most {MAX_FILES} files"
    );
    let mut files = BTreeMap::new();
    for (name, contents) in &request.files {
        let path = workspace_path("files", name)?;
        let Some(contents) = contents else { continue };
        // MIME encoders wrap their lines.
        let contents = STANDARD.decode(contents.replace(['\r', '\n'], ""));
        let contents = contents.map_err(|_| bad_input!("`files`: {name:?} is not in base64"))?;
        files.insert(path, contents);
    }
    for path in files.keys() {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        if let Some(folder) = folders.find(|folder| files.contains_key(*folder)) {
            return Err(bad_input!("`files` has {folder:?} both as a file and as a folder"));
        }
    }
    let to_fetch = request.fetch_files.iter();
    let to_fetch = to_fetch.map(|name| Ok((name.clone(), workspace_path("fetch_files", name)?)));
    let to_fetch = to_fetch.collect::<Result<_>>()?;
    let for_compiler = ["cpp", "rust"].contains(&request.language.as_str());
    Ok(FileTransfer { files, for_compiler, to_fetch, observed: Mutex::default() })
}

/// `name` as a normalised path inside the workspace.
fn workspace_path(key: &str, name: &str) -> Result<String> {
    let parts: Vec<_> = name.split('/').filter(|part| !["", "."].contains(part)).collect();
    ensure_input!(
        !name.starts_with('/')
            && !parts.is_empty()
            && name.len() <= 1024
            && parts.iter().all(|part| *part != ".." && part.len() <= 255 && !part.contains('\0')),
        "`{key}` has `{}`, which is not a path inside the workspace",
        excerpt(name)
    );
    Ok(parts.join("/"))
}

async fn bash(
    sandbox: &dyn Sandbox,
    code: &str,
    stdin: &[u8],
    limits: &Limits,
) -> Result<Execution> {
    let workspace = sandbox.open(&SandboxSpec::default()).await?;
    workspace.put("main.sh", code.as_bytes()).await?;
    let mut command = Command::new(["/bin/bash", "main.sh"], limits);
    command.env.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
    command.stdin = stdin.into();
    let outcome = workspace.exec(&command).await?;
    workspace.close().await?;
    Ok(outcome.into())
}

fn to_response(
    language: &str,
    execution: Execution,
    mut observed: Observations,
    limits: &Limits,
) -> RunCodeResponse {
    let Execution { status, exit_code, stdout, mut stderr, seconds, .. } = execution;
    let is_compiled = COMPILED.contains(&language);
    let mut response = response(RunStatus::Failed, String::new());
    if status == Status::CompileError {
        let (status, code) = observed.compile_failure.unwrap_or((status, exit_code));
        let code = code.filter(|code| *code != 0).unwrap_or(1);
        let failure = Some(stage(status, code, observed.compile_seconds, stdout, stderr));
        // Where SandboxFusion has no stage for compiling, it is the run that fails.
        if is_compiled {
            response.compile_result = failure;
        } else {
            response.run_result = failure;
        }
        return response;
    }
    let mut code = exit_code.or(observed.signal.map(|signal| -signal)).unwrap_or(KILLED);
    let exceeded = match status {
        Status::MemoryLimit => Some(format!("needed more than {} MiB", limits.memory_mib)),
        Status::OutputLimit => Some(format!("printed more than {} KiB", limits.output_kib)),
        _ => None,
    };
    if let Some(exceeded) = exceeded {
        stderr += &format!("\nThe program {exceeded}.\n");
        code = if code == 0 { KILLED } else { code };
    }
    let built = || stage(Status::Ok, 0, observed.compile_seconds, String::new(), String::new());
    response.compile_result = is_compiled.then(built);
    response.run_result = Some(stage(status, code, seconds, stdout, stderr));
    if status == Status::Ok {
        response.status = RunStatus::Success;
    }
    if let Some(name) = observed.too_large.pop() {
        response.message =
            format!("{name:?} is left out: `fetch_files` may total {MAX_FETCHED_MIB} MiB");
    }
    let fetched = observed.fetched.into_iter();
    response.files = fetched.map(|(name, contents)| (name, STANDARD.encode(contents))).collect();
    response
}

fn stage(status: Status, code: i32, seconds: f64, stdout: String, stderr: String) -> StageResult {
    let (status, return_code) = match status {
        Status::Timeout => (StageStatus::TimeLimitExceeded, None),
        _ => (StageStatus::Finished, Some(code)),
    };
    let (stdout, stderr) = (Some(stdout), Some(stderr));
    StageResult { status, execution_time: Some(seconds), return_code, stdout, stderr }
}

fn response(status: RunStatus, message: String) -> RunCodeResponse {
    let executor_pod_name = std::env::var("MY_POD_NAME").ok();
    RunCodeResponse { status, message, executor_pod_name, ..RunCodeResponse::default() }
}

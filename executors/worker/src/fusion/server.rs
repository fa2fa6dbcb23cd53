//! `POST /run_code`, answered by this worker's executors.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rlcore::text::excerpt;
use rlcore::{BadInput, Command, Execution, Limits, Sandbox, SandboxSpec, Status};
use rlcore::{bad_input, ensure_input, unknown_name};
use serde_json::json;

use super::attended::{Attended, Errand, FETCHED_MIB, Notes};
use super::wire::{self, Ending, Overall, Request, Stage};
use super::{COMPILED, LANGUAGES};
use crate::server::{Grading, Reply};

const LONGEST_SECONDS: f64 = 3600.0;
const LARGEST_MIB: i64 = 1 << 20;
const MOST_FILES: usize = 1000;
/// What a program gives that was stopped for its memory or output.
const KILLED: i32 = -9;

/// A bad request gets 422, and a fault of ours a `SandboxError` with 200, as from SandboxFusion.
pub(crate) async fn run_code(grading: &Grading, body: &[u8]) -> Result<Reply> {
    match answer(grading, body).await {
        Ok(reply) => Reply::json(&reply),
        Err(error) if error.is::<BadInput>() => {
            let mut reply = Reply::json(&json!({ "detail": format!("{error:#}") }))?;
            reply.status = StatusCode::UNPROCESSABLE_ENTITY;
            Ok(reply)
        }
        Err(error) => {
            tracing::warn!("/run_code: {error:#}");
            Reply::json(&reply(Overall::SandboxError, format!("{error:#}")))
        }
    }
}

async fn answer(grading: &Grading, body: &[u8]) -> Result<wire::Reply> {
    let request: Request = serde_json::from_slice(body)
        .map_err(|error| bad_input!("the body is no request for /run_code: {error}"))?;
    let language = request.language.as_str();
    let known = || LANGUAGES.iter().map(|(_, theirs)| *theirs).chain(["csharp", "bash"]);
    ensure_input!(
        known().any(|name| name == language),
        "{}",
        unknown_name("`language`", &excerpt(language), known())
    );
    let (limits, errand) = (limits(&request, &grading.config.limits)?, errand(&request)?);
    let sandbox = Attended { sandbox: grading.toolchains.sandbox(), errand: Arc::new(errand) };
    let stdin = request.stdin.as_deref().unwrap_or_default().as_bytes();
    let ran = match language {
        "bash" => bash(&sandbox, &request.code, stdin, &limits).await?,
        _ => {
            let executor = grading.toolchains.executor(language)?;
            executor.exec(&sandbox, &request.code, stdin, &limits).await?
        }
    };
    let notes = std::mem::take(&mut *sandbox.errand.notes());
    Ok(report(language, ran, notes, &limits))
}

fn limits(request: &Request, own: &Limits) -> Result<Limits> {
    let Request { compile_timeout, run_timeout, memory_mib, .. } = *request;
    for (key, seconds) in [("compile_timeout", compile_timeout), ("run_timeout", run_timeout)] {
        ensure_input!(
            seconds > 0.0 && seconds <= LONGEST_SECONDS,
            "`{key}` is {seconds}, but must be above 0 and at most {LONGEST_SECONDS}"
        );
    }
    ensure_input!(
        memory_mib <= LARGEST_MIB,
        "`memory_limit_MB` is {memory_mib}, but must be at most {LARGEST_MIB}"
    );
    let mut limits = own.clone();
    (limits.seconds, limits.compile_seconds) = (run_timeout, compile_timeout);
    if memory_mib > 0 {
        limits.memory_mib = memory_mib.unsigned_abs();
    }
    Ok(limits)
}

fn errand(request: &Request) -> Result<Errand> {
    ensure_input!(
        request.files.len().max(request.fetch_files.len()) <= MOST_FILES,
        "`files` and `fetch_files` may each name at most {MOST_FILES} files"
    );
    let mut files = BTreeMap::new();
    for (name, contents) in &request.files {
        let (path, Some(contents)) = (inside("files", name)?, contents) else { continue };
        // Encoders for mail break their lines.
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
    let wanted = request.fetch_files.iter();
    let wanted = wanted.map(|name| Ok((name.clone(), inside("fetch_files", name)?)));
    let for_compiler = ["cpp", "rust"].contains(&request.language.as_str());
    Ok(Errand {
        files,
        for_compiler,
        wanted: wanted.collect::<Result<_>>()?,
        notes: <_>::default(),
    })
}

/// `name` as a workspace takes it.
fn inside(key: &str, name: &str) -> Result<String> {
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

fn report(language: &str, ran: Execution, mut notes: Notes, limits: &Limits) -> wire::Reply {
    let Execution { status, exit_code, stdout, mut stderr, seconds, .. } = ran;
    let is_compiled = COMPILED.contains(&language);
    let mut reply = reply(Overall::Failed, String::new());
    if status == Status::CompileError {
        let (status, code) = notes.compile_failure.unwrap_or((status, exit_code));
        let code = code.filter(|code| *code != 0).unwrap_or(1);
        let failure = Some(stage(status, code, notes.compile_seconds, stdout, stderr));
        // Where SandboxFusion has no stage for compiling, it is the run that fails.
        *if is_compiled { &mut reply.compile_result } else { &mut reply.run_result } = failure;
        return reply;
    }
    let mut code = exit_code.or(notes.signal.map(|signal| -signal)).unwrap_or(KILLED);
    let broken = match status {
        Status::MemoryLimit => Some(format!("needed more than {} MiB", limits.memory_mib)),
        Status::OutputLimit => Some(format!("printed more than {} KiB", limits.output_kib)),
        _ => None,
    };
    if let Some(broken) = broken {
        stderr += &format!("\nThe program {broken}.\n");
        code = if code == 0 { KILLED } else { code };
    }
    let built = || stage(Status::Ok, 0, notes.compile_seconds, String::new(), String::new());
    reply.compile_result = is_compiled.then(built);
    reply.run_result = Some(stage(status, code, seconds, stdout, stderr));
    if status == Status::Ok {
        reply.status = Overall::Success;
    }
    if let Some(name) = notes.too_large.pop() {
        reply.message = format!("{name:?} is left out: `fetch_files` may total {FETCHED_MIB} MiB");
    }
    let fetched = notes.fetched.into_iter();
    reply.files = fetched.map(|(name, contents)| (name, STANDARD.encode(contents))).collect();
    reply
}

fn stage(status: Status, code: i32, seconds: f64, stdout: String, stderr: String) -> Stage {
    let (status, return_code) = match status {
        Status::Timeout => (Ending::TimeLimitExceeded, None),
        _ => (Ending::Finished, Some(code)),
    };
    let (stdout, stderr) = (Some(stdout), Some(stderr));
    Stage { status, execution_time: Some(seconds), return_code, stdout, stderr }
}

fn reply(status: Overall, message: String) -> wire::Reply {
    let (compile_result, run_result, files) = Default::default();
    let executor_pod_name = std::env::var("MY_POD_NAME").ok();
    wire::Reply { status, message, compile_result, run_result, executor_pod_name, files }
}

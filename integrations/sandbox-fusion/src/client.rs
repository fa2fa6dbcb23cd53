//! The HTTP client of a fleet of SandboxFusion servers.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use executors::StandaloneProgram;
use rlcore::text::excerpt;
use rlcore::{Limits, Outcome, Status, bad_input};
use temper_http::{AttemptError, Fleet};
use tokio::sync::Semaphore;
use worker::protocol::run_code::{
    COMPILED, RunCodeRequest, RunCodeResponse, RunStatus, StageResult, StageStatus,
};

use crate::config::FusionConfig;

/// A server that is this much later than both timeouts is taken to be down.
const MARGIN: Duration = Duration::from_secs(120);
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A `SandboxError` may be transient, so a request is sent this many times.
const ATTEMPTS: usize = 3;
/// JSON may need six bytes for each that a program printed.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

pub(crate) struct FusionClient {
    fleet: Fleet,
    http: reqwest::Client,
    token: Option<String>,
    permits: Semaphore,
    slack_seconds: f64,
}

impl FusionClient {
    pub fn new(config: &FusionConfig) -> Result<Self> {
        let FusionConfig { urls, urls_file, outage_seconds, .. } = config;
        let table = "sandbox.sandbox_fusion";
        Ok(Self {
            fleet: Fleet::new(table, urls, urls_file.as_deref(), *outage_seconds)?,
            http: worker::client::direct_client()?,
            token: config.token_env.as_deref().map(worker::token::read).transpose()?,
            permits: Semaphore::new(config.concurrency),
            slack_seconds: config.slack_seconds,
        })
    }

    /// `language` is SandboxFusion's name.
    pub async fn run(
        &self,
        language: &str,
        program: &StandaloneProgram,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Outcome> {
        let stdin = str::from_utf8(stdin)
            .map_err(|_| bad_input!("SandboxFusion takes only UTF-8 as a program's input"))?;
        // The limit is on address space, of which the other runtimes reserve gigabytes, and it
        // holds for the compiler too.
        let memory_mib = match language {
            "python" => limits.memory_mib as i64,
            "cpp" => limits.memory_mib.max(limits.compile_memory_mib) as i64,
            _ => -1,
        };
        let files = program.files.iter();
        let files = files.map(|(name, text)| ((*name).into(), Some(STANDARD.encode(text))));
        let request = RunCodeRequest {
            code: program.code.clone(),
            language: language.into(),
            stdin: Some(stdin.into()),
            compile_timeout: limits.compile_seconds,
            run_timeout: 1.5 * limits.seconds + self.slack_seconds,
            memory_mib,
            files: files.collect(),
            fetch_files: Vec::new(),
        };
        let _permit = self.permits.acquire().await?;
        let attempt = || async {
            let reply = self.fleet.call(None, |url| self.send(url, &request)).await?;
            if reply.status != RunStatus::SandboxError {
                return Ok(reply);
            }
            // SandboxFusion quotes the whole program before the reason.
            let reason = excerpt(&reply.message.replace(&request.code, ""));
            Err(AttemptError::Down(anyhow!("SandboxFusion gave a `SandboxError`: {reason}")))
        };
        outcome(temper_http::retry(ATTEMPTS, attempt).await?, COMPILED.contains(&language), limits)
    }

    async fn send(
        &self,
        url: String,
        request: &RunCodeRequest,
    ) -> Result<RunCodeResponse, AttemptError> {
        let down = |error: reqwest::Error| AttemptError::Down(error.without_url().into());
        let work = Duration::try_from_secs_f64(request.compile_timeout + request.run_timeout);
        let mut post = self.http.post(format!("{}/run_code", url.trim_end_matches("/run_code")));
        post = post.json(request).timeout(work.context("`limits`")?.saturating_add(MARGIN));
        if let Some(token) = &self.token {
            post = post.bearer_auth(token);
        }
        let mut response = post.send().await.map_err(down)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(down)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                return Err(anyhow!("the reply is over {} MiB", MAX_RESPONSE_BYTES >> 20).into());
            }
        }
        let status = response.status().as_u16();
        let message = || format!("HTTP {status}: {}", excerpt(&String::from_utf8_lossy(&body)));
        let retry_after = temper_http::retry_after(response.headers());
        Err(match status {
            200 => {
                let reply = serde_json::from_slice(&body);
                return Ok(
                    reply.with_context(|| format!("this is no SandboxFusion: {}", message()))?
                );
            }
            429 => AttemptError::Busy(retry_after.unwrap_or_default().clamp(MIN_PAUSE, MARGIN)),
            408 | 500.. => AttemptError::Down(anyhow!(message())),
            401 | 403 => {
                bad_input!("{}. Check `sandbox.sandbox_fusion.token_env`", message()).into()
            }
            404 | 405 => bad_input!("{}. Check `sandbox.sandbox_fusion.urls`", message()).into(),
            _ => anyhow!(message()).into(),
        })
    }
}

fn outcome(reply: RunCodeResponse, is_compiled: bool, limits: &Limits) -> Result<Outcome> {
    if let Some(stage) = reply.compile_result.filter(|stage| is_compiled && !stage.succeeded()) {
        let failed = stage_outcome(stage)?;
        let mut outcome = Outcome::new(Status::CompileError);
        outcome.stderr = match failed.status {
            Status::Timeout => {
                format!("the compiler ran past the limit of {} s", limits.compile_seconds).into()
            }
            _ => [failed.stdout, failed.stderr].concat(),
        };
        return Ok(outcome);
    }
    let mut outcome =
        stage_outcome(reply.run_result.context("SandboxFusion gave no `run_result`")?)?;
    if outcome.stdout.len().max(outcome.stderr.len()) as u64 >> 10 > limits.output_kib {
        outcome.status = Status::OutputLimit;
    }
    Ok(outcome)
}

fn stage_outcome(stage: StageResult) -> Result<Outcome> {
    let StageResult { status, execution_time, return_code, stdout, stderr } = stage;
    let stderr = stderr.unwrap_or_default();
    let mut outcome = Outcome::new(match (status, return_code) {
        (StageStatus::TimeLimitExceeded, _) => Status::Timeout,
        (StageStatus::Finished, Some(0)) => Status::Ok,
        (StageStatus::Finished, Some(_)) => Status::RuntimeError,
        _ => bail!("SandboxFusion could not run a command: {}", excerpt(&stderr)),
    });
    outcome.exit_code = return_code.filter(|code| *code >= 0);
    outcome.signal = return_code.filter(|code| *code < 0).map(i32::saturating_neg);
    (outcome.stdout, outcome.stderr) = (stdout.unwrap_or_default().into(), stderr.into());
    outcome.seconds = execution_time.unwrap_or_default();
    // It is all that is known of the program's time.
    outcome.cpu_seconds = outcome.seconds;
    Ok(outcome)
}

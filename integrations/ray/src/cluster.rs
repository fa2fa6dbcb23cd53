//! Ray's Jobs API, which its dashboard serves.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{TryFutureExt, TryStreamExt};
use reqwest::header::{CONNECTION, UPGRADE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use rlcore::{BadInput, Json, bad_input, ensure_input, text};
use serde::Deserialize;
use serde_json::json;
use temper_http::AttemptError;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

/// Ray's own names for the token, and for a file that holds it.
const TOKEN: &str = "RAY_AUTH_TOKEN";
const TOKEN_FILE: &str = "RAY_AUTH_TOKEN_PATH";
/// How long a stopped driver may live on. `team.py` keeps within it.
const STOP_SECONDS: u64 = 120;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// How long `follow` waits for a cluster that does not respond.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FRAME_BYTES: usize = 64 << 20;

/// A client of one cluster.
pub struct Cluster {
    base: Url,
    http: Client,
}

/// A line of a job's log, without its end.
#[derive(Clone, Copy, Debug)]
pub enum Line<'a> {
    /// The first learner wrote it to stdout.
    Result(&'a str),
    /// Any other, after the name of the process that wrote it.
    Log(&'a str),
}

#[derive(Deserialize)]
struct JobDetails {
    status: String,
    message: Option<String>,
    driver_exit_code: Option<i32>,
}

/// Deduplicates a log: each line is shown once, although every read starts at the beginning.
struct LogReader<'a> {
    show: &'a mut dyn FnMut(Line<'_>),
    bytes_seen: usize,
    unfinished: Vec<u8>,
}

impl Cluster {
    /// The cluster whose dashboard is at `address`, with the token that the environment gives.
    pub fn new(address: &str) -> Result<Self> {
        ensure_input!(
            !address.contains('@'),
            "--address holds credentials. Put a token in {TOKEN}"
        );
        let base = temper_http::parse_url(address).ok_or_else(|| {
            bad_input!("--address is {address:?}. Name Ray's dashboard, as in http://HOST:8265")
        })?;
        let headers = temper_http::bearer("Ray's token", token()?.as_deref())?;
        let http = temper_http::client(|builder| {
            // A WebSocket needs HTTP/1.
            let builder = builder.default_headers(headers.clone()).http1_only();
            if temper_http::is_loopback(&base) { builder.no_proxy() } else { builder }
        })?;
        Ok(Self { base, http })
    }

    /// Uploads what [`Job::pack`](crate::Job::pack) gave, has the cluster's `python` run it, and
    /// returns the job's id.
    pub async fn submit(&self, package: Vec<u8>, python: &str) -> Result<String> {
        let name = format!("_ray_pkg_{}.zip", &blake3::hash(&package).to_hex()[..32]);
        let upload = self.request(Method::PUT, &["packages", "gcs", &name]).body(package);
        self.send(upload).await.context("cannot upload the experiment")?;
        let job = json!({
            // Without `exec` the shell would end at a stop, whatever the driver is doing.
            "entrypoint": format!("exec {} -m temper_ray", text::shell_word(python)),
            "runtime_env": {
                "working_dir": format!("gcs://{name}"),
                "env_vars": {
                    "RAY_JOB_STOP_WAIT_TIME_S": STOP_SECONDS.to_string(),
                    "RAY_COLOR_PREFIX": "0",
                },
            },
        });
        let reply = self.send(self.request(Method::POST, &["jobs", ""]).json(&job)).await;
        let reply: Json = reply.context("cannot submit the job")?.json().await?;
        Ok(reply["submission_id"].as_str().context("Ray's reply names no job")?.into())
    }

    /// Shows a job's log from its start until the job ends. It is an error unless that was a success,
    /// and [`BadInput`] if the job found its config or input bad.
    pub async fn follow(&self, id: &str, show: &mut dyn FnMut(Line<'_>)) -> Result<()> {
        self.details(id).await?;
        let mut reader = LogReader { show, bytes_seen: 0, unfinished: Vec::new() };
        let details = loop {
            // A proxy may not carry the stream, which leaves asking for the whole log.
            if let Err(error) = self.tail(id, &mut reader).await {
                tracing::debug!("the log's stream has ended: {error:#}");
            }
            let (details, log) = self.poll(id).await?;
            reader.push(0, log.as_bytes());
            if details.has_ended() {
                break details;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        reader.finish();
        match (details.status.as_str(), details.driver_exit_code) {
            ("SUCCEEDED", _) => Ok(()),
            ("STOPPED", _) => bail!("{id} was stopped. Submit it with --resume to continue"),
            (_, Some(2)) => Err(bad_input!("{id} refused its config or input, as its log says")),
            (_, Some(127)) => Err(bad_input!("{id} found no Python. Name Ray's with --python")),
            // Ray's message would repeat the log.
            (_, Some(status)) => bail!("{id} failed with status {status}"),
            _ => {
                bail!("{id} failed: {}", text::tail(details.message.unwrap_or_default().as_bytes()))
            }
        }
    }

    /// Stops a job and waits for its end. Returns whether it was still running.
    pub async fn stop(&self, id: &str) -> Result<bool> {
        if self.details(id).await?.has_ended() {
            return Ok(false);
        }
        self.send(self.request(Method::POST, &["jobs", id, "stop"])).await?;
        let start = Instant::now();
        while !self.details(id).await?.has_ended() {
            ensure!(start.elapsed().as_secs() < 2 * STOP_SECONDS, "{id} has not stopped yet");
            tokio::time::sleep(POLL_INTERVAL / 4).await;
        }
        Ok(true)
    }

    async fn details(&self, id: &str) -> Result<JobDetails> {
        ensure_input!(!["", ".", ".."].contains(&id), "{id:?} is no job's id");
        let response = self.send(self.request(Method::GET, &["jobs", id])).await?;
        response.json().await.with_context(|| format!("{} is not Ray's dashboard", self.base))
    }

    /// The job's status and its whole log. Failures are retried for [`OUTAGE_TIMEOUT`].
    async fn poll(&self, id: &str) -> Result<(JobDetails, String)> {
        let fetch = async || {
            // The status comes first, so that the log of a job that has ended is complete.
            let details = self.details(id).await?;
            let response = self.send(self.request(Method::GET, &["jobs", id, "logs"])).await?;
            let body: Json = response.json().await?;
            anyhow::Ok((details, body["logs"].as_str().unwrap_or_default().into()))
        };
        let first_failure = OnceLock::new();
        let classify = |error: anyhow::Error| {
            if error.is::<BadInput>() {
                AttemptError::Final(error)
            } else if first_failure.get_or_init(Instant::now).elapsed() > OUTAGE_TIMEOUT {
                error.context(format!("lost {id}; try again with --follow {id}")).into()
            } else {
                AttemptError::Down(error)
            }
        };
        temper_http::retry(usize::MAX, || fetch().map_err(&classify)).await
    }

    async fn tail(&self, id: &str, reader: &mut LogReader<'_>) -> Result<()> {
        let request = self
            .request(Method::GET, &["jobs", id, "logs", "tail"])
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header("Sec-WebSocket-Version", "13")
            .header("Sec-WebSocket-Key", generate_key());
        let stream = request.send().await?.upgrade().await?;
        let config = WebSocketConfig::default().max_frame_size(Some(MAX_FRAME_BYTES));
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
        let mut offset = 0;
        while let Some(message) = socket.try_next().await?.filter(|message| !message.is_close()) {
            if message.is_text() || message.is_binary() {
                let piece = message.into_data();
                reader.push(offset, &piece);
                offset += piece.len();
            }
        }
        Ok(())
    }

    fn request(&self, method: Method, route: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("api").extend(route);
        }
        self.http.request(method, url).timeout(REQUEST_TIMEOUT)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let base = &self.base;
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("no Ray answers at {base} (--address)"))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // Ray's errors are plain text, and often a traceback that ends with the reason.
        let body = response.text().await.unwrap_or_default();
        let reason = text::excerpt(body.trim().lines().last().unwrap_or_default());
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bad_input!(
                "{base} answered {status}. Put the cluster's token in {TOKEN}, or if it has none, \
                 unset that and {TOKEN_FILE}"
            ),
            StatusCode::NOT_FOUND => bad_input!("{base} answered {status}: {reason}"),
            _ => anyhow!("{base} answered {status}: {reason}"),
        })
    }
}

impl JobDetails {
    fn has_ended(&self) -> bool {
        ["SUCCEEDED", "FAILED", "STOPPED"].contains(&self.status.as_str())
    }
}

impl LogReader<'_> {
    /// `piece` starts `offset` bytes into the log.
    fn push(&mut self, offset: usize, piece: &[u8]) {
        let new = piece.get(self.bytes_seen.saturating_sub(offset)..).unwrap_or_default();
        self.bytes_seen += new.len();
        for part in new.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(part);
            if part.ends_with(b"\n") {
                self.finish();
            }
        }
    }

    fn finish(&mut self) {
        if !self.unfinished.is_empty() {
            let bytes = std::mem::take(&mut self.unfinished);
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_end_matches('\n');
            (self.show)(line.strip_prefix("learner-0 > ").map_or(Line::Log(line), Line::Result));
        }
    }
}

fn token() -> Result<Option<String>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let token = match (variable(TOKEN), variable(TOKEN_FILE)) {
        (None, Some(path)) => Some(text::read(path.as_ref()).context(TOKEN_FILE)?),
        (token, _) => token,
    };
    Ok(token.map(|token| token.trim().into()))
}

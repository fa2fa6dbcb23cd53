//! The HTTP client of one worker.
//!
//! A request has an idempotency key, so it is safe to retry and can be cancelled. Long work is
//! long-polled, so it outlasts a proxy's timeout.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, anyhow};
use axum::body::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder};
use rlcore::{Guard, SandboxSpec, bad_input, text, token};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temper_http::AttemptError;
use tokio::time::{sleep, timeout};

use crate::protocol::{
    Empty, ErrorResponse, KEY_HEADER, SaltResponse, TOKEN_HEADER, build_context,
};

/// How long a worker may hold a request before it sends 202. Proxies and TCP tolerate that silence.
const LONG_POLL: Duration = Duration::from_secs(20);
/// A worker that is this much later than it was asked to be is taken to be down.
const MARGIN: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A request, which can be sent any number of times and to any worker.
pub struct Request {
    path: String,
    body: Bytes,
}

/// One worker's address, and the headers that reach it.
#[derive(Clone)]
pub struct WorkerClient {
    pub(super) http: reqwest::Client,
    url: String,
    headers: HeaderMap,
    outage: Duration,
}

struct Response {
    status: u16,
    retry_after: Duration,
    body: Bytes,
}

/// When dropped, cancels the request at this path, unless the path has been taken.
struct CancelOnDrop<'a>(&'a WorkerClient, Option<&'a str>);

/// Reads a worker's response.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).context("the response is not that of a `temper worker`")
}

impl Request {
    pub(super) fn new(path: impl Into<String>, body: &impl Serialize) -> Result<Self> {
        Ok(Self { path: path.into(), body: serde_json::to_vec(body)?.into() })
    }

    /// With `spec` and its build context as the body.
    pub(super) async fn with_spec(path: &str, spec: &SandboxSpec) -> Result<Self> {
        Self::new(path, &build_context::pack(spec).await?)
    }
}

impl WorkerClient {
    /// [`WorkerClient::call`] gives up once the worker has not answered for `outage`.
    pub fn new(url: &str, token: &str, outage: Duration) -> Result<Self> {
        let mut worker = Self::without_token(url, outage)?;
        worker.set_header("authorization", &format!("Bearer {token}"))?;
        worker.set_header(TOKEN_HEADER, token)?;
        Ok(worker)
    }

    pub fn without_token(url: &str, outage: Duration) -> Result<Self> {
        let url = url.trim_end_matches('/').into();
        Ok(Self { http: shared_client()?, url, headers: HeaderMap::new(), outage })
    }

    /// From now on sends the token that opens this worker alone, so that it never sees `shared`.
    pub async fn derive_token(&mut self, shared: &str) -> Result<()> {
        let response = self.call(&Request::new("/v1/salt", &Empty {})?).await;
        let advice = "cannot reach the pod's worker, which must be of this release of Temper";
        let SaltResponse { salt } = parse(&response.context(advice)?)?;
        self.set_header(TOKEN_HEADER, &crate::token::derive(shared, &salt))
    }

    /// Adds or replaces a header of every request.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let mut value = HeaderValue::from_str(value).with_context(|| format!("header {name}"))?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name)?, value);
        Ok(())
    }

    /// Has this worker serve `request` once. Waits for as long as it is busy or briefly down.
    pub async fn call(&self, request: &Request) -> Result<Bytes> {
        self.long_poll(request, Some(self.outage)).await.map_err(|error| self.with_url(error))
    }

    /// Like [`WorkerClient::call`], for a caller who can fail over to another worker.
    pub async fn try_call(&self, request: &Request) -> Result<Bytes, AttemptError> {
        self.long_poll(request, None).await
    }

    /// The guards of the worker's sandbox.
    pub(super) async fn guards(&self) -> Result<Vec<Guard>> {
        let response = self.try_call(&Request::new("/v1/guards", &Empty {})?).await;
        parse(&response.map_err(|error| self.with_url(error))?)
    }

    /// Best effort: a lost renewal or deletion does no harm, since what it concerns expires.
    pub(super) async fn notify(&self, method: Method, path: &str) {
        let _ = self.build(method, path).timeout(MARGIN).send().await;
    }

    /// Sends `request`, and polls for its result. With no `outage`, a busy worker is an error.
    async fn long_poll(
        &self,
        request: &Request,
        outage: Option<Duration>,
    ) -> Result<Bytes, AttemptError> {
        let key = token::fresh()?;
        let poll_path = format!("/v1/requests/{key}");
        let mut cancel = CancelOnDrop(self, Some(&poll_path));
        let mut is_accepted = false;
        let mut down_since: Option<Instant> = None;
        let result = loop {
            let response = if is_accepted {
                self.send(self.build(Method::GET, &poll_path), 0).await
            } else {
                let post = self.build(Method::POST, &request.path).header(KEY_HEADER, &key);
                let post = post.header(CONTENT_TYPE, "application/json");
                self.send(post.body(request.body.clone()), request.body.len()).await
            };
            let error = match response {
                Err(error) => error,
                Ok(response) => match response.status {
                    200 => break Ok(response.body),
                    202 => {
                        is_accepted = true;
                        down_since = None;
                        continue;
                    }
                    429 if outage.is_none() => {
                        break Err(AttemptError::Busy(response.retry_after));
                    }
                    429 => {
                        down_since = None;
                        sleep(response.retry_after).await;
                        continue;
                    }
                    408 | 502..=504 => response.error(),
                    410 => break Err(AttemptError::Down(response.error())),
                    _ => break Err(AttemptError::Final(response.error())),
                },
            };
            // One failure may be only a broken connection, behind which the work goes on.
            match down_since {
                None => down_since = Some(Instant::now()),
                Some(since) if since.elapsed() < outage.unwrap_or_default() => {
                    sleep(RETRY_PAUSE).await
                }
                Some(_) => break Err(AttemptError::Down(error)),
            }
        };
        cancel.1 = None;
        result
    }

    fn build(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    async fn send(&self, request: RequestBuilder, size: usize) -> Result<Response> {
        const SILENT: &str = "the worker has stopped responding";
        let upload = Duration::from_secs((size / SLOWEST_BYTES_PER_SECOND) as u64);
        let sent = request.header("prefer", format!("wait={}", LONG_POLL.as_secs())).send();
        let response = timeout(LONG_POLL + upload + MARGIN, sent).await.context(SILENT)?;
        let mut response = response.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = timeout(MARGIN, response.chunk()).await.context(SILENT)?? {
            body.extend_from_slice(&chunk);
        }
        let retry_after = temper_http::retry_after(response.headers());
        let retry_after = retry_after.unwrap_or(Duration::from_secs(1));
        let retry_after = retry_after.clamp(RETRY_PAUSE, Duration::from_secs(60));
        Ok(Response { status: response.status().as_u16(), retry_after, body: body.into() })
    }

    fn with_url(&self, error: AttemptError) -> Error {
        let url = self.url.clone();
        match error {
            AttemptError::Down(error) => error.context(format!("the worker at {url} is lost")),
            AttemptError::Busy(_) => anyhow!("the worker at {url} is busy"),
            AttemptError::Final(error) => error.context(url),
        }
    }
}

impl Response {
    fn error(&self) -> Error {
        let message = match serde_json::from_slice::<ErrorResponse>(&self.body) {
            Ok(failure) => failure.error,
            Err(_) => {
                let body = text::excerpt(&String::from_utf8_lossy(&self.body));
                format!("HTTP {} from something that is no `temper worker`: {body}", self.status)
            }
        };
        match self.status {
            400 | 401 | 403 | 404 | 413 | 422 => bad_input!("{message}"),
            _ => anyhow!(message),
        }
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(path), Ok(runtime)) = (self.1, tokio::runtime::Handle::try_current()) {
            let worker = self.0.clone();
            let path = path.to_owned();
            runtime.spawn(async move { worker.notify(Method::DELETE, &path).await });
        }
    }
}

/// A client that uses no proxy, so that none sees the token.
pub fn direct_client() -> Result<reqwest::Client> {
    temper_http::client(|builder| builder.no_proxy().pool_idle_timeout(LONG_POLL))
}

fn shared_client() -> Result<reqwest::Client> {
    static CLIENT: OnceLock<reqwest::Client> = OnceLock::new();
    match CLIENT.get() {
        Some(client) => Ok(client.clone()),
        None => direct_client().map(|client| CLIENT.get_or_init(|| client).clone()),
    }
}

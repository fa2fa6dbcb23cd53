//! The way to one worker: requests that are retried safely, outlast proxies, and can be cancelled.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, anyhow};
use axum::body::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, RequestBuilder};
use rlcore::{Guard, SandboxSpec, bad_input, text, token};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temper_http::AttemptError;
use tokio::time::{sleep, timeout};

use crate::context;
use crate::protocol::{Failure, KEY_HEADER, Nothing, Salt, TOKEN_HEADER};

/// How long a worker may hold a request before it says that the work goes on. Proxies and TCP put
/// up with that much silence.
const WAIT: Duration = Duration::from_secs(20);
/// A worker that is this much later than it was asked to be is taken to be down.
const MARGIN: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;
const PAUSE: Duration = Duration::from_millis(250);

/// A request, which can be sent any number of times and to any worker.
pub(crate) struct Order {
    pub path: String,
    pub body: Bytes,
}

/// One worker's address, and the headers that reach it.
#[derive(Clone)]
pub(crate) struct Link {
    pub client: reqwest::Client,
    url: String,
    headers: HeaderMap,
    outage: Duration,
}

struct Response {
    status: u16,
    retry_after: Duration,
    body: Bytes,
}

/// Ends the work at this path, if it is dropped while it still has one.
struct Cancel<'a>(&'a Link, Option<&'a str>);

/// Reads a worker's reply.
pub(crate) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    serde_json::from_slice(reply).context("the reply is not that of a `temper worker`")
}

impl Order {
    pub fn new(path: impl Into<String>, body: &impl Serialize) -> Result<Self> {
        Ok(Self { path: path.into(), body: serde_json::to_vec(body)?.into() })
    }

    /// Asks whether `spec` could be opened.
    pub async fn check(spec: &SandboxSpec) -> Result<Self> {
        Self::new("/v1/specs", &context::pack(spec).await?)
    }

    pub(super) async fn open(spec: &SandboxSpec) -> Result<Self> {
        Self::new("/v1/workspaces", &context::pack(spec).await?)
    }
}

impl Link {
    /// [`Link::call`] gives up once the worker has not answered for `outage`.
    pub fn new(url: &str, token: &str, outage: Duration) -> Result<Self> {
        let mut link = Self::without_token(url, outage)?;
        link.set_header("authorization", &format!("Bearer {token}"))?;
        link.set_header(TOKEN_HEADER, token)?;
        Ok(link)
    }

    pub fn without_token(url: &str, outage: Duration) -> Result<Self> {
        let (url, headers) = (url.trim_end_matches('/').into(), HeaderMap::new());
        Ok(Self { client: shared_client()?, url, headers, outage })
    }

    /// From now on sends the token that opens this worker alone, so that it never sees `shared`.
    pub async fn derive_token(&mut self, shared: &str) -> Result<()> {
        let reply = self.call(&Order::new("/v1/salt", &Nothing {})?).await;
        let advice = "cannot greet the pod's worker, which must be of this release of Temper";
        let Salt { salt } = parse(&reply.context(advice)?)?;
        self.set_header(TOKEN_HEADER, &crate::token::derive(shared, &salt))
    }

    /// Adds or replaces a header of every request.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let mut value = HeaderValue::from_str(value).with_context(|| format!("header {name}"))?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name)?, value);
        Ok(())
    }

    /// Has this worker do `order` once, and waits for as long as it is busy or briefly away.
    pub async fn call(&self, order: &Order) -> Result<Bytes> {
        self.converse(order, Some(self.outage)).await.map_err(|miss| self.explain(miss))
    }

    /// Like [`Link::call`], for a caller who has other workers to turn to.
    pub async fn attempt(&self, order: &Order) -> Result<Bytes, AttemptError> {
        self.converse(order, None).await
    }

    /// The guards of the worker's sandbox.
    pub async fn guards(&self) -> Result<Vec<Guard>> {
        let reply = self.attempt(&Order::new("/v1/guards", &Nothing {})?).await;
        parse(&reply.map_err(|miss| self.explain(miss))?)
    }

    /// Sends a request whose loss does no harm, since whatever it is about expires.
    pub(super) async fn tell(&self, method: Method, path: &str) {
        let _ = self.request(method, path).timeout(MARGIN).send().await;
    }

    async fn converse(
        &self,
        order: &Order,
        patience: Option<Duration>,
    ) -> Result<Bytes, AttemptError> {
        let key = token::fresh()?;
        let progress = format!("/v1/requests/{key}");
        let mut cancel = Cancel(self, Some(&progress));
        let (mut has_begun, mut away_since) = (false, None::<Instant>);
        let result = loop {
            let response = if has_begun {
                self.send(self.request(Method::GET, &progress), 0).await
            } else {
                let request = self.request(Method::POST, &order.path).header(KEY_HEADER, &key);
                let request = request.header(CONTENT_TYPE, "application/json");
                self.send(request.body(order.body.clone()), order.body.len()).await
            };
            let error = match response {
                Err(error) => error,
                Ok(response) => match response.status {
                    200 => break Ok(response.body),
                    202 => {
                        (has_begun, away_since) = (true, None);
                        continue;
                    }
                    429 if patience.is_none() => {
                        break Err(AttemptError::Busy(response.retry_after));
                    }
                    429 => {
                        away_since = None;
                        sleep(response.retry_after).await;
                        continue;
                    }
                    408 | 502..=504 => response.error(),
                    410 => break Err(AttemptError::Down(response.error())),
                    _ => break Err(AttemptError::Final(response.error())),
                },
            };
            // One miss may be only a broken connection, behind which the work goes on.
            match away_since {
                None => away_since = Some(Instant::now()),
                Some(since) if since.elapsed() < patience.unwrap_or_default() => sleep(PAUSE).await,
                Some(_) => break Err(AttemptError::Down(error)),
            }
        };
        cancel.1 = None;
        result
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    async fn send(&self, request: RequestBuilder, size: usize) -> Result<Response> {
        const SILENT: &str = "the worker has fallen silent";
        let upload = Duration::from_secs((size / SLOWEST_BYTES_PER_SECOND) as u64);
        let sent = request.header("prefer", format!("wait={}", WAIT.as_secs())).send();
        let response = timeout(WAIT + upload + MARGIN, sent).await.context(SILENT)?;
        let (mut response, mut body) = (response.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(chunk) = timeout(MARGIN, response.chunk()).await.context(SILENT)?? {
            body.extend_from_slice(&chunk);
        }
        let seconds = response.headers().get(RETRY_AFTER);
        let seconds = seconds.and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or(1).min(60)).max(PAUSE);
        Ok(Response { status: response.status().as_u16(), retry_after, body: body.into() })
    }

    fn explain(&self, miss: AttemptError) -> Error {
        let url = self.url.clone();
        match miss {
            AttemptError::Down(error) => error.context(format!("the worker at {url} is lost")),
            AttemptError::Busy(_) => anyhow!("the worker at {url} is busy"),
            AttemptError::Final(error) => error.context(url),
        }
    }
}

impl Response {
    fn error(&self) -> Error {
        let message = match serde_json::from_slice::<Failure>(&self.body) {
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

impl Drop for Cancel<'_> {
    fn drop(&mut self) {
        if let (Some(path), Ok(runtime)) = (self.1, tokio::runtime::Handle::try_current()) {
            let (link, path) = (self.0.clone(), path.to_owned());
            runtime.spawn(async move { link.tell(Method::DELETE, &path).await });
        }
    }
}

/// It sends the token to no proxy, and follows no redirect.
pub(crate) fn new_client() -> Result<reqwest::Client> {
    let builder = || {
        let builder = reqwest::Client::builder().no_proxy().pool_idle_timeout(WAIT);
        builder.redirect(reqwest::redirect::Policy::none()).connect_timeout(Duration::from_secs(10))
    };
    // A machine with no root certificates can still use plain HTTP.
    Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?)
}

fn shared_client() -> Result<reqwest::Client> {
    static CLIENT: OnceLock<reqwest::Client> = OnceLock::new();
    match CLIENT.get() {
        Some(client) => Ok(client.clone()),
        None => new_client().map(|client| CLIENT.get_or_init(|| client).clone()),
    }
}

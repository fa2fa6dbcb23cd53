//! Requests, ours and `hf-hub`'s: where the token goes, retries, and redacted errors.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow};
use hf_hub::{HFClient, HFError, HFResult};
use reqwest::{RequestBuilder, Response, StatusCode, Url, redirect};
use rlcore::{Json, bad_input, ensure_input};
use temper_http::AttemptError;

const MAX_ATTEMPTS: usize = 6;

/// It also bounds the upload of a commit's small files.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_BASE_DELAY: Duration = Duration::from_millis(250);
/// The Hub counts requests over five minutes, which the waits between the attempts add up to.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(330);
/// Without a token, `hf-hub` looks for one by itself. It sends none that is no valid header.
const NO_TOKEN: &str = "\n";

/// A Hub, and the token to use with it.
pub struct Hub {
    pub(crate) client: HFClient,
    pub(crate) http: reqwest::Client,
    pub(crate) token: Option<String>,
    endpoint: Url,
}

/// A response with an error status.
#[derive(Debug)]
pub(crate) struct HttpError {
    pub status: StatusCode,
    /// The Hub's name for the error, such as `RepoNotFound`.
    pub code: Option<String>,
    message: String,
}

impl Hub {
    /// The Hub at `HF_ENDPOINT` or huggingface.co, with `HF_TOKEN` or what `hf auth login` stored.
    pub fn from_env() -> Result<Self> {
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        ensure_input!(
            !["1", "true", "yes", "on"].contains(&offline.as_str()),
            "HF_HUB_OFFLINE is set. Unset it to reach the Hub"
        );
        let token = variable("HF_TOKEN").map_or_else(stored_token, |token| Ok(Some(token)))?;
        let endpoint = variable("HF_ENDPOINT");
        Self::new(endpoint.as_deref().unwrap_or("https://huggingface.co"), token.as_deref())
    }

    /// Uses no other token than `token`, and sends it only to the origin of `endpoint`.
    pub fn new(endpoint: &str, token: Option<&str>) -> Result<Self> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && (url.username(), url.password(), url.query()) == ("", None, None)
        };
        let endpoint = Url::parse(endpoint).ok().filter(is_plain).ok_or_else(|| {
            bad_input!("HF_ENDPOINT must be a URL with no password, such as https://huggingface.co")
        })?;
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        ensure_input!(
            token.is_none_or(|token| token.bytes().all(|byte| byte.is_ascii_graphic())),
            "the Hub token has a space or an odd character in it. Set HF_TOKEN to the token alone"
        );
        let is_loopback = matches!(endpoint.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let http = temper_http::client(|builder| {
            let builder = builder
                .redirect(redirect_policy(&endpoint, token.is_some()))
                .read_timeout(READ_TIMEOUT);
            if is_loopback { builder.no_proxy() } else { builder }
        })?;
        let client = HFClient::builder()
            .endpoint(endpoint.as_str())
            .token(token.unwrap_or(NO_TOKEN))
            .client(http.clone())
            .cache_enabled(false)
            .retry_base_delay(RETRY_BASE_DELAY)
            .build()?;
        Ok(Self { client, http, token: token.map(String::from), endpoint })
    }

    /// Makes an `hf-hub` call, whose own retries end too soon to outlast a rate limit.
    pub(crate) async fn call<T>(&self, call: impl AsyncFn() -> HFResult<T>) -> Result<T> {
        let attempt = || async { call().await.map_err(|error| self.classify(error)) };
        temper_http::retry(MAX_ATTEMPTS, attempt).await
    }

    /// Sends a request of our own, with retries. It gets the token only if it goes to the Hub.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let mut request = request.build()?;
        if request.url().origin() == self.endpoint.origin() {
            request.headers_mut().extend(temper_http::bearer("HF_TOKEN", self.token.as_deref())?);
        }
        let attempt = || async {
            let request = request.try_clone().context("the request cannot be repeated")?;
            match self.http.execute(request).await {
                Ok(response) if response.status().is_success() => Ok(response),
                Ok(response) => Err(self.classify_response(response).await),
                Err(error) if error.is_redirect() => Err(no_response(error).into()),
                Err(error) => Err(AttemptError::Down(no_response(error))),
            }
        };
        temper_http::retry(MAX_ATTEMPTS, attempt).await
    }

    async fn classify_response(&self, response: Response) -> AttemptError {
        let status = response.status();
        let retry_after = temper_http::retry_after(response.headers());
        if let Some(busy) = rate_limit(status, retry_after) {
            return busy;
        }
        let body = response.json::<Json>().await.unwrap_or_default();
        let message = self.redact(body["error"].as_str().unwrap_or_default());
        let error = anyhow!(HttpError { status, code: None, message });
        match status.as_u16() {
            408 | 500 | 502..=504 => AttemptError::Down(error),
            _ => AttemptError::Final(error),
        }
    }

    fn classify(&self, error: HFError) -> AttemptError {
        let (response, retry_after) = match error {
            HFError::RateLimited { retry_after, context } => (context, retry_after),
            HFError::Http { context }
            | HFError::AuthRequired { context }
            | HFError::Forbidden { context }
            | HFError::RevisionNotFound { context: Some(context), .. } => (context, None),
            HFError::Request { source, .. } => return no_response(source).into(),
            other => return anyhow!(self.redact(&other.to_string())).into(),
        };
        if let Some(busy) = rate_limit(response.status, retry_after) {
            return busy;
        }
        let message = self.redact(&response.server_message.unwrap_or_default());
        anyhow!(HttpError { status: response.status, code: response.error_code, message }).into()
    }

    /// A server's message, safe for a terminal, without the token or a URL's signature.
    fn redact(&self, message: &str) -> String {
        let message = self.token.as_ref().map_or(message.into(), |it| message.replace(it, "***"));
        let words = message.split(|c: char| c == ' ' || c.is_control());
        let words = words.map(|word| match word.split_once('?') {
            Some((url, _)) if url.contains("://") => url,
            _ => word,
        });
        Vec::from_iter(words).join(" ").chars().take(400).collect()
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.message.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.status, self.message)
    }
}

impl std::error::Error for HttpError {}

/// `None` unless the response is a rate limit that is short enough to wait out.
fn rate_limit(status: StatusCode, retry_after: Option<Duration>) -> Option<AttemptError> {
    let wait = retry_after.unwrap_or(RATE_LIMIT_WAIT);
    (status == StatusCode::TOO_MANY_REQUESTS && wait <= MAX_RETRY_AFTER).then(|| {
        tracing::warn!("the Hub's rate limit is reached; waiting {} s", wait.as_secs());
        AttemptError::Busy(wait)
    })
}

/// Leaves out the URL, which may hold a signature.
pub(crate) fn no_response(error: reqwest::Error) -> anyhow::Error {
    let advice = "no valid response from the Hub. Check the network and HF_ENDPOINT";
    anyhow!(error.without_url()).context(advice)
}

/// reqwest drops the token on a redirect to another host, but resends it on one within that host.
fn redirect_policy(endpoint: &Url, has_token: bool) -> redirect::Policy {
    let hub = endpoint.origin();
    redirect::Policy::custom(move |attempt| {
        let next = attempt.url().origin();
        let is_same_host = attempt.previous().last().is_some_and(|url| url.origin() == next);
        if has_token && is_same_host && next != hub {
            return attempt.error("the redirect would pass the token to another host than the Hub");
        }
        redirect::Policy::default().redirect(attempt)
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `hf-hub` does not reveal the token that it finds, and misses the home folder on Windows.
fn stored_token() -> Result<Option<String>> {
    let path = |name| variable(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let token = file.filter(|file| file.exists()).map(|file| rlcore::text::read(&file));
    token.transpose().map_err(|error| bad_input!("{error:#}. Set HF_TOKEN"))
}

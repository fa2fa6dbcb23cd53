//! Setting up the `hf-hub` client, waiting out rate limits, and redacting its errors.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Result, anyhow};
use hf_hub::{HFClient, HFError, HFResult};
use reqwest::{StatusCode, Url, redirect};
use rlcore::{bad_input, ensure_input};
use temper_http::AttemptError;

pub(crate) const MAX_ATTEMPTS: usize = 6;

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

    /// Uses no other token than `token`, and does not pass it on in a redirect to another host.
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
            .endpoint(endpoint)
            .token(token.unwrap_or(NO_TOKEN))
            .client(http.clone())
            .cache_enabled(false)
            .retry_base_delay(RETRY_BASE_DELAY)
            .build()?;
        Ok(Self { client, http, token: token.map(String::from) })
    }

    /// Makes an `hf-hub` call, whose own retries end too soon to outlast a rate limit.
    pub(crate) async fn call<T>(&self, call: impl AsyncFn() -> HFResult<T>) -> Result<T> {
        let attempt = || async { call().await.map_err(|error| self.classify(error)) };
        temper_http::retry(MAX_ATTEMPTS, attempt).await
    }

    fn classify(&self, error: HFError) -> AttemptError {
        let mut wait = RATE_LIMIT_WAIT;
        let response = match error {
            HFError::RateLimited { retry_after, context } => {
                wait = retry_after.unwrap_or(wait);
                context
            }
            HFError::Http { context }
            | HFError::AuthRequired { context }
            | HFError::Forbidden { context }
            | HFError::RevisionNotFound { context: Some(context), .. } => context,
            HFError::Request { source, .. } => {
                let advice = "no valid response from the Hub. Check the network and HF_ENDPOINT";
                return anyhow!(source.without_url()).context(advice).into();
            }
            other => return anyhow!(self.redact(&other.to_string())).into(),
        };
        if response.status == StatusCode::TOO_MANY_REQUESTS && wait <= MAX_RETRY_AFTER {
            tracing::warn!("the Hub's rate limit is reached; waiting {} s", wait.as_secs());
            return AttemptError::Busy(wait);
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

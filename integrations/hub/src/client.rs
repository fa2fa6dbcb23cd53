//! Requests: the endpoint, the token, redirects and retries.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs, io};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::LOCATION;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use rlcore::{Json, bad_input, ensure_input};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

/// How many files travel at once.
pub(crate) const TRANSFERS: usize = 8;
/// How long a server may be silent.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

const ATTEMPTS: u32 = 6;
const MOST_REDIRECTS: usize = 10;
/// The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);
const SLOWEST_BYTES_PER_SECOND: u64 = 16 << 10;

/// A Hub, and the token to use with it.
pub struct Hub {
    endpoint: Url,
    token: Option<String>,
    client: Client,
}

/// An answer that is no success.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    /// The Hub's name for the error, such as `RepoNotFound`.
    pub code: String,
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

    /// The token goes to the scheme, host and port of `endpoint`, and nowhere else.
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
        let mut client = Client::builder()
            .user_agent(concat!("temper/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .redirect(redirect::Policy::none());
        if matches!(endpoint.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        Ok(Self { endpoint, token: token.map(String::from), client: client.build()? })
    }

    pub(crate) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// Each segment is escaped, slashes included.
    pub(crate) fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    pub(crate) async fn get(&self, url: Url) -> Result<Response> {
        self.send(Method::GET, url, 0, Ok).await
    }

    pub(crate) async fn post(&self, url: Url, body: &Json) -> Result<Response> {
        self.send(Method::POST, url, 0, |request| Ok(request.json(body))).await
    }

    /// `fill` gives each attempt its headers and its body, of about `size` bytes.
    pub(crate) async fn send(
        &self,
        method: Method,
        mut url: Url,
        size: u64,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let limit = PATIENCE + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
        let (mut failures, mut redirects) = (0, 0);
        loop {
            let mut request = fill(self.client.request(method.clone(), url.clone()))?;
            if let Some(token) =
                self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin())
            {
                request = request.bearer_auth(token);
            }
            // The rest of a storage URL is a signature, which is as good as a token.
            let host = url.origin().ascii_serialization();
            let (error, asked) = match timeout(limit, request.send()).await {
                Err(_) => (anyhow!("{host} gave no answer in {} s", limit.as_secs()), None),
                Ok(Err(error)) => {
                    let advice = format!("cannot reach {host}. Check the network and HF_ENDPOINT");
                    (anyhow!(error.without_url()).context(advice), None)
                }
                Ok(Ok(response)) if response.status().is_success() => return Ok(response),
                Ok(Ok(response)) if response.status().is_redirection() => {
                    let next = header(&response, LOCATION.as_str()).map(|next| url.join(next));
                    redirects += 1;
                    match next {
                        Some(Ok(next)) if redirects <= MOST_REDIRECTS => url = next,
                        _ => bail!("the redirects of {host} lead nowhere. Check HF_ENDPOINT"),
                    }
                    continue;
                }
                Ok(Ok(response)) => {
                    let (status, asked) = (response.status(), asked_wait(&response));
                    let error = anyhow::Error::new(self.refusal(response).await);
                    if !status.is_server_error() && ![408, 429].contains(&status.as_u16()) {
                        return Err(error);
                    }
                    (error, asked)
                }
            };
            let wait = asked.unwrap_or(Duration::from_millis(500 << failures));
            failures += 1;
            if failures == ATTEMPTS || wait > LONGEST_WAIT {
                return Err(error.context("the Hub is busy or out of reach. Try again later"));
            }
            tracing::warn!("{error}; trying again in {:.1} s", wait.as_secs_f32());
            sleep(wait).await;
        }
    }

    /// A server's words, fit for a terminal and without the token.
    pub(crate) fn quote(&self, words: &str) -> String {
        let words = self.token.as_ref().map_or(words.into(), |token| words.replace(token, "***"));
        words.chars().map(|c| if c.is_control() { ' ' } else { c }).take(400).collect()
    }

    async fn refusal(&self, response: Response) -> Refusal {
        let status = response.status();
        let code = header(&response, "x-error-code").unwrap_or_default().to_owned();
        let stated = header(&response, "x-error-message").unwrap_or_default().to_owned();
        let body = parse::<Json>(response).await.unwrap_or_default();
        Refusal { status, code, message: self.quote(body["error"].as_str().unwrap_or(&stated)) }
    }
}

impl Refusal {
    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status.as_u16())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.message.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) async fn parse<T: DeserializeOwned>(response: Response) -> Result<T> {
    let body = timeout(PATIENCE, response.json()).await.context("the Hub's answer stalled")?;
    body.map_err(reqwest::Error::without_url)
        .context("the answer is cut short, or is not a Hub's. Check HF_ENDPOINT")
}

/// From `Retry-After: 5`, or the Hub's `RateLimit: "api";r=0;t=5`.
fn asked_wait(response: &Response) -> Option<Duration> {
    let reset = || {
        let limit = header(response, "ratelimit").filter(|_| response.status() == 429)?;
        limit.split(';').find_map(|part| part.trim().strip_prefix("t="))
    };
    header(response, "retry-after").or_else(reset)?.trim().parse().ok().map(Duration::from_secs)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn stored_token() -> Result<Option<String>> {
    let path = |name| variable(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    let Some(file) = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token"))) else {
        return Ok(None);
    };
    match fs::read_to_string(&file) {
        Ok(token) => Ok(Some(token)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(bad_input!("cannot read {}: {error}. Set HF_TOKEN", file.display())),
    }
}

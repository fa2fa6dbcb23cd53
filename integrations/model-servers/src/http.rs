//! One HTTP exchange with a server, and which of its failures are retried.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Client, RequestBuilder};
use rlcore::text::excerpt;
use rlcore::{Json, NotFinite, bad_input};
use serde::de::DeserializeOwned;
use temper_http::AttemptError;

const MAX_BODY_MIB: usize = 64;
/// vLLM and SGLang close a connection that has been idle for 5 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// A shorter token would match by chance.
const SHORTEST_TOKEN: usize = 8;

pub(crate) struct Http {
    client: Client,
    token_env: String,
    token: Option<String>,
}

pub(crate) struct Response {
    pub status: u16,
    body: Vec<u8>,
    /// The server's error message, with the token redacted. Empty for a success.
    pub message: String,
}

impl Http {
    /// It sends `token`, which is that of the variable `token_env`.
    pub fn new(token_env: &str, token: Option<String>) -> Result<Self> {
        let headers = temper_http::bearer(token_env, token.as_deref())?;
        let client = temper_http::client(|builder| {
            builder.default_headers(headers.clone()).no_proxy().pool_idle_timeout(IDLE_TIMEOUT)
        })?;
        Ok(Self { client, token_env: token_env.into(), token })
    }

    pub fn get(&self, url: &str, route: &str) -> RequestBuilder {
        self.client.get(format!("{url}{route}"))
    }

    pub fn post(&self, url: &str, route: &str, body: &Json) -> RequestBuilder {
        self.client.post(format!("{url}{route}")).json(body)
    }

    /// Unlike [`temper_http::send`], it keeps the body of a 5xx, which may show a lasting cause.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, AttemptError> {
        let down = |error: reqwest::Error| AttemptError::Down(error.without_url().into());
        let response = request.send().await.map_err(down)?;
        let status = response.status().as_u16();
        let body = temper_http::body_within(response, MAX_BODY_MIB).await.map_err(down)?;
        let body =
            body.ok_or_else(|| anyhow!("the reply is over the limit of {MAX_BODY_MIB} MiB"))?;
        if status == 401 {
            let name = &self.token_env;
            let state = if self.token.is_some() { "wrong" } else { "not set" };
            return Err(bad_input!("it wants a token, and {name} (`token_env`) is {state}").into());
        }
        let message = if status == 200 { String::new() } else { self.message(&body) };
        Ok(Response { status, body, message })
    }

    fn message(&self, body: &[u8]) -> String {
        let fields: Json = serde_json::from_slice(body).unwrap_or_default();
        let places = ["/error/message", "/error_message", "/message", "/error", "/detail"];
        let found = places.iter().find_map(|place| fields.pointer(place)?.as_str());
        let text = found.map_or_else(|| String::from_utf8_lossy(body), Into::into);
        match self.token.as_deref().filter(|token| token.len() >= SHORTEST_TOKEN) {
            Some(token) => text.replace(token, "[token]"),
            None => text.into(),
        }
    }
}

/// A server's URL without the `/v1` that `temper serve` prints.
pub(crate) fn root(url: &str) -> &str {
    url.strip_suffix("/v1").unwrap_or(url)
}

impl Response {
    /// The body of a success.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, AttemptError> {
        self.check()?;
        let malformed =
            |error| anyhow!("its reply is not of this protocol: {}", excerpt(&format!("{error}")));
        Ok(serde_json::from_slice(&self.body).map_err(malformed)?)
    }

    pub fn check(&self) -> Result<(), AttemptError> {
        if self.status == 500
            && let Ok(body) = serde_json::from_slice::<Json>(&self.body)
            && body["error"]["code"] == "not_finite"
        {
            // `temper serve` says so. The weights are at fault, on any server.
            let place = excerpt(body["error"]["param"].as_str().unwrap_or_default());
            return Err(AttemptError::Final(NotFinite(place).into()));
        }
        match self.status {
            200 => Ok(()),
            429 => Err(AttemptError::Busy(Duration::from_secs(1))),
            408 | 500.. => Err(AttemptError::Down(self.error())),
            _ => Err(AttemptError::Final(self.error())),
        }
    }

    pub fn error(&self) -> anyhow::Error {
        anyhow!("{}: {}", self.status, excerpt(&self.message))
    }
}

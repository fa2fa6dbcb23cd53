//! Making a client, and bounding what it reads.

use std::time::Duration;

use anyhow::Result;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, redirect};
use rlcore::bad_input;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client that follows no redirect, since that could pass a token on, unless `configure` says so.
pub fn client(configure: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("temper/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        configure(builder)
    };
    // A machine with no root certificates can still use plain HTTP.
    Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?)
}

/// The headers that send `token`, if there is one. An error names the `variable` that held it.
pub fn bearer(variable: &str, token: Option<&str>) -> Result<HeaderMap> {
    let Some(token) = token else { return Ok(HeaderMap::new()) };
    let value = HeaderValue::from_str(&format!("Bearer {token}")).ok();
    let mut value = value.filter(|_| token.is_ascii()).ok_or_else(|| {
        bad_input!("{variable} holds a line break or a character past ASCII. Copy it again")
    })?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

/// A response's body, or `None` if it is larger than `max_mib`.
pub async fn body_within(
    mut response: Response,
    max_mib: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > max_mib << 20 {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

//! What the teacher's HTTP client and the samplers' have in common.

use std::time::Duration;

use anyhow::Result;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, redirect};
use rlcore::bad_input;

const CONNECTING: Duration = Duration::from_secs(10);

/// A client that sends `token`, which came from `variable`, and so follows no redirect.
pub(crate) fn builder(variable: &str, token: Option<&str>) -> Result<ClientBuilder> {
    let mut headers = HeaderMap::new();
    if let Some(token) = token {
        let value = HeaderValue::from_str(&format!("Bearer {token}")).ok();
        let mut value = value.filter(|_| token.is_ascii()).ok_or_else(|| {
            bad_input!("{variable} holds a line break or a character past ASCII. Copy it again")
        })?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    Ok(Client::builder()
        .default_headers(headers)
        .user_agent(concat!("temper/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECTING))
}

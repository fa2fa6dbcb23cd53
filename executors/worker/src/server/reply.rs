//! A worker's replies, and how errors become statuses.

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Response, StatusCode};
use rlcore::{BadInput, bad_input, text};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// A status with a body of JSON. Clones share the body.
#[derive(Clone)]
pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

/// Reads a request's body.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        bad_input!("the request's body is not valid: {}", text::excerpt(&error.to_string()))
    })
}

impl Reply {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::ok(serde_json::to_vec(value)?))
    }

    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self { status: StatusCode::OK, body: body.into() }
    }

    pub fn empty(status: StatusCode) -> Self {
        Self { status, body: Bytes::from_static(b"{}") }
    }

    pub fn error(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, body: json!({ "error": message.into() }).to_string().into() }
    }

    pub fn stopping() -> Self {
        Self::error(StatusCode::SERVICE_UNAVAILABLE, "the worker is stopping")
    }

    pub fn into_response(self, content_type: &'static str) -> Response<Body> {
        let mut response = Response::new(Body::from(self.body));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        match self.status.as_u16() {
            401 => drop(headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            429 | 503 => drop(headers.insert(RETRY_AFTER, HeaderValue::from(1))),
            _ => {}
        }
        response
    }
}

impl From<anyhow::Error> for Reply {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<BadInput>() {
            return Self::error(StatusCode::BAD_REQUEST, format!("{error:#}"));
        }
        tracing::warn!("a request failed: {error:#}");
        Self::error(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

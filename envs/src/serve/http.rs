//! The endpoint. Its chat knows no model: each request goes to whoever holds its bearer token.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rlcore::{BadInput, Json, bad_input};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::vllm::Engine;
use super::wire::{Answer, Question};

pub(super) const MAX_BODY_MIB: usize = 16;

/// A server, which stops when this is dropped.
pub(super) struct Endpoint {
    pub address: SocketAddr,
    pub shared: Arc<Shared>,
    task: tokio::task::AbortHandle,
}

/// The requests that bear one token. The token is refused again once this is dropped.
pub(super) struct Line {
    pub asks: mpsc::UnboundedReceiver<Ask>,
    key: blake3::Hash,
    shared: Arc<Shared>,
}

pub(super) struct Ask {
    pub question: Question,
    /// Takes the reply's text as it grows.
    pub pieces: Option<mpsc::UnboundedSender<String>>,
    /// Closed when the client has left. Bad input is the client's error, and any other ours.
    pub answer: oneshot::Sender<Result<Answer>>,
}

pub(super) struct Shared {
    pub model: String,
    /// Set only by `temper serve`, once the model is loaded.
    pub engine: OnceLock<Engine>,
    /// By the tokens' hashes, so that the time of a search tells nothing about them.
    lines: Mutex<HashMap<blake3::Hash, mpsc::UnboundedSender<Ask>>>,
}

/// An error as OpenAI's clients read it.
pub(super) struct Refusal(pub StatusCode, pub String);

impl Endpoint {
    pub async fn open(listen: &str, model: &str, routes: Router<Arc<Shared>>) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind(listen).await.map_err(|error| {
            bad_input!(
                "cannot listen on `{listen}`: {error}. Give a free HOST:PORT of this machine"
            )
        })?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "listening on {address}, where other machines can reach it, without TLS"
            );
        }
        let (engine, lines) = Default::default();
        let shared = Arc::new(Shared { model: model.into(), engine, lines });
        let routes = routes.with_state(shared.clone());
        let task = tokio::spawn(axum::serve(listener, routes).into_future()).abort_handle();
        Ok(Self { address, shared, task })
    }

    pub fn admit(&self, token: &str) -> Line {
        let ((sender, asks), key) = (mpsc::unbounded_channel(), blake3::hash(token.as_bytes()));
        self.shared.lines().insert(key, sender);
        Line { asks, key, shared: self.shared.clone() }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.shared.lines().remove(&self.key);
    }
}

impl Shared {
    fn lines(&self) -> MutexGuard<'_, HashMap<blake3::Hash, mpsc::UnboundedSender<Ask>>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn line(&self, headers: &HeaderMap) -> Result<mpsc::UnboundedSender<Ask>, Refusal> {
        let find = || {
            let (scheme, token) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let line = self.lines().get(&blake3::hash(token.trim().as_bytes())).cloned();
            line.filter(|_| scheme.eq_ignore_ascii_case("bearer"))
        };
        let advice = "the bearer token is missing or unknown. Give Temper's as the API key";
        find().ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, advice.into()))
    }
}

impl Refusal {
    pub fn invalid(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }

    pub fn body(&self) -> Json {
        let Self(status, message) = self;
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        let code = match *status {
            StatusCode::UNAUTHORIZED => Some("invalid_api_key"),
            _ => message.starts_with(super::TOO_LONG).then_some("context_length_exceeded"),
        };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match error.is::<BadInput>() {
            true => Self::invalid(format!("{error:#}")),
            false => Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(self.body())).into_response()
    }
}

pub(super) async fn read_body(request: Request) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(request.into_body(), MAX_BODY_MIB << 20).await.map_err(|_| {
        let message = format!("the body is cut, or over {MAX_BODY_MIB} MiB");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, message)
    })
}

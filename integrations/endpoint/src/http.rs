//! The endpoint. Its chat knows no model: each request goes to whoever holds its bearer token.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use rlcore::bad_input;
use tokio::sync::{mpsc, oneshot};

use crate::engine::Engine;
use crate::error::ApiError;
use crate::wire::{ChatRequest, ChatResponse, MAX_BODY_MIB};

/// A server, which stops when this is dropped.
pub(crate) struct Endpoint {
    pub address: SocketAddr,
    pub shared: Arc<Shared>,
    task: tokio::task::AbortHandle,
}

/// The requests that bear one token. The token is refused again once this is dropped.
pub(crate) struct Inbox {
    pub requests: mpsc::UnboundedReceiver<PendingRequest>,
    key: blake3::Hash,
    shared: Arc<Shared>,
}

pub(crate) struct PendingRequest {
    pub chat_request: ChatRequest,
    /// Takes the reply's text as it grows.
    pub deltas: Option<mpsc::UnboundedSender<String>>,
    /// Closed when the client has left. Bad input is the client's error, and any other ours.
    pub response: oneshot::Sender<Result<ChatResponse>>,
}

type Sender = mpsc::UnboundedSender<PendingRequest>;

pub(crate) struct Shared {
    pub model: String,
    /// Set only by `temper serve`, once the model is loaded.
    pub engine: OnceLock<Engine>,
    /// By the tokens' hashes, so that the time of a search tells nothing about them.
    inboxes: Mutex<HashMap<blake3::Hash, Sender>>,
}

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
        let shared = Arc::new(Shared {
            model: model.into(),
            engine: OnceLock::new(),
            inboxes: Mutex::default(),
        });
        let routes = routes.with_state(shared.clone());
        let task = tokio::spawn(axum::serve(listener, routes).into_future()).abort_handle();
        Ok(Self { address, shared, task })
    }

    pub fn register_token(&self, token: &str) -> Inbox {
        let (sender, requests) = mpsc::unbounded_channel();
        let key = blake3::hash(token.as_bytes());
        self.shared.inboxes().insert(key, sender);
        Inbox { requests, key, shared: self.shared.clone() }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.shared.inboxes().remove(&self.key);
    }
}

impl Shared {
    fn inboxes(&self) -> MutexGuard<'_, HashMap<blake3::Hash, Sender>> {
        self.inboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn authorize(&self, headers: &HeaderMap) -> Result<Sender, ApiError> {
        let find = || {
            let (scheme, token) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let sender = self.inboxes().get(&blake3::hash(token.trim().as_bytes())).cloned();
            sender.filter(|_| scheme.eq_ignore_ascii_case("bearer"))
        };
        let advice = "the bearer token is missing or unknown. Give Temper's as the API key";
        find().ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, advice))
    }
}

pub(crate) async fn read_body(request: Request) -> Result<Bytes, ApiError> {
    axum::body::to_bytes(request.into_body(), MAX_BODY_MIB << 20).await.map_err(|_| {
        let message = format!("the body is cut, or over {MAX_BODY_MIB} MiB");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    })
}

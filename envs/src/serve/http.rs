//! The endpoint. Its chat knows no model: each request goes to whoever holds its bearer token.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures::{StreamExt, stream};
use rlcore::{BadInput, Json, bad_input};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::vllm::Engine;
use super::wire::{Answer, Question};

const MAX_BODY_MIB: usize = 16;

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

/// A token that nobody can guess.
pub(super) fn fresh_token() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(blake3::Hash::from(bytes).to_string())
}

impl Endpoint {
    /// It answers the chat API, and `more`.
    pub async fn open(listen: &str, model: &str, more: Router<Arc<Shared>>) -> Result<Self> {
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
        let routes = more
            .route("/v1/models", get(models))
            .route("/v1/chat/completions", post(complete))
            .fallback(async || Refusal(StatusCode::NOT_FOUND, ROUTES.into()))
            .with_state(shared.clone());
        let task = tokio::spawn(axum::serve(listener, routes).into_future()).abort_handle();
        Ok(Self { address, shared, task })
    }

    pub fn admit(&self, token: &str) -> Line {
        let ((sender, asks), key) = (mpsc::unbounded_channel(), blake3::hash(token.as_bytes()));
        self.shared.lines().insert(key, sender);
        Line { asks, key, shared: self.shared.clone() }
    }
}

const ROUTES: &str = "no such route. Those of the chat API are /v1/chat/completions and /v1/models";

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
    fn of(answer: Result<Result<Answer>, oneshot::error::RecvError>) -> Result<Answer, Self> {
        let ended = |_| Self(StatusCode::UNAUTHORIZED, "this token's episode has ended".into());
        Ok(answer.map_err(ended)??)
    }

    pub fn invalid(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }

    fn body(&self) -> Json {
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

async fn models(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    shared.line(&headers)?;
    let model =
        json!({ "id": shared.model, "object": "model", "created": 0, "owned_by": "temper" });
    let data = match shared.engine.get() {
        Some(engine) => engine.cards(model),
        None => vec![model],
    };
    Ok(axum::Json(json!({ "object": "list", "data": data })).into_response())
}

pub(super) async fn read_body(request: Request) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(request.into_body(), MAX_BODY_MIB << 20).await.map_err(|_| {
        let message = format!("the body is cut, or over {MAX_BODY_MIB} MiB");
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, message)
    })
}

async fn complete(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, Refusal> {
    // Nothing of a stranger's body is read.
    let line = shared.line(request.headers())?;
    let question = Question::parse(&read_body(request).await?).map_err(Refusal::invalid)?;
    let (streams, with_usage) = (question.stream, question.streams_usage);
    // Only the whole reply shows which of its text is a call.
    let is_live = streams && question.tools.is_empty();
    let ((sender, mut pieces), (answer, answered)) =
        (mpsc::unbounded_channel(), oneshot::channel());
    // If the send fails, so does the wait.
    let _ = line.send(Ask { question, pieces: is_live.then_some(sender), answer });
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
    let id = format!("chatcmpl-{:x}", now.as_nanos());
    let head =
        json!({ "id": id, "object": object, "created": now.as_secs(), "model": shared.model });

    // An error that comes before the first piece still gets its status.
    let Some(first) = pieces.recv().await else {
        let answer = Refusal::of(answered.await)?;
        if streams {
            let opening = choice(&head, "delta", answer.message(), None).to_string();
            let events = [opening].into_iter().chain(closing(&head, Ok(answer), with_usage));
            return Ok(send(stream::iter(events)));
        }
        let mut whole = choice(&head, "message", answer.message(), Some(answer.finish_reason()));
        whole["usage"] = answer.usage();
        return Ok(axum::Json(whole).into_response());
    };
    let opening = choice(&head, "delta", json!({ "role": "assistant", "content": first }), None);
    let end = head.clone();
    let rest = stream::poll_fn(move |cx| pieces.poll_recv(cx))
        .map(move |piece| choice(&head, "delta", json!({ "content": piece }), None).to_string());
    let end = async move { stream::iter(closing(&end, Refusal::of(answered.await), with_usage)) };
    Ok(send(stream::iter([opening.to_string()]).chain(rest).chain(stream::once(end).flatten())))
}

fn choice(head: &Json, key: &str, message: Json, finish_reason: Option<&str>) -> Json {
    let mut reply = head.clone();
    reply["choices"] = json!([{ "index": 0, key: message, "finish_reason": finish_reason }]);
    reply
}

/// A stream's last events.
fn closing(head: &Json, answer: Result<Answer, Refusal>, with_usage: bool) -> Vec<String> {
    let answer = match answer {
        Ok(answer) => answer,
        Err(refusal) => return vec![refusal.body().to_string()],
    };
    let (last, mut usage) =
        (choice(head, "delta", json!({}), Some(answer.finish_reason())), head.clone());
    (usage["choices"], usage["usage"]) = (json!([]), answer.usage());
    let events = [last].into_iter().chain(with_usage.then_some(usage));
    events.map(|event| event.to_string()).chain(["[DONE]".into()]).collect()
}

fn send(events: impl futures::Stream<Item = String> + Send + 'static) -> Response {
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response()
}

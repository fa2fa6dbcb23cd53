//! The routes of OpenAI's chat API.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use rlcore::{Json, Seed};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::error::ApiError;
use crate::http::{PendingRequest, Shared, read_body};
use crate::wire::{ChatRequest, ChatResponse};

const ROUTES: &str = "no such route. Those of the chat API are /v1/chat/completions and /v1/models";

pub(crate) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", post(complete))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, ROUTES))
}

async fn receive(
    response: oneshot::Receiver<Result<ChatResponse>>,
) -> Result<ChatResponse, ApiError> {
    let ended = |_| ApiError::new(StatusCode::UNAUTHORIZED, "this token's episode has ended");
    Ok(response.await.map_err(ended)??)
}

async fn models(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    shared.authorize(&headers)?;
    let model =
        json!({ "id": shared.model, "object": "model", "created": 0, "owned_by": "temper" });
    let data = match shared.engine.get() {
        Some(engine) => engine.model_cards(model),
        None => vec![model],
    };
    Ok(axum::Json(json!({ "object": "list", "data": data })).into_response())
}

async fn complete(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, ApiError> {
    // The body is read only once the token is known to be good.
    let inbox = shared.authorize(request.headers())?;
    let chat_request = ChatRequest::parse(&read_body(request).await?).map_err(ApiError::invalid)?;
    let ChatRequest { stream: streams, streams_usage: with_usage, .. } = chat_request;
    // Only the whole reply shows which of its text is a call.
    let is_live =
        streams && chat_request.tools.is_empty() && chat_request.n == 1 && !chat_request.logprobs;
    let (sender, mut deltas) = mpsc::unbounded_channel();
    let mut sender = is_live.then_some(sender);
    let submit = |index: u64| {
        let (response, pending) = oneshot::channel();
        // The first reply is the one that the seed would give alone.
        let vary = |seed| if index == 0 { seed } else { Seed(seed).child("choice", index).0 };
        let chat_request =
            ChatRequest { seed: chat_request.seed.map(vary), ..chat_request.clone() };
        // If the send fails, so does the wait.
        let _ = inbox.send(PendingRequest { chat_request, deltas: sender.take(), response });
        receive(pending)
    };
    let pending = try_join_all((0..chat_request.n as u64).map(submit));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
    let id = format!("chatcmpl-{:x}", now.as_nanos());
    let head =
        json!({ "id": id, "object": object, "created": now.as_secs(), "model": shared.model });

    // An error that comes before the first delta still gets its status.
    let Some(first) = deltas.recv().await else {
        let responses = pending.await?;
        if streams {
            let opening = with_choices(&head, "delta", &responses).to_string();
            let events = [opening].into_iter().chain(closing(&head, Ok(responses), with_usage));
            return Ok(send(stream::iter(events)));
        }
        let mut whole = with_choices(&head, "message", &responses);
        for (index, response) in responses.iter().enumerate() {
            whole["choices"][index]["finish_reason"] = response.finish_reason().into();
        }
        whole["usage"] = ChatResponse::usage(&responses);
        return Ok(axum::Json(whole).into_response());
    };
    let opening = chunk(&head, 0, json!({ "role": "assistant", "content": first }), None);
    let end = head.clone();
    let rest = stream::poll_fn(move |cx| deltas.poll_recv(cx))
        .map(move |delta| chunk(&head, 0, json!({ "content": delta }), None).to_string());
    let end = async move { stream::iter(closing(&end, pending.await, with_usage)) };
    Ok(send(stream::iter([opening.to_string()]).chain(rest).chain(stream::once(end).flatten())))
}

/// With each response's message under `key`.
fn with_choices(head: &Json, key: &str, responses: &[ChatResponse]) -> Json {
    let choice = |(index, response): (usize, &ChatResponse)| {
        let (message, logprobs) = (response.message(), response.logprobs());
        json!({ "index": index, key: message, "logprobs": logprobs, "finish_reason": null })
    };
    let mut reply = head.clone();
    reply["choices"] = responses.iter().enumerate().map(choice).collect();
    reply
}

fn chunk(head: &Json, index: usize, delta: Json, finish_reason: Option<&str>) -> Json {
    let mut reply = head.clone();
    reply["choices"] = json!([{ "index": index, "delta": delta, "finish_reason": finish_reason }]);
    reply
}

/// A stream's last events.
fn closing(
    head: &Json,
    responses: Result<Vec<ChatResponse>, ApiError>,
    with_usage: bool,
) -> Vec<String> {
    let responses = match responses {
        Ok(responses) => responses,
        Err(error) => return vec![error.body().to_string()],
    };
    let last = |(index, response): (usize, &ChatResponse)| {
        chunk(head, index, json!({}), Some(response.finish_reason()))
    };
    let mut usage = head.clone();
    usage["choices"] = json!([]);
    usage["usage"] = ChatResponse::usage(&responses);
    let events = responses.iter().enumerate().map(last).chain(with_usage.then_some(usage));
    events.map(|event| event.to_string()).chain(["[DONE]".into()]).collect()
}

fn send(events: impl futures::Stream<Item = String> + Send + 'static) -> Response {
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response()
}

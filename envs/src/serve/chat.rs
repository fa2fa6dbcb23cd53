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

use super::http::{Ask, Refusal, Shared, read_body};
use super::wire::{Answer, Question};

const ROUTES: &str = "no such route. Those of the chat API are /v1/chat/completions and /v1/models";

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", post(complete))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, ROUTES.into()))
}

impl Refusal {
    fn of(answer: Result<Result<Answer>, oneshot::error::RecvError>) -> Result<Answer, Self> {
        let ended = |_| Self(StatusCode::UNAUTHORIZED, "this token's episode has ended".into());
        Ok(answer.map_err(ended)??)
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

async fn complete(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, Refusal> {
    // Nothing of a stranger's body is read.
    let line = shared.line(request.headers())?;
    let question = Question::parse(&read_body(request).await?).map_err(Refusal::invalid)?;
    let (streams, with_usage) = (question.stream, question.streams_usage);
    // Only the whole reply shows which of its text is a call.
    let is_live = streams && question.tools.is_empty() && question.n == 1 && !question.logprobs;
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let mut sender = is_live.then_some(sender);
    let ask = |index: u64| {
        let (answer, answered) = oneshot::channel();
        // The first reply is the one that the seed would give alone.
        let vary = |seed| if index == 0 { seed } else { Seed(seed).child("choice", index).0 };
        let question = Question { seed: question.seed.map(vary), ..question.clone() };
        // If the send fails, so does the wait.
        let _ = line.send(Ask { question, pieces: sender.take(), answer });
        async { Refusal::of(answered.await) }
    };
    let answered = try_join_all((0..question.n as u64).map(ask));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
    let id = format!("chatcmpl-{:x}", now.as_nanos());
    let head =
        json!({ "id": id, "object": object, "created": now.as_secs(), "model": shared.model });

    // An error that comes before the first piece still gets its status.
    let Some(first) = pieces.recv().await else {
        let answers = answered.await?;
        if streams {
            let opening = with_choices(&head, "delta", &answers).to_string();
            let events = [opening].into_iter().chain(closing(&head, Ok(answers), with_usage));
            return Ok(send(stream::iter(events)));
        }
        let mut whole = with_choices(&head, "message", &answers);
        for (index, answer) in answers.iter().enumerate() {
            whole["choices"][index]["finish_reason"] = answer.finish_reason().into();
        }
        whole["usage"] = Answer::usage(&answers);
        return Ok(axum::Json(whole).into_response());
    };
    let opening = chunk(&head, 0, json!({ "role": "assistant", "content": first }), None);
    let end = head.clone();
    let rest = stream::poll_fn(move |cx| pieces.poll_recv(cx))
        .map(move |piece| chunk(&head, 0, json!({ "content": piece }), None).to_string());
    let end = async move { stream::iter(closing(&end, answered.await, with_usage)) };
    Ok(send(stream::iter([opening.to_string()]).chain(rest).chain(stream::once(end).flatten())))
}

/// With each answer's message under `key`.
fn with_choices(head: &Json, key: &str, answers: &[Answer]) -> Json {
    let choice = |(index, answer): (usize, &Answer)| {
        let (message, logprobs) = (answer.message(), answer.logprobs());
        json!({ "index": index, key: message, "logprobs": logprobs, "finish_reason": null })
    };
    let mut reply = head.clone();
    reply["choices"] = answers.iter().enumerate().map(choice).collect();
    reply
}

fn chunk(head: &Json, index: usize, delta: Json, finish_reason: Option<&str>) -> Json {
    let mut reply = head.clone();
    reply["choices"] = json!([{ "index": index, "delta": delta, "finish_reason": finish_reason }]);
    reply
}

/// A stream's last events.
fn closing(head: &Json, answers: Result<Vec<Answer>, Refusal>, with_usage: bool) -> Vec<String> {
    let answers = match answers {
        Ok(answers) => answers,
        Err(refusal) => return vec![refusal.body().to_string()],
    };
    let last = |(index, answer): (usize, &Answer)| {
        chunk(head, index, json!({}), Some(answer.finish_reason()))
    };
    let mut usage = head.clone();
    (usage["choices"], usage["usage"]) = (json!([]), Answer::usage(&answers));
    let events = answers.iter().enumerate().map(last).chain(with_usage.then_some(usage));
    events.map(|event| event.to_string()).chain(["[DONE]".into()]).collect()
}

fn send(events: impl futures::Stream<Item = String> + Send + 'static) -> Response {
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response()
}

//! A request's way through a worker: the token, the size limit, the queue, and only then its body.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::header::{AUTHORIZATION, EXPECT};
use axum::http::{self, HeaderMap, Response, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use blake3::{Hash, Hasher};
use tokio::time::Instant;

use super::gate::Gate;
use super::reply::parse;
use super::upload::{Limit, Upload};
use super::{Reply, Service, grading, requests, workspaces};
use crate::fusion::server::run_code;
use crate::protocol::{KEY_HEADER, Opened, Salt, TOKEN_HEADER};
use crate::{context, token};

const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4";

/// A request that has shown the token.
struct Request {
    path: String,
    key: Option<Hash>,
    /// When the client wants to hear something, even if the work goes on.
    deadline: Option<Instant>,
    upload: Upload,
}

impl Service {
    pub async fn respond(self: Arc<Self>, request: http::Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let (method, path, headers) = (head.method.as_str(), head.uri.path(), &head.headers);
        let upload = Upload::new(body, headers.contains_key(EXPECT));
        let reply = match (method, path) {
            ("GET" | "HEAD", "/health") => return self.health().into_response(JSON),
            ("POST", "/v1/salt") => Reply::json(&Salt { salt: self.credentials.salt.clone() })
                .unwrap_or_else(Reply::from),
            _ if !self.trusts(headers) => {
                let advice = "the token is missing or wrong. Send the worker's";
                Reply::refusal(StatusCode::UNAUTHORIZED, format!("{advice} {}", token::VARIABLE))
            }
            ("GET", "/metrics") => return self.metrics().into_response(PROMETHEUS),
            _ => {
                let key = headers.get(KEY_HEADER).map(|key| blake3::hash(key.as_bytes()));
                let request =
                    Request { path: path.into(), key, deadline: deadline(headers), upload };
                self.route(method, path, request).await.unwrap_or_else(|refusal| refusal)
            }
        };
        let labels = format!("code=\"{}\"", reply.status.as_u16());
        self.grading.counters.add("responses_total", labels, 1.0);
        reply.into_response(JSON)
    }

    async fn route(self: &Arc<Self>, method: &str, path: &str, request: Request) -> Answered {
        let done = || Ok(Reply::empty(StatusCode::OK));
        match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("POST", ["v1", "workspaces"]) => self.open(request).await,
            ("POST", ["run_code"]) => {
                self.grade(request, async move |grading, body| run_code(&grading, &body).await)
                    .await
            }
            ("POST", ["v1", route]) if grading::ROUTES.contains(route) => {
                let route = (*route).to_owned();
                self.grade(request, async move |grading, body| grading.answer(&route, &body).await)
                    .await
            }
            ("POST", ["v1", "workspaces", id, "renew"]) => Ok(self.workspaces.renew(id)),
            ("POST", ["v1", "workspaces", id, verb]) if workspaces::VERBS.contains(verb) => {
                self.act(request, (*id).into(), (*verb).into()).await
            }
            ("DELETE", ["v1", "workspaces", id]) => {
                self.workspaces.close(id).await;
                done()
            }
            ("GET", ["v1", "requests", key]) => {
                let ticket = self.requests.find(blake3::hash(key.as_bytes()));
                Ok(ticket.ok_or_else(requests::gone)?.wait(request.deadline).await)
            }
            ("DELETE", ["v1", "requests", key]) => {
                self.requests.cancel(blake3::hash(key.as_bytes()));
                done()
            }
            _ => {
                let message = "no such route. This worker speaks version 1, as in POST /v1/run";
                Err(Reply::refusal(StatusCode::NOT_FOUND, message))
            }
        }
    }

    async fn grade<F>(
        &self,
        request: Request,
        work: impl FnOnce(Arc<grading::Grading>, Vec<u8>) -> F,
    ) -> Answered
    where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        let limit = Limit { mib: self.options.body_mib, flag: "--body-mib" };
        let turn = self.answers.enter(request.deadline);
        self.once(request, limit, turn, |turn, body| {
            let work = work(self.grading.clone(), body);
            async move {
                let _turn = turn;
                work.await
            }
        })
        .await
    }

    async fn open(self: &Arc<Self>, request: Request) -> Answered {
        let (service, deadline) = (self.clone(), request.deadline);
        let turns = async {
            Ok((self.places.enter(deadline).await?, self.commands.enter(deadline).await?))
        };
        let work = |(place, turn), body: Vec<u8>| async move {
            let open = parse(&body)?;
            drop(body);
            let (spec, _folder) = context::unpack(open).await?;
            // Opening may wait for another workspace to close, whose commands need turns.
            drop(turn);
            let workspace = service.grading.toolchains.sandbox().open(&spec).await?;
            let id = service.workspaces.add(workspace, place)?;
            Reply::json(&Opened { id, expire_seconds: service.options.expire_seconds })
        };
        self.once(request, self.workspace_limit(), turns, work).await
    }

    async fn act(self: &Arc<Self>, request: Request, id: String, verb: String) -> Answered {
        let (service, turn) = (self.clone(), self.commands.enter(request.deadline));
        let work = |turn, body: Vec<u8>| async move {
            let _turn = turn;
            service.workspaces.answer(&id, &verb, &body).await
        };
        self.once(request, self.workspace_limit(), turn, work).await
    }

    /// Does `work` when `turn` comes, unless a request with the same key has begun it.
    async fn once<T, F>(
        &self,
        Request { path, key, deadline, upload }: Request,
        limit: Limit,
        turn: impl Future<Output = Result<T, Reply>>,
        work: impl FnOnce(T, Vec<u8>) -> F,
    ) -> Answered
    where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        upload.check(limit)?;
        // A hasher is large, and only those who are past the queue need one.
        let hasher = || Box::new(Hasher::new_keyed(blake3::hash(path.as_bytes()).as_bytes()));
        if let Some(ticket) = key.and_then(|key| self.requests.find(key)) {
            let mut digest = hasher();
            upload.read(limit, |piece| _ = digest.update(piece)).await?;
            self.grading.counters.add("retries_total", String::new(), 1.0);
            return Ok(ticket.confirm(digest.finalize())?.wait(deadline).await);
        }
        let (turn, mut body) = (turn.await?, Vec::new());
        upload.read(limit, |piece| body.extend_from_slice(piece)).await?;
        // Without a key nobody can come back for the reply, so the work ends with its connection.
        let Some(key) = key else { return Ok(Box::pin(work(turn, body)).await?) };
        let digest = hasher().update(&body).finalize();
        let work = Box::pin(work(turn, body));
        let ticket =
            self.requests.begin(key, digest, async { work.await.unwrap_or_else(Reply::from) });
        Ok(ticket.confirm(digest)?.wait(deadline).await)
    }

    fn workspace_limit(&self) -> Limit {
        Limit { mib: self.options.workspace_body_mib, flag: "--workspace-body-mib" }
    }

    fn trusts(&self, headers: &HeaderMap) -> bool {
        let authorization = || {
            let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("basic") {
                let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
                return Some(pair.split_once(':')?.1.to_owned());
            }
            scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
        };
        let own = headers.get(TOKEN_HEADER).and_then(|token| Some(token.to_str().ok()?.to_owned()));
        own.into_iter().chain(authorization()).any(|shown| self.credentials.accepts(&shown))
    }

    fn health(&self) -> Reply {
        match self.answers.is_closed() {
            true => Reply::stopping(),
            false => {
                Reply { status: StatusCode::OK, body: r#"{"status":"ok","version":1}"#.into() }
            }
        }
    }

    fn metrics(&self) -> Reply {
        let gates: [(&str, &Gate); 3] = [
            ("answers", &self.answers),
            ("commands", &self.commands),
            ("workspaces", &self.places),
        ];
        let text = self.grading.counters.render(gates, self.workspaces.count());
        Reply { status: StatusCode::OK, body: text.into() }
    }
}

/// Either way there is a reply. An `Err` is one that `?` may send early.
type Answered = Result<Reply, Reply>;

/// From `Prefer: wait=SECONDS`, as in RFC 7240.
fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let mut wishes = headers.get("prefer")?.to_str().ok()?.split(',');
    let seconds: u16 = wishes.find_map(|wish| wish.trim().strip_prefix("wait=")?.parse().ok())?;
    Some(Instant::now() + Duration::from_secs(seconds.into()))
}

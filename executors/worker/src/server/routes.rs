//! Routing. A request passes the token check, the size limit and its queue before its body is read.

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

use super::reply::parse;
use super::run_code::run_code;
use super::upload::{Limit, Upload};
use super::{Reply, Server, grading, idempotency, workspaces};
use crate::protocol::{KEY_HEADER, OpenResponse, SaltResponse, TOKEN_HEADER, build_context};
use crate::token;

const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4";

/// An authenticated request.
struct Request {
    path: String,
    key: Option<Hash>,
    /// When the long poll ends with 202, if the work still goes on.
    deadline: Option<Instant>,
    upload: Upload,
}

impl Server {
    pub async fn respond(self: Arc<Self>, request: http::Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let (method, path) = (head.method.as_str(), head.uri.path());
        let headers = &head.headers;
        let upload = Upload::new(body, headers.contains_key(EXPECT));
        let reply = match (method, path) {
            ("GET" | "HEAD", "/health") => return self.health().into_response(JSON),
            ("POST", "/v1/salt") => {
                Reply::json(&SaltResponse { salt: self.credentials.salt.clone() })
                    .unwrap_or_else(Reply::from)
            }
            _ if !self.is_authorized(headers) => {
                let advice = "the token is missing or wrong. Send the worker's";
                Reply::error(StatusCode::UNAUTHORIZED, format!("{advice} {}", token::VARIABLE))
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
        self.grader.counters.add("responses_total", labels, 1.0);
        reply.into_response(JSON)
    }

    async fn route(self: &Arc<Self>, method: &str, path: &str, request: Request) -> Handled {
        let done = || Ok(Reply::empty(StatusCode::OK));
        match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("POST", ["v1", "workspaces"]) => self.open(request).await,
            ("POST", ["run_code"]) => self.grade(request, None).await,
            ("POST", ["v1", route]) if grading::ROUTES.contains(route) => {
                self.grade(request, Some((*route).into())).await
            }
            ("POST", ["v1", "workspaces", id, "renew"]) => Ok(self.workspaces.renew(id)),
            ("POST", ["v1", "workspaces", id, verb]) if workspaces::VERBS.contains(verb) => {
                self.operate(request, (*id).into(), (*verb).into()).await
            }
            ("DELETE", ["v1", "workspaces", id]) => {
                self.workspaces.close(id).await;
                done()
            }
            ("GET", ["v1", "requests", key]) => {
                let handle = self.requests.find(blake3::hash(key.as_bytes()));
                Ok(handle.ok_or_else(idempotency::gone)?.wait(request.deadline).await)
            }
            ("DELETE", ["v1", "requests", key]) => {
                self.requests.cancel(blake3::hash(key.as_bytes()));
                done()
            }
            _ => {
                let message = "no such route. This worker speaks version 1, as in POST /v1/run";
                Err(Reply::error(StatusCode::NOT_FOUND, message))
            }
        }
    }

    /// Serves `/v1/ROUTE`, or with no `route`, `/run_code`.
    async fn grade(&self, request: Request, route: Option<String>) -> Handled {
        let limit = Limit { mib: self.options.body_mib, flag: "--body-mib" };
        let grader = self.grader.clone();
        let permit = self.completions.acquire(request.deadline);
        let work = |permit, body: Vec<u8>| async move {
            let _permit = permit;
            match route {
                Some(route) => grader.handle(&route, &body).await,
                None => run_code(&grader, &body).await,
            }
        };
        self.run_once(request, limit, permit, work).await
    }

    async fn open(self: &Arc<Self>, request: Request) -> Handled {
        let server = self.clone();
        let deadline = request.deadline;
        let permits = async {
            let slot = self.workspace_slots.acquire(deadline).await?;
            Ok((slot, self.commands.acquire(deadline).await?))
        };
        let work = |(slot, permit), body: Vec<u8>| async move {
            let open = parse(&body)?;
            drop(body);
            let (spec, _folder) = build_context::unpack(open).await?;
            // Opening may wait for another workspace to close, whose commands need permits.
            drop(permit);
            let workspace = server.grader.toolchains.sandbox().open(&spec).await?;
            let id = server.workspaces.add(workspace, slot)?;
            Reply::json(&OpenResponse { id, expire_seconds: server.options.expire_seconds })
        };
        self.run_once(request, self.workspace_limit(), permits, work).await
    }

    /// Serves `/v1/workspaces/ID/VERB`.
    async fn operate(self: &Arc<Self>, request: Request, id: String, verb: String) -> Handled {
        let server = self.clone();
        let permit = self.commands.acquire(request.deadline);
        let work = |permit, body: Vec<u8>| async move {
            let _permit = permit;
            server.workspaces.handle(&id, &verb, &body).await
        };
        self.run_once(request, self.workspace_limit(), permit, work).await
    }

    /// Does `work` once it has its `permit`, unless a request with the same key has begun it.
    async fn run_once<T, F>(
        &self,
        Request { path, key, deadline, upload }: Request,
        limit: Limit,
        permit: impl Future<Output = Result<T, Reply>>,
        work: impl FnOnce(T, Vec<u8>) -> F,
    ) -> Handled
    where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        upload.check(limit)?;
        // A hasher is large, and only those who are past the queue need one.
        let hasher = || Box::new(Hasher::new_keyed(blake3::hash(path.as_bytes()).as_bytes()));
        if let Some(handle) = key.and_then(|key| self.requests.find(key)) {
            let mut digest = hasher();
            upload.read(limit, |piece| _ = digest.update(piece)).await?;
            self.grader.counters.add("retries_total", String::new(), 1.0);
            return Ok(handle.check_digest(digest.finalize())?.wait(deadline).await);
        }
        let permit = permit.await?;
        let mut body = Vec::new();
        upload.read(limit, |piece| body.extend_from_slice(piece)).await?;
        // Without a key nobody can come back for the reply, so the work ends with its connection.
        let Some(key) = key else { return Ok(Box::pin(work(permit, body)).await?) };
        let digest = hasher().update(&body).finalize();
        let work = Box::pin(work(permit, body));
        let handle =
            self.requests.begin(key, digest, async { work.await.unwrap_or_else(Reply::from) });
        Ok(handle.check_digest(digest)?.wait(deadline).await)
    }

    fn workspace_limit(&self) -> Limit {
        Limit { mib: self.options.workspace_body_mib, flag: "--workspace-body-mib" }
    }

    fn is_authorized(&self, headers: &HeaderMap) -> bool {
        let authorization = || {
            let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("basic") {
                let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
                return Some(pair.split_once(':')?.1.to_owned());
            }
            scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
        };
        let own = headers.get(TOKEN_HEADER).and_then(|token| Some(token.to_str().ok()?.to_owned()));
        own.into_iter().chain(authorization()).any(|token| self.credentials.accepts(&token))
    }

    fn health(&self) -> Reply {
        if self.completions.is_closed() {
            return Reply::stopping();
        }
        Reply::ok(r#"{"status":"ok","version":1}"#)
    }

    fn metrics(&self) -> Reply {
        let queues = [
            ("answers", &self.completions),
            ("commands", &self.commands),
            ("workspaces", &self.workspace_slots),
        ];
        Reply::ok(self.grader.counters.render(queues, self.workspaces.count()))
    }
}

/// Either way there is a reply. An `Err` is one that `?` may send early.
type Handled = Result<Reply, Reply>;

/// From `Prefer: wait=SECONDS`, as in RFC 7240.
fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let mut preferences = headers.get("prefer")?.to_str().ok()?.split(',');
    let seconds: u16 =
        preferences.find_map(|one| one.trim().strip_prefix("wait=")?.parse().ok())?;
    Some(Instant::now() + Duration::from_secs(seconds.into()))
}

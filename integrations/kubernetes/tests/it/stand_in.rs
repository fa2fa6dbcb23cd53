//! Stand-ins for agent-sandbox's controller and router, after the source of its version 0.5.6, and
//! a proxy that makes the API server unreliable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use rlcore::Json;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::cluster::{Admin, OURS, WORKER_TOKEN};
use crate::node::Pod;

pub const ROUTER_TOKEN: &str = "the-token-of-the-router";
/// It is only compared, and never dialled.
const POD_IP: &str = "192.0.2.7";

pub struct StandIn {
    pub url: String,
    /// By the name of their `Sandbox`.
    pub pods: Mutex<BTreeMap<String, Pod>>,
    /// The statuses that the API server gave to the POSTs through each kind of proxy.
    pub posted: Mutex<BTreeMap<String, Vec<u16>>>,
    /// The `late` proxy says when it has a POST, and holds that until it is told to go on.
    pub holding: Notify,
    pub go_on: Notify,
    admin: Admin,
}

pub async fn start(admin: Admin) -> &'static StandIn {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (pods, posted, holding, go_on) = Default::default();
    let this: &StandIn = Box::leak(Box::new(StandIn { url, pods, posted, holding, go_on, admin }));
    let routes = axum::Router::new().route("/proxy/{*rest}", any(proxy)).fallback(route);
    tokio::spawn(axum::serve(listener, routes.with_state(this)).into_future());
    tokio::spawn(this.control());
    this
}

/// A pod from a pool has a name of its own.
pub fn sandbox_name(claim: &Json) -> String {
    format!("warm-{}", claim["metadata"]["uid"].as_str().unwrap())
}

impl StandIn {
    async fn control(&'static self) {
        let mut seen = BTreeSet::new();
        loop {
            let claims = self.admin.claims().await;
            let live = BTreeSet::from_iter(claims.iter().map(sandbox_name));
            let ended: Vec<_> =
                self.pods.lock().unwrap().extract_if(.., |name, _| !live.contains(name)).collect();
            spawn_blocking(|| drop(ended));
            for claim in claims.into_iter().filter(|claim| seen.insert(sandbox_name(claim))) {
                tokio::spawn(self.bind(claim));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn bind(&self, claim: Json) {
        let reason = self.start_pod(&claim).await.err();
        let mut status = json!({ "conditions": [{
            "type": "Ready", "status": if reason.is_some() { "False" } else { "True" },
            "reason": reason.as_deref().unwrap_or("DependenciesReady"),
            "message": "from the controller", "lastTransitionTime": "2026-01-01T00:00:00Z",
        }] });
        // The name is there before the pod is ready.
        status["sandbox"] = json!({ "name": sandbox_name(&claim), "podIPs": [POD_IP] });
        let name = claim["metadata"]["name"].as_str().unwrap();
        let path = format!("{OURS}/sandboxclaims/{name}/status?fieldValidation=Strict");
        self.admin.call(Method::PATCH, &path, Some(&json!({ "status": status }))).await;
    }

    async fn start_pod(&self, claim: &Json) -> Result<(), String> {
        let pool = self.read("sandboxwarmpools", &claim["spec"]["warmPoolRef"]).await;
        let pool = pool.ok_or("WarmPoolNotFound")?;
        if let Some(reason) = pool["metadata"]["annotations"]["reason"].as_str()
            && !reason.is_empty()
        {
            return Err(reason.into());
        }
        let template = self.read("sandboxtemplates", &pool["spec"]["sandboxTemplateRef"]).await;
        let (template, scratch) = (template.ok_or("TemplateNotFound")?, self.admin.folder.clone());
        let start = move || Pod::start(&template["spec"]["podTemplate"]["spec"], &scratch);
        let pod = spawn_blocking(start).await.unwrap();
        if pod.url.is_empty() {
            return Err("PodFailed".into());
        }
        self.pods.lock().unwrap().insert(sandbox_name(claim), pod);
        Ok(())
    }

    async fn read(&self, kind: &str, reference: &Json) -> Option<Json> {
        let path = format!("{OURS}/{kind}/{}", reference["name"].as_str().unwrap());
        let (status, object) = self.admin.call(Method::GET, &path, None).await;
        (status == 200).then_some(object)
    }

    async fn forward(&self, url: String, parts: Parts, body: Bytes) -> Option<Response> {
        let mut headers = parts.headers;
        headers.remove("host");
        let request = self.admin.client.request(parts.method, url).headers(headers).body(body);
        let response = request.send().await.ok()?;
        let (status, headers) = (response.status(), response.headers());
        let kept = ["content-type", "retry-after"].into_iter();
        let kept = kept.filter_map(|name| Some((name.parse().ok()?, headers.get(name)?.clone())));
        let headers = HeaderMap::from_iter(kept);
        Some((status, headers, response.bytes().await.ok()?).into_response())
    }
}

async fn route(State(this): State<&'static StandIn>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut take = |name| parts.headers.remove(name).map(|v| v.to_str().unwrap().to_owned());
    // The pod never sees this header.
    if take("authorization") != Some(format!("Bearer {ROUTER_TOKEN}")) {
        return refuse(StatusCode::UNAUTHORIZED);
    }
    let Some(name) = take("x-sandbox-id") else { return refuse(StatusCode::BAD_REQUEST) };
    let target = ["x-sandbox-namespace", "x-sandbox-pod-ip", "x-sandbox-port"].map(take);
    let is_right = target == ["temper-sandboxes", POD_IP, "8888"].map(|part| Some(part.to_owned()));
    let url = this.pods.lock().unwrap().get(&name).map(|pod| format!("{}{}", pod.url, parts.uri));
    let Some(url) = url.filter(|_| is_right) else { return refuse(StatusCode::BAD_GATEWAY) };
    // A task may take over its pod, so the token that opens every pod must never arrive there.
    assert!(parts.headers.values().all(|value| !value.to_str().unwrap().contains(WORKER_TOKEN)));
    this.forward(url, parts, body).await.unwrap_or_else(|| refuse(StatusCode::BAD_GATEWAY))
}

/// Under `/proxy/KIND`. `deaf` loses the reply to every POST, and `lossy` to one that creates.
async fn proxy(State(this): State<&'static StandIn>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let (kind, path) = parts.uri.path()["/proxy/".len()..].split_once('/').unwrap();
    let (kind, url) = (kind.to_owned(), format!("{}/{path}", this.admin.url));
    if parts.method != Method::POST {
        return this.forward(url, parts, body).await.unwrap();
    }
    // A request that has been sent arrives, whatever becomes of its sender.
    let deliver = async move {
        if kind == "late" {
            this.holding.notify_one();
            this.go_on.notified().await;
        }
        let response = this.forward(url, parts, body).await.unwrap();
        let status = response.status().as_u16();
        let is_lost = kind == "deaf" || (kind == "lossy" && status == 201);
        this.posted.lock().unwrap().entry(kind).or_default().push(status);
        if is_lost { refuse(StatusCode::GATEWAY_TIMEOUT) } else { response }
    };
    tokio::spawn(deliver).await.unwrap()
}

fn refuse(status: StatusCode) -> Response {
    (status, axum::Json(json!({ "detail": status.canonical_reason() }))).into_response()
}

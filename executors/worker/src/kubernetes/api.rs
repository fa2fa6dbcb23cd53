//! Calls to the Kubernetes API server, for agent-sandbox's objects in one namespace.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Method, StatusCode};
use rlcore::{Json, bad_input, ensure_input, text};
use temper_http::AttemptError;
use tokio::time::{Instant, sleep};

use super::KubernetesConfig;
use crate::token;

pub(super) const VERSION: &str = "extensions.agents.x-k8s.io/v1beta1";

/// Where a pod finds its service account.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Api {
    client: Client,
    url: String,
    outage: Duration,
    token: Token,
    pub(super) namespace: String,
}

type Reply = Result<Option<Json>, AttemptError>;

enum Token {
    Fixed(String),
    /// Read for each call, since the kubelet replaces it.
    File(PathBuf),
}

impl Api {
    pub(super) fn new(config: &KubernetesConfig) -> Result<Self> {
        let (api, account) = (&config.api, Path::new(ACCOUNT));
        // The pod's own credentials go to the pod's own cluster alone.
        let own = |name| api.url.is_none().then(|| account.join(name));
        let url = api.url.clone().map_or_else(own_url, Ok)?;
        let token = match (&api.token_env, api.token_file.clone().or_else(|| own("token"))) {
            (Some(variable), _) => {
                Token::Fixed(token::read(variable).context("`sandbox.kubernetes.api.token_env`")?)
            }
            (None, Some(file)) => Token::File(file),
            (None, None) => Token::Fixed(String::new()),
        };
        token.read()?;
        let mut client = Client::builder().timeout(PATIENCE).no_proxy();
        if let Some(file) = api.ca_file.clone().or_else(|| own("ca.crt")) {
            let pem = text::read(&file).context("`sandbox.kubernetes.api.ca_file`")?;
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure_input!(!roots.is_empty(), "{} holds no PEM certificate", file.display());
            client = client.tls_certs_only(roots);
        }
        Ok(Self {
            client: client.redirect(reqwest::redirect::Policy::none()).build()?,
            url: url.trim().trim_end_matches('/').into(),
            outage: Duration::from_secs_f64(config.outage_seconds),
            token,
            namespace: config.namespace.clone(),
        })
    }

    /// The object at `path`, which is `KIND/NAME`, if there is one.
    pub(super) async fn get(&self, path: &str) -> Result<Option<Json>> {
        self.call(Method::GET, path, None).await
    }

    /// The object's name must be unique. Then one that exists is from an attempt of ours whose reply
    /// was lost.
    pub(super) async fn create(&self, kind: &str, object: &Json) -> Result<()> {
        let created = self.call(Method::POST, kind, Some(object)).await?;
        ensure_input!(
            created.is_some(),
            "the cluster has no namespace `{}`, or no {kind} of {VERSION}. Install agent-sandbox \
             with its extensions, and apply experiments/kubernetes",
            self.namespace
        );
        Ok(())
    }

    pub(super) async fn patch(&self, path: &str, change: &Json) -> Result<()> {
        self.call(Method::PATCH, path, Some(change)).await.map(drop)
    }

    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, None).await.map(drop)
    }

    /// `None` for a 404. Each of our calls is safe to repeat, so an outage is waited out.
    ///
    /// Each call backs off on its own. In a `Fleet`, claims that a full quota refuses would keep the
    /// server resting, and hold up the deletions that make room.
    async fn call(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Option<Json>> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(100));
        let error = loop {
            match self.attempt(&method, path, body).await {
                Ok(object) => return Ok(object),
                Err(AttemptError::Down(error)) if started.elapsed() >= self.outage => break error,
                Err(AttemptError::Final(error)) => break error,
                Err(_) => sleep(pause).await,
            }
            pause = (2 * pause).min(Duration::from_secs(5));
        };
        Err(error.context(format!("cannot {method} {path} at {}", self.url)))
    }

    async fn attempt(&self, method: &Method, path: &str, body: Option<&Json>) -> Reply {
        let url = format!("{}/apis/{VERSION}/namespaces/{}/{path}", self.url, self.namespace);
        let (mut request, token) = (self.client.request(method.clone(), url), self.token.read()?);
        if !token.is_empty() {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
            request = request.header(CONTENT_TYPE, format!("application/{kind}"));
            request = request.body(body.to_string());
        }
        let down = |error: reqwest::Error| AttemptError::Down(error.without_url().into());
        let response = request.send().await.map_err(down)?;
        let (status, bytes) = (response.status(), response.bytes().await.map_err(down)?);
        judge(status, serde_json::from_slice(&bytes).unwrap_or_default())
    }
}

impl Token {
    fn read(&self) -> Result<String> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::File(file) => {
                let token = text::read(file).context("`sandbox.kubernetes.api.token_file`")?;
                let token = token.trim();
                let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
                ensure_input!(is_plain && !token.is_empty(), "{} holds no token", file.display());
                Ok(token.into())
            }
        }
    }
}

fn own_url() -> Result<String> {
    let [host, port] =
        ["HOST", "PORT"].map(|part| std::env::var(format!("KUBERNETES_SERVICE_{part}")));
    match (host, port) {
        (Ok(host), Ok(port)) if host.contains(':') => Ok(format!("https://[{host}]:{port}")),
        (Ok(host), Ok(port)) => Ok(format!("https://{host}:{port}")),
        _ => Err(bad_input!("this is not a pod, so set `sandbox.kubernetes.api.url`")),
    }
}

fn judge(status: StatusCode, body: Json) -> Reply {
    let message = body["message"].as_str().unwrap_or_default();
    let said = format!("{status}: {}", message.chars().take(400).collect::<String>());
    match status.as_u16() {
        200..=299 => Ok(Some(body)),
        404 => Ok(None),
        409 if body["reason"] == "AlreadyExists" => Ok(Some(body)),
        401 => Err(bad_input!("{said}. See to the token in `sandbox.kubernetes.api`").into()),
        // A quota has room again when other claims end.
        403 if !message.contains("exceeded quota") => {
            Err(bad_input!("{said}. experiments/kubernetes/access.yaml grants this").into())
        }
        403 | 408 | 409 | 429 | 500.. => Err(AttemptError::Down(anyhow!(said))),
        _ => Err(anyhow!(said).into()),
    }
}

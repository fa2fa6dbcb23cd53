//! Calls to the Kubernetes API server, for agent-sandbox's objects in one namespace.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::KubeconfigError;
use kube::{Api, Client, Config};
use rlcore::{Json, bad_input, ensure_input, text};
use temper_http::AttemptError;
use tokio::time::{Instant, sleep, timeout};

use crate::cleanup_runtime;
use crate::config::{ApiConfig, KubernetesConfig};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const SET_URL: &str = "so set `sandbox.kubernetes.api.url`";

/// Its calls belong on the [`cleanup_runtime`], so that no connection depends on another runtime.
pub(crate) struct ApiClient {
    pub namespace: String,
    config: Config,
    outage: Duration,
    token_file: Option<PathBuf>,
    /// With the token from `token_file` that it was made for.
    client: Mutex<Option<(Option<String>, Client)>>,
}

/// The objects of one kind in the namespace.
pub(crate) type Objects = Api<DynamicObject>;

/// One of agent-sandbox's kinds, such as `SandboxClaim`.
pub(crate) fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("extensions.agents.x-k8s.io", "v1beta1", kind))
}

impl ApiClient {
    pub fn new(table: &KubernetesConfig) -> Result<Self> {
        let api = Self {
            namespace: table.namespace.clone(),
            config: client_config(&table.api)?,
            outage: Duration::from_secs_f64(table.outage_seconds),
            token_file: table.api.token_file.clone(),
            client: Mutex::default(),
        };
        api.client()?;
        Ok(api)
    }

    /// The `spec` and `status` of an object, if it exists.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Option<Json>> {
        let object = self.call(kind, |objects| async move { objects.get(name).await }).await?;
        Ok(object.map(|object| object.data))
    }

    /// Makes `request` of the objects of one `kind`, and gives `None` for a 404. It must be safe
    /// to repeat, since it is retried through an outage.
    ///
    /// Each call backs off on its own. In a `Fleet`, claims that a full quota refuses would mark
    /// the server as down, and hold up the deletions that make room.
    pub async fn call<T, F>(&self, kind: &str, request: impl Fn(Objects) -> F) -> Result<Option<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let started = Instant::now();
        let mut pauses = temper_http::backoff();
        let error = loop {
            let api = Api::namespaced_with(self.client()?, &self.namespace, &resource(kind));
            let error = match timeout(REQUEST_TIMEOUT, request(api)).await {
                Ok(Ok(result)) => return Ok(Some(result)),
                Ok(Err(kube::Error::Api(status))) if status.is_not_found() => return Ok(None),
                Ok(Err(error)) => classify(error),
                Err(elapsed) => AttemptError::Down(elapsed.into()),
            };
            match error {
                AttemptError::Down(error) if started.elapsed() >= self.outage => break error,
                AttemptError::Final(error) => break error,
                _ => sleep(pauses.next().unwrap_or_default()).await,
            }
        };
        Err(error.context(format!("a request for a {kind} failed at {}", self.config.cluster_url)))
    }

    /// kube would read a token file only once a minute, and would not trim it. So the file is read
    /// here, and a new token gets a new client.
    fn client(&self) -> Result<Client> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        let mut cached = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = cached.as_ref().filter(|(known, _)| *known == token) {
            return Ok(client.clone());
        }
        let mut config = self.config.clone();
        config.auth_info.token = token.clone().map(Into::into).or(config.auth_info.token);
        let _entered = cleanup_runtime::get()?.enter();
        let client = Client::try_from(config)
            .map_err(|error| bad_input!("`sandbox.kubernetes.api`, or the kubeconfig: {error}"))?;
        Ok(cached.insert((token, client)).1.clone())
    }
}

fn client_config(api: &ApiConfig) -> Result<Config> {
    // The credentials of a pod or a kubeconfig go to their own cluster alone.
    let mut config = match &api.url {
        Some(url) => Config::new(url.trim().parse().context("`sandbox.kubernetes.api.url`")?),
        None if *api == ApiConfig::default() => infer_config()?,
        None => pod_config()?,
    };
    if let Some(variable) = &api.token_env {
        let token = worker::token::read(variable).context("`sandbox.kubernetes.api.token_env`")?;
        config.auth_info.token = Some(token.into());
    }
    if let Some(file) = &api.ca_file {
        config.root_cert = Some(read_certificates(file)?);
        config.root_cert_file = None;
    }
    // No proxy sees the token, and `call` does the retrying.
    config.proxy_url = None;
    config.default_retry = false;
    Ok(config)
}

fn pod_config() -> Result<Config> {
    if let Ok(config) = Config::incluster() {
        return Ok(config);
    }
    // This pod mounts no service account, so the keys give its token and authority.
    let variable = |name| std::env::var(name).map_err(|_| bad_input!("this is no pod, {SET_URL}"));
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(Config::new(format!("https://{host}:{}", variable("KUBERNETES_SERVICE_PORT")?).parse()?))
}

fn infer_config() -> Result<Config> {
    // It only reads files, and so needs no runtime.
    futures::executor::block_on(Config::infer()).map_err(|error| {
        match error.source().and_then(|source| source.downcast_ref()) {
            // The parser quotes the file, which holds secrets.
            Some(KubeconfigError::Parse(_)) => bad_input!("the kubeconfig is not valid, {SET_URL}"),
            _ => bad_input!("this is no pod, and has no kubeconfig ({error}), {SET_URL}"),
        }
    })
}

fn read_token(file: &Path) -> Result<String> {
    let token = text::read(file).context("`sandbox.kubernetes.api.token_file`")?;
    let token = token.trim();
    let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure_input!(is_plain && !token.is_empty(), "{} holds no token", file.display());
    Ok(token.into())
}

/// As DER. kube's own reader of such a file takes only UTF-8.
fn read_certificates(file: &Path) -> Result<Vec<Vec<u8>>> {
    let pem = text::read(file).context("`sandbox.kubernetes.api.ca_file`")?;
    let decode = |block: &str| {
        let (base64, _) = block.split_once("-----END")?;
        BASE64_STANDARD.decode(String::from_iter(base64.split_whitespace())).ok()
    };
    let all: Option<Vec<_>> =
        pem.split("-----BEGIN CERTIFICATE-----").skip(1).map(decode).collect();
    let all = all.filter(|all| !all.is_empty());
    all.ok_or_else(|| bad_input!("{} holds no PEM certificate", file.display()))
}

fn classify(error: kube::Error) -> AttemptError {
    let status = match error {
        kube::Error::Api(status) => status,
        kube::Error::HyperError(_) | kube::Error::Service(_) => {
            return AttemptError::Down(error.into());
        }
        _ => return AttemptError::Final(error.into()),
    };
    let message =
        format!("HTTP {}: {}", status.code, String::from_iter(status.message.chars().take(400)));
    match status.code {
        // A gateway's own JSON has no `code`, and kube then drops the status.
        0 => AttemptError::Down(anyhow!("a gateway before the API server gave an error")),
        401 => bad_input!("{message}. Check the token in `sandbox.kubernetes.api`").into(),
        // A quota has room again when other claims end.
        403 if !status.message.contains("exceeded quota") => {
            bad_input!("{message}. experiments/kubernetes/access.yaml grants this").into()
        }
        403 | 408 | 409 | 429 | 500.. => AttemptError::Down(anyhow!(message)),
        _ => anyhow!(message).into(),
    }
}

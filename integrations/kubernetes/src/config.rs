//! The `sandbox.kubernetes` table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rlcore::{bad_input, ensure_input, text, token};
use serde::{Deserialize, Serialize};
use temper_http::fleet;

/// The defaults suit a run in a cluster with our manifests.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KubernetesConfig {
    /// The namespace of the pools and the claims.
    pub namespace: String,
    /// Each warm pool, by the name of its `SandboxWarmPool`.
    pub pools: BTreeMap<String, Pool>,
    /// The URL of agent-sandbox's router. From outside the cluster, use `kubectl port-forward`.
    pub router: String,
    /// The variable that holds the router's token, if it asks for one.
    pub router_token_env: Option<String>,
    /// The variable that holds the workers' token.
    pub token_env: String,
    /// Where a pod's worker listens.
    pub port: u16,
    /// How long a claim may wait for its pod.
    pub ready_seconds: f64,
    /// How long a claim outlasts a process that was killed.
    pub lease_seconds: f64,
    /// How long a request waits while the API server, the router or a pod does not answer.
    pub outage_seconds: f64,
    pub api: ApiConfig,
}

/// What a pool's pods offer. Nothing in the cluster says so: their image is made from the task's,
/// and their network is decided by policies.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Pool {
    /// The image that tasks name. A pool with none is for completions, and tasks without one.
    pub image: Option<String>,
    /// Whether the pool's pods have the network.
    pub network: bool,
}

/// With no key set, the cluster is the kubeconfig's, or else this pod's. With some but no `url`,
/// the others are those of this pod's service account.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ApiConfig {
    /// The API server. With no `api` key set, it is that of the kubeconfig, or else of this pod.
    /// With this key, neither is used.
    pub url: Option<String>,
    /// The API server's certificate authority, as PEM.
    pub ca_file: Option<PathBuf>,
    /// A file with the bearer token, which may rotate.
    pub token_file: Option<PathBuf>,
    /// The variable that holds the bearer token.
    pub token_env: Option<String>,
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        Self {
            namespace: "temper-sandboxes".into(),
            pools: BTreeMap::from([("answers".into(), Pool::default())]),
            router: "http://sandbox-router.temper-sandboxes.svc:8080".into(),
            router_token_env: None,
            token_env: worker::token::VARIABLE.into(),
            port: 8888,
            ready_seconds: 600.0,
            lease_seconds: 300.0,
            outage_seconds: 120.0,
            api: ApiConfig::default(),
        }
    }
}

impl KubernetesConfig {
    pub fn validate(&mut self) -> Result<()> {
        check_name("namespace", &self.namespace)?;
        ensure_input!(!self.pools.is_empty(), "`pools` is empty. Name a SandboxWarmPool");
        self.pools.keys().try_for_each(|name| check_name("pools", name))?;
        ensure_input!(self.port > 0, "`port` is 0, but must be the one where workers listen");
        for (key, seconds, least) in [
            ("ready_seconds", self.ready_seconds, 1.0),
            ("lease_seconds", self.lease_seconds, 4.0),
            ("outage_seconds", self.outage_seconds, 0.0),
        ] {
            ensure_input!(
                (least..=86400.0).contains(&seconds),
                "`{key}` is {seconds}, but must be from {least} to 86400"
            );
        }
        for (key, url) in [("router", Some(&self.router)), ("api.url", self.api.url.as_ref())] {
            let checked = url.map(|url| fleet::check(std::slice::from_ref(url), None, 0.0));
            let checked = checked.transpose().map_err(|e| bad_input!("{}", e.root_cause()));
            checked.with_context(|| format!("`{key}`"))?;
        }
        for (key, name) in [
            ("token_env", Some(&self.token_env)),
            ("router_token_env", self.router_token_env.as_ref()),
            ("api.token_env", self.api.token_env.as_ref()),
        ] {
            let checked = name.map_or(Ok(()), |name| token::check_variable(name));
            checked.with_context(|| format!("`{key}`"))?;
        }
        ensure_input!(
            self.api.token_env.is_none() || self.api.token_file.is_none(),
            "`api` has both `token_env` and `token_file`. Keep one"
        );
        for file in [&mut self.api.ca_file, &mut self.api.token_file] {
            *file = file.take().map(std::path::absolute).transpose()?;
        }
        Ok(())
    }
}

/// A name goes into paths and headers as it is.
fn check_name(key: &str, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    ensure_input!(
        name.len() <= 253
            && name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && name.chars().all(|c| is_plain(c) || "-.".contains(c)),
        "`{key}` has {:?}, but a Kubernetes name has lower-case letters and digits, with `-` or `.` \
         between them",
        text::excerpt(name)
    );
    Ok(())
}

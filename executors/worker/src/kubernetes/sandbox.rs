//! Work in claimed pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use axum::body::Bytes;
use rlcore::{Config, Executor, Json, Sandbox, SandboxSpec, Workspace};
use tokio::sync::Mutex;

use super::api::Api;
use super::claim::{Claim, Terms};
use super::{KubernetesConfig, Pool, pools};
use crate::client::{Executors, Link, Order, Workers};
use crate::token;

pub(super) struct Kubernetes {
    pods: Arc<Pods>,
    executors: Executors,
    /// By pool, for those that have been looked up.
    containers: Mutex<BTreeMap<String, Json>>,
}

struct Pods {
    terms: Arc<Terms>,
    pools: BTreeMap<String, Pool>,
    /// With every header but those of one pod.
    router: Link,
    shared_token: String,
}

impl Kubernetes {
    pub(super) fn new(own: KubernetesConfig, config: &Config) -> Result<Self> {
        let [patience, lease, outage] =
            [own.ready_seconds, own.lease_seconds, own.outage_seconds].map(Duration::from_secs_f64);
        let terms = Arc::new(Terms { api: Api::new(&own)?, patience, lease });
        let shared_token = token::read(&own.token_env)?;
        let mut router = Link::without_token(&own.router, outage)?;
        router.set_header("x-sandbox-namespace", &own.namespace)?;
        router.set_header("x-sandbox-port", &own.port.to_string())?;
        if let Some(variable) = &own.router_token_env {
            let token = token::read(variable).context("`sandbox.kubernetes.router_token_env`")?;
            router.set_header("authorization", &format!("Bearer {token}"))?;
        }
        let pods = Arc::new(Pods { terms, pools: own.pools, router, shared_token });
        let executors = Executors::new(config, pods.clone());
        Ok(Self { pods, executors, containers: Mutex::default() })
    }
}

#[async_trait]
impl Sandbox for Kubernetes {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let (claim, link) = self.pods.claim(spec).await?;
        link.open(spec, Box::new(claim)).await
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        let pool = pools::choose(&self.pods.pools, spec)?;
        let mut containers = self.containers.lock().await;
        if !containers.contains_key(pool) {
            containers.insert(pool.into(), pools::container(&self.pods.terms.api, pool).await?);
        }
        pools::check_size(pool, &containers[pool], spec)
    }

    fn runs_images(&self) -> bool {
        self.pods.pools.values().any(|pool| pool.image.is_some())
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.executor(local)
    }
}

impl Pods {
    async fn claim(&self, spec: &SandboxSpec) -> Result<(Claim, Link)> {
        let (claim, address) = Claim::new(&self.terms, pools::choose(&self.pools, spec)?).await?;
        let mut link = self.router.clone();
        link.set_header("x-sandbox-id", &address.name)?;
        if let Some(ip) = &address.ip {
            link.set_header("x-sandbox-pod-ip", ip)?;
        }
        link.derive_token(&self.shared_token).await?;
        Ok((claim, link))
    }
}

#[async_trait]
impl Workers for Pods {
    async fn ask(&self, order: &Order) -> Result<Bytes> {
        let (claim, link) = self.claim(&SandboxSpec::default()).await?;
        let reply = link.call(order).await;
        claim.release().await;
        reply
    }

    /// Answers go to a pool without `network`.
    fn are_offline(&self) -> bool {
        true
    }
}

//! The sandbox, which sends each piece of work to a pod that it claims.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{Context, Executor, Json, Plugin, Sandbox, SandboxSpec, Workspace};
use tokio::sync::Mutex;
use worker::client::{Bytes, Dispatcher, Lease, RemoteExecutors, Request, WorkerClient};
use worker::token;

use crate::api::ApiClient;
use crate::claim::{Claim, ClaimSettings};
use crate::config::{KubernetesConfig, Pool};
use crate::{cleanup_runtime, pools};

rlcore::register!(dyn Sandbox, "kubernetes", KubernetesConfig);

struct KubernetesSandbox {
    pods: Arc<Pods>,
    executors: RemoteExecutors,
    /// By pool, for those that have been looked up.
    containers: Mutex<BTreeMap<String, Json>>,
}

struct Pods {
    settings: Arc<ClaimSettings>,
    pools: BTreeMap<String, Pool>,
    /// With every header but those of one pod.
    router: WorkerClient,
    shared_token: String,
}

impl Plugin<dyn Sandbox> for KubernetesConfig {
    #[rustfmt::skip]
    const OPERATIONAL: &[&str] = &[
        "namespace", "pools", "router", "router_token_env", "token_env", "port", "ready_seconds",
        "lease_seconds", "outage_seconds", "api",
    ];

    fn check(&mut self) -> Result<()> {
        self.validate()
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Sandbox>> {
        let settings = Arc::new(ClaimSettings {
            api: ApiClient::new(&self)?,
            ready_timeout: Duration::from_secs_f64(self.ready_seconds),
            lease: Duration::from_secs_f64(self.lease_seconds),
        });
        let outage = Duration::from_secs_f64(self.outage_seconds);
        let shared_token = token::read(&self.token_env)?;
        let mut router = WorkerClient::without_token(&self.router, outage)?;
        router.set_header("x-sandbox-namespace", &self.namespace)?;
        router.set_header("x-sandbox-port", &self.port.to_string())?;
        if let Some(variable) = &self.router_token_env {
            let token = token::read(variable).context("`sandbox.kubernetes.router_token_env`")?;
            router.set_header("authorization", &format!("Bearer {token}"))?;
        }
        let pods = Arc::new(Pods { settings, pools: self.pools, router, shared_token });
        let executors = RemoteExecutors::new(cx.config, pods.clone());
        Ok(Box::new(KubernetesSandbox { pods, executors, containers: Mutex::default() }))
    }
}

#[async_trait]
impl Sandbox for KubernetesSandbox {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let (claim, worker) = self.pods.claim(spec).await?;
        worker.open(spec, Box::new(claim)).await
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        let pool = pools::choose(&self.pods.pools, spec)?;
        let mut containers = self.containers.lock().await;
        if !containers.contains_key(pool) {
            let pods = self.pods.clone();
            let name = pool.to_owned();
            let lookup = async move { pools::container(&pods.settings.api, &name).await };
            containers.insert(pool.into(), cleanup_runtime::get()?.spawn(lookup).await??);
        }
        pools::check_size(pool, &containers[pool], spec)
    }

    fn runs_images(&self) -> bool {
        self.pods.pools.values().any(|pool| pool.image.is_some())
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.wrap(local)
    }
}

impl Pods {
    async fn claim(&self, spec: &SandboxSpec) -> Result<(Claim, WorkerClient)> {
        let pool = pools::choose(&self.pools, spec)?;
        let (claim, address) = Claim::new(&self.settings, pool).await?;
        let mut worker = self.router.clone();
        worker.set_header("x-sandbox-id", &address.name)?;
        if let Some(ip) = &address.ip {
            worker.set_header("x-sandbox-pod-ip", ip)?;
        }
        worker.derive_token(&self.shared_token).await?;
        Ok((claim, worker))
    }
}

#[async_trait]
impl Dispatcher for Pods {
    async fn dispatch(&self, request: &Request) -> Result<Bytes> {
        let (claim, worker) = self.claim(&SandboxSpec::default()).await?;
        let response = worker.call(request).await;
        Box::new(claim).release().await;
        response
    }

    /// Completions go to a pool without `network`.
    fn is_offline(&self) -> bool {
        true
    }
}

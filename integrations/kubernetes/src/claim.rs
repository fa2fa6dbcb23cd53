//! A claim on a pod, from its creation to its deletion.
//!
//! One task on the [`cleanup_runtime`] creates, renews and deletes each claim. The claim's holder
//! only tells it when to stop, so no cancellation can come between creation and deletion.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use chrono::{SecondsFormat, Utc};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use rlcore::{Json, bad_input, ensure_input, text, token};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use worker::client::Lease;

use crate::api::{self, ApiClient, Objects};
use crate::cleanup_runtime;

const KIND: &str = "SandboxClaim";

/// The reasons for `Ready=False` that only a change to the cluster's objects can cure.
const MISCONFIGURED: [&str; 5] = [
    "WarmPoolNotFound",
    "TemplateNotFound",
    "InvalidMetadata",
    "EnvVarsInjectionRejected",
    "VolumeClaimTemplatesError",
];
/// Those after which this claim will never be ready, though another may.
const FAILED: [&str; 4] = ["ClaimExpired", "SandboxExpired", "PodFailed", "PodSucceeded"];

/// What every claim of a sandbox has in common.
pub(crate) struct ClaimSettings {
    pub api: ApiClient,
    /// How long a pod may take to be ready.
    pub ready_timeout: Duration,
    /// How long a claim outlasts its last renewal.
    pub lease: Duration,
}

/// Dropping it releases the claim.
pub(crate) struct Claim {
    held: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

/// What the router needs to find a pod.
pub(crate) struct PodAddress {
    /// Of the `Sandbox` object, which is not the claim's if it comes from the pool.
    pub name: String,
    pub ip: Option<String>,
}

struct ClaimTask {
    settings: Arc<ClaimSettings>,
    pool: String,
    name: String,
}

impl Claim {
    /// Claims a pod of `pool`, and waits until it is ready.
    pub async fn new(settings: &Arc<ClaimSettings>, pool: &str) -> Result<(Self, PodAddress)> {
        // The controller may name a pod or a service after it, and those get 63 characters.
        let name = format!("temper-{}", &token::fresh()?[..32]);
        let task = ClaimTask { settings: settings.clone(), pool: pool.into(), name };
        let (held, holder) = oneshot::channel();
        let (ready, address) = oneshot::channel();
        let (report, released) = oneshot::channel();
        cleanup_runtime::spawn(async move {
            if let Err(error) = task.run(holder, ready).await {
                tracing::warn!("the claim {} is left to expire: {error:#}", task.name);
            }
            let _ = report.send(());
        })?;
        let address = address.await.context("the process is ending")?;
        let address = address.with_context(|| format!("cannot get a pod of the pool `{pool}`"))?;
        Ok((Self { held, released }, address))
    }
}

#[async_trait]
impl Lease for Claim {
    /// Returns once the claim has been deleted, or has been left to expire. Neither is a reason to
    /// lose an episode.
    async fn release(self: Box<Self>) {
        drop(self.held);
        let _ = self.released.await;
    }
}

impl ClaimTask {
    async fn run(
        &self,
        holder: oneshot::Receiver<()>,
        ready: oneshot::Sender<Result<PodAddress>>,
    ) -> Result<()> {
        // Never cancelled, or the claim could be created after its deletion.
        match self.create().await {
            // It may exist all the same.
            Err(error) => drop(ready.send(Err(error))),
            Ok(()) => {
                let hold = async {
                    let _ = ready.send(self.wait_for_pod().await);
                    std::future::pending().await
                };
                tokio::select! {
                    _ = holder => {}
                    () = cleanup_runtime::exiting() => {}
                    () = self.renew() => {}
                    () = hold => {}
                }
            }
        }
        let delete = |claims: Objects| async move {
            claims.delete(&self.name, &DeleteParams::default()).await
        };
        self.settings.api.call(KIND, delete).await.map(drop)
    }

    async fn create(&self) -> Result<()> {
        let spec = json!({ "warmPoolRef": { "name": self.pool }, "lifecycle": self.lifecycle() });
        let resource = api::resource(KIND);
        let mut claim = DynamicObject::new(&self.name, &resource).data(json!({ "spec": spec }));
        claim.labels_mut().insert("app.kubernetes.io/managed-by".into(), "temper".into());
        let claim = &claim;
        let create = |claims: Objects| async move {
            match claims.create(&PostParams::default(), claim).await {
                // The name is unique, so this is from an attempt of ours whose response was lost.
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                result => result.map(drop),
            }
        };
        ensure_input!(
            self.settings.api.call(KIND, create).await?.is_some(),
            "the cluster has no namespace `{}`, or no sandboxclaims of {}. Install agent-sandbox \
             with its extensions, and apply experiments/kubernetes",
            self.settings.api.namespace,
            resource.api_version
        );
        Ok(())
    }

    async fn wait_for_pod(&self) -> Result<PodAddress> {
        let started = Instant::now();
        let mut pause = Duration::from_millis(10);
        loop {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(1));
            let claim = self.settings.api.get(KIND, &self.name).await?;
            let status = &claim.context("someone else has deleted the claim")?["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|one| one["type"] == "Ready").unwrap_or(&Json::Null);
            let sandbox = &status["sandbox"];
            if let Some(name) = sandbox["name"].as_str().filter(|_| ready["status"] == "True") {
                let ip = sandbox["podIPs"][0].as_str().map(String::from);
                return Ok(PodAddress { name: name.into(), ip });
            }
            let reason = ready["reason"].as_str().unwrap_or_default();
            let message = match ready["message"].as_str() {
                None if reason.is_empty() => "no status. Is agent-sandbox's controller up?".into(),
                text => format!("{reason}: {}", text::excerpt(text.unwrap_or_default())),
            };
            if MISCONFIGURED.contains(&reason) {
                return Err(bad_input!("{message}. Check the pool and its template"));
            } else if FAILED.contains(&reason) {
                bail!(message);
            } else if started.elapsed() >= self.settings.ready_timeout {
                let seconds = self.settings.ready_timeout.as_secs_f64();
                bail!("none was ready in {seconds} s (`ready_seconds`): {message}");
            }
        }
    }

    /// Never returns.
    async fn renew(&self) {
        loop {
            sleep(self.settings.lease / 4).await;
            let change = &Patch::Merge(json!({ "spec": { "lifecycle": self.lifecycle() } }));
            let patch = |claims: Objects| async move {
                claims.patch(&self.name, &PatchParams::default(), change).await
            };
            if let Err(error) = self.settings.api.call(KIND, patch).await {
                tracing::warn!("cannot renew the claim {}: {error:#}", self.name);
            }
        }
    }

    fn lifecycle(&self) -> Json {
        let end = (Utc::now() + self.settings.lease).to_rfc3339_opts(SecondsFormat::Secs, true);
        json!({ "shutdownTime": end, "shutdownPolicy": "Delete" })
    }
}

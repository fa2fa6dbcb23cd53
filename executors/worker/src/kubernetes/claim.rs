//! A claim on a pod, from its creation to its deletion.
//!
//! One task on the [`steward`]'s thread leads each claim through its whole life. Its holder only
//! tells it when to end, so no cancellation can come between a claim's creation and its deletion.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use chrono::{SecondsFormat, Utc};
use rlcore::{Json, bad_input, text, token};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::api::{Api, VERSION};
use super::steward;
use crate::client::Tenancy;

/// The reasons for `Ready=False` that only a change to the cluster's objects can cure.
const MISCONFIGURED: [&str; 5] = [
    "WarmPoolNotFound",
    "TemplateNotFound",
    "InvalidMetadata",
    "EnvVarsInjectionRejected",
    "VolumeClaimTemplatesError",
];
/// Those after which this claim will never be ready, though another may.
const OVER: [&str; 4] = ["ClaimExpired", "SandboxExpired", "PodFailed", "PodSucceeded"];

/// What every claim of a sandbox has in common.
pub(super) struct Terms {
    pub(super) api: Api,
    /// How long a pod may take to be ready.
    pub(super) patience: Duration,
    /// How long a claim outlasts its last renewal.
    pub(super) lease: Duration,
}

/// Dropping it releases the claim.
pub(super) struct Claim {
    held: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

/// What the router needs to find a pod.
pub(super) struct Address {
    /// Of the `Sandbox` object, which is not the claim's if it comes from the pool.
    pub(super) name: String,
    pub(super) ip: Option<String>,
}

struct Life {
    terms: Arc<Terms>,
    pool: String,
    name: String,
}

impl Claim {
    /// Claims a pod of `pool`, and waits until it is ready.
    pub(super) async fn new(terms: &Arc<Terms>, pool: &str) -> Result<(Self, Address)> {
        // The controller may name a pod or a service after it, and those get 63 characters.
        let name = format!("temper-{}", &token::fresh()?[..32]);
        let life = Life { terms: terms.clone(), pool: pool.into(), name };
        let ((held, holder), (ready, address)) = (oneshot::channel(), oneshot::channel());
        let (report, released) = oneshot::channel();
        steward::spawn(async move {
            if let Err(error) = life.lead(holder, ready).await {
                tracing::warn!("the claim {} is left to expire: {error:#}", life.name);
            }
            let _ = report.send(());
        })?;
        let address = address.await.context("the process is ending")?;
        let address = address.with_context(|| format!("cannot get a pod of the pool `{pool}`"))?;
        Ok((Self { held, released }, address))
    }

    /// Returns once the claim has been deleted, or has been left to expire. Neither is a reason to
    /// lose an episode.
    pub(super) async fn release(self) {
        drop(self.held);
        let _ = self.released.await;
    }
}

#[async_trait]
impl Tenancy for Claim {
    async fn end(self: Box<Self>) -> Result<()> {
        self.release().await;
        Ok(())
    }
}

impl Life {
    async fn lead(
        &self,
        holder: oneshot::Receiver<()>,
        ready: oneshot::Sender<Result<Address>>,
    ) -> Result<()> {
        let api = &self.terms.api;
        // Never cut short, or the claim could arrive after its deletion.
        match api.create("sandboxclaims", &self.object()).await {
            // It may exist all the same.
            Err(error) => drop(ready.send(Err(error))),
            Ok(()) => {
                let hold = async {
                    let _ = ready.send(self.address().await);
                    std::future::pending().await
                };
                tokio::select! {
                    _ = holder => {}
                    () = steward::ending() => {}
                    () = self.renew() => {}
                    () = hold => {}
                }
            }
        }
        api.delete(&self.path()).await
    }

    async fn address(&self) -> Result<Address> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(1));
            let claim = self.terms.api.get(&self.path()).await?;
            let status = &claim.context("someone else has deleted the claim")?["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|one| one["type"] == "Ready").unwrap_or(&Json::Null);
            let sandbox = &status["sandbox"];
            if let Some(name) = sandbox["name"].as_str().filter(|_| ready["status"] == "True") {
                let ip = sandbox["podIPs"][0].as_str().map(String::from);
                return Ok(Address { name: name.into(), ip });
            }
            let reason = ready["reason"].as_str().unwrap_or_default();
            let said = match ready["message"].as_str() {
                None if reason.is_empty() => "no status. Is agent-sandbox's controller up?".into(),
                message => format!("{reason}: {}", text::excerpt(message.unwrap_or_default())),
            };
            if MISCONFIGURED.contains(&reason) {
                return Err(bad_input!("{said}. See to the pool and its template"));
            } else if OVER.contains(&reason) {
                bail!(said);
            } else if started.elapsed() >= self.terms.patience {
                let seconds = self.terms.patience.as_secs_f64();
                bail!("none was ready in {seconds} s (`ready_seconds`): {said}");
            }
        }
    }

    /// Never returns.
    async fn renew(&self) {
        loop {
            sleep(self.terms.lease / 4).await;
            let change = json!({ "spec": { "lifecycle": self.lifecycle() } });
            if let Err(error) = self.terms.api.patch(&self.path(), &change).await {
                tracing::warn!("cannot renew the claim {}: {error:#}", self.name);
            }
        }
    }

    fn path(&self) -> String {
        format!("sandboxclaims/{}", self.name)
    }

    fn object(&self) -> Json {
        json!({
            "apiVersion": VERSION,
            "kind": "SandboxClaim",
            "metadata": {
                "name": self.name,
                "labels": { "app.kubernetes.io/managed-by": "temper" },
            },
            "spec": { "warmPoolRef": { "name": self.pool }, "lifecycle": self.lifecycle() },
        })
    }

    fn lifecycle(&self) -> Json {
        let end = (Utc::now() + self.terms.lease).to_rfc3339_opts(SecondsFormat::Secs, true);
        json!({ "shutdownTime": end, "shutdownPolicy": "Delete" })
    }
}

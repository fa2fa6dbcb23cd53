//! One server: validating it, loading adapters on it, and checking its health.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::anyhow;
use reqwest::RequestBuilder;
use rlcore::text::excerpt;
use rlcore::{Request, Template, bad_input};
use serde::Deserialize;
use serde_json::json;
use temper_http::AttemptError;
use tokio::sync::{Mutex, Notify};

use super::adapters::AdapterVersion;
use super::dialect::{Dialect, ModelInfo, RawCompletion, ServerInfo};
use crate::http::{Http, Response};

const MODELS: &str = "/v1/models";

/// What the requests to every server share.
pub(super) struct Client {
    pub dialect: Dialect,
    pub http: Http,
    pub template: Arc<dyn Template>,
    /// `model.name`.
    pub model: String,
    pub served_as: Option<String>,
    /// A completion has no timeout. So while requests wait, a health check lists the models now
    /// and then, and the server is down if that takes longer than this.
    pub health_timeout: Duration,
}

#[derive(Default)]
pub(super) struct Server {
    url: String,
    /// Locked while it is filled, so that a step's requests load an adapter once.
    cache: Mutex<Cache>,
    /// Rises whenever the server may have been restarted.
    epoch: AtomicU64,
    /// Held by the one request that runs the health checks.
    health_checker: Mutex<()>,
    /// Tells all waiting requests of a timeout.
    timed_out: Notify,
}

#[derive(Default)]
struct Cache {
    epoch: u64,
    info: Option<ModelInfo>,
    loaded: Vec<Weak<AdapterVersion>>,
}

#[derive(Deserialize)]
struct Models {
    data: Vec<ModelInfo>,
}

impl Server {
    pub fn new(url: &str) -> Arc<Self> {
        Arc::new(Self { url: crate::http::root(url).into(), ..Self::default() })
    }

    /// With no `version`, it samples from the base model.
    pub async fn sample(
        &self,
        client: &Client,
        request: &Request,
        version: Option<&Arc<AdapterVersion>>,
    ) -> Result<RawCompletion, AttemptError> {
        let epoch = self.epoch.load(Ordering::Relaxed);
        let result = tokio::select! {
            biased;
            result = self.generate(client, request, version) => result,
            () = self.timed_out.notified() => Err(AttemptError::Down(anyhow!("it has stopped answering"))),
            error = self.check_health(client) => Err(error),
        };
        if matches!(result, Err(AttemptError::Down(_))) {
            self.invalidate(epoch);
        }
        result
    }

    async fn generate(
        &self,
        client: &Client,
        request: &Request,
        version: Option<&Arc<AdapterVersion>>,
    ) -> Result<RawCompletion, AttemptError> {
        let mut is_retry = false;
        loop {
            let (epoch, info) = self.prepare(client, version).await?;
            client.dialect.check_temperature(&info, &request.sampling)?;
            let room = info.max_model_len.unwrap_or(usize::MAX).saturating_sub(request.ids.len());
            if room == 0 {
                return Ok(RawCompletion::default());
            }
            let adapter = version.map(|version| version.name.as_str());
            let response = self.request_completion(client, &info, adapter, request, room).await?;
            if !client.dialect.lacks_adapter(&response) {
                return client.dialect.read(&response);
            }
            self.invalidate(epoch);
            if std::mem::replace(&mut is_retry, true) {
                let advice = "it lost the adapter at once. List each server, not a load balancer";
                return Err(AttemptError::Down(response.error().context(advice)));
            }
        }
    }

    async fn prepare(
        &self,
        client: &Client,
        version: Option<&Arc<AdapterVersion>>,
    ) -> Result<(u64, ModelInfo), AttemptError> {
        let mut cache = self.cache.lock().await;
        let epoch = self.epoch.load(Ordering::Relaxed);
        if cache.epoch != epoch {
            *cache = Cache { epoch, ..Cache::default() };
        }
        let info = match cache.info.clone() {
            Some(info) => info,
            None => cache.info.insert(self.validate(client).await?).clone(),
        };
        let Some(version) = version else {
            if let Some(adapter) = info.adapter.as_deref().map(excerpt) {
                let advice = "and the base model is asked for. Start it without an adapter";
                return Err(bad_input!("it serves the adapter {adapter}, {advice}").into());
            }
            return Ok((epoch, info));
        };
        let wanted = Arc::downgrade(version);
        if !cache.loaded.iter().any(|loaded| loaded.ptr_eq(&wanted)) {
            self.load(client, version).await?;
            cache.loaded.retain(|loaded| loaded.strong_count() > 0);
            cache.loaded.push(wanted);
        }
        Ok((epoch, info))
    }

    /// Refuses a server whose completions would spoil the run unnoticed.
    async fn validate(&self, client: &Client) -> Result<ModelInfo, AttemptError> {
        let Client { dialect, http, model, served_as, .. } = client;
        let Models { mut data } = self.send(client, http.get(&self.url, MODELS)).await?.read()?;
        data.retain(|info| info.parent.is_none());
        let is_ours = |info: &&ModelInfo| match served_as {
            Some(name) => info.id == *name,
            None => {
                info.root.iter().chain([&info.id]).any(|name| base_name(name) == base_name(model))
            }
        };
        let info = data.iter().find(is_ours).ok_or_else(|| {
            let names = Vec::from_iter(data.iter().map(|info| info.id.as_str())).join("`, `");
            bad_input!(
                "it serves `{}`, not `{}`. If that is the same model, set `{}.model` to that name",
                excerpt(&names),
                served_as.as_ref().unwrap_or(model),
                dialect.table()
            )
        })?;
        let response =
            self.request_completion(client, info, None, &dialect.probe(), usize::MAX).await?;
        if !dialect.passes_probe(&dialect.read(&response)?.logprobs) {
            let flags = dialect.logprob_flags();
            return Err(bad_input!("its log-probs ignore the temperature. Start it {flags}").into());
        }
        let mut info = info.clone();
        if *dialect == Dialect::Sglang {
            let response = self.send(client, http.get(&self.url, "/server_info")).await?;
            info.max_model_len = Some(response.read::<ServerInfo>()?.max_req_input_len);
        }
        Ok(info)
    }

    async fn load(&self, client: &Client, version: &AdapterVersion) -> Result<(), AttemptError> {
        let Client { dialect, http, .. } = client;
        version.add_holder(&self.url);
        let body =
            json!({ "lora_name": version.name, "lora_path": version.path.to_string_lossy() });
        let response = self.send(client, http.post(&self.url, dialect.load_route(), &body)).await?;
        let says = |words| response.message.contains(words);
        let refused = |error: anyhow::Error| {
            let path = version.path.display();
            let flags = dialect.load_flags();
            let table = dialect.table();
            AttemptError::Final(error.context(format!(
                "it cannot load {path}. It must see `{table}.folder` under that path, and {flags}"
            )))
        };
        match response.check() {
            // No other adapter has this name, so an earlier try has succeeded.
            Err(AttemptError::Final(_)) if says("already") => Ok(()),
            Err(AttemptError::Final(error)) => Err(refused(error)),
            // vLLM reports an adapter that is too large as a failure of its own.
            Err(AttemptError::Down(error)) if says("max_lora_rank") => Err(refused(error)),
            other => other,
        }
    }

    async fn request_completion(
        &self,
        client: &Client,
        info: &ModelInfo,
        adapter: Option<&str>,
        request: &Request,
        room: usize,
    ) -> Result<Response, AttemptError> {
        let Client { dialect, http, template, .. } = client;
        let max_tokens = request.sampling.max_new_tokens.min(room);
        let body = dialect.body(info, adapter, request, max_tokens, &template.stop_tokens());
        let post = http.post(&self.url, dialect.sample_route(), &body);
        // As JSON values, a prompt takes several times the memory.
        drop(body);
        self.send(client, post).await
    }

    /// Ends only if a health check times out.
    async fn check_health(&self, client: &Client) -> AttemptError {
        let _only = self.health_checker.lock().await;
        loop {
            tokio::time::sleep(client.health_timeout / 3).await;
            let check = client.http.get(&self.url, MODELS).timeout(client.health_timeout);
            match self.send(client, check).await {
                Err(error) if is_timeout(&error) => return error,
                // One that is stopping takes no new connection, and still finishes its work.
                _ => {}
            }
        }
    }

    async fn send(
        &self,
        client: &Client,
        request: RequestBuilder,
    ) -> Result<Response, AttemptError> {
        let result = client.http.send(request).await;
        if result.as_ref().is_err_and(is_timeout) {
            self.timed_out.notify_waiters();
        }
        result
    }

    /// Drops the cache of `epoch`, unless another request has done so.
    fn invalidate(&self, epoch: u64) {
        self.epoch.fetch_max(epoch + 1, Ordering::Relaxed);
    }
}

fn is_timeout(error: &AttemptError) -> bool {
    matches!(error, AttemptError::Down(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout))
}

/// The last part of a path or a Hub id.
fn base_name(name: &str) -> String {
    name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default().to_lowercase()
}

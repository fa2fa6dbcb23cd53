//! One server: checking that it suits the run, giving it adapters, and noticing that it has gone.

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

use super::dialect::{Card, Dialect, Drawn, ServerInfo};
use super::http::{Http, Reply};
use super::versions::Version;

const MODELS: &str = "/v1/models";

/// Our side of every exchange.
pub(super) struct Client {
    pub dialect: Dialect,
    pub http: Http,
    pub template: Arc<dyn Template>,
    /// `model.name`.
    pub model: String,
    pub served_as: Option<String>,
    /// A long answer may take any time. So while requests wait, the server is asked for its models
    /// now and then, and it is down if that takes longer than this.
    pub silence: Duration,
}

#[derive(Default)]
pub(super) struct Server {
    url: String,
    /// Locked while it is found out, so that a step's requests load an adapter once.
    known: Mutex<Known>,
    /// Rises whenever the server may have been restarted.
    life: AtomicU64,
    /// Held by the one request that takes the pulse.
    watcher: Mutex<()>,
    /// Tells all waiting requests of a timeout.
    silent: Notify,
}

#[derive(Default)]
struct Known {
    life: u64,
    card: Option<Card>,
    loaded: Vec<Weak<Version>>,
}

#[derive(Deserialize)]
struct Models {
    data: Vec<Card>,
}

impl Server {
    /// `url` may end in `/v1`, as `temper serve` prints it.
    pub fn at(url: &str) -> Arc<Self> {
        Arc::new(Self { url: url.strip_suffix("/v1").unwrap_or(url).into(), ..Self::default() })
    }

    /// With no `version`, the base model answers.
    pub async fn sample(
        &self,
        client: &Client,
        request: &Request,
        version: Option<&Arc<Version>>,
    ) -> Result<Drawn, AttemptError> {
        let life = self.life.load(Ordering::Relaxed);
        let result = tokio::select! {
            biased;
            result = self.draw(client, request, version) => result,
            () = self.silent.notified() => Err(AttemptError::Down(anyhow!("it has stopped answering"))),
            miss = self.watch(client) => Err(miss),
        };
        if matches!(result, Err(AttemptError::Down(_))) {
            self.forget(life);
        }
        result
    }

    async fn draw(
        &self,
        client: &Client,
        request: &Request,
        version: Option<&Arc<Version>>,
    ) -> Result<Drawn, AttemptError> {
        let mut is_repeat = false;
        loop {
            let (life, card) = self.prepare(client, version).await?;
            client.dialect.check_temperature(&card, &request.sampling)?;
            let room = card.max_model_len.unwrap_or(usize::MAX).saturating_sub(request.ids.len());
            if room == 0 {
                return Ok(Drawn::default());
            }
            let adapter = version.map(|version| version.name.as_str());
            let reply = self.ask(client, &card, adapter, request, room).await?;
            if !client.dialect.lacks_adapter(&reply) {
                return client.dialect.read(&reply);
            }
            self.forget(life);
            if std::mem::replace(&mut is_repeat, true) {
                let advice = "it lost the adapter at once. List each server, not a load balancer";
                return Err(AttemptError::Down(reply.error().context(advice)));
            }
        }
    }

    async fn prepare(
        &self,
        client: &Client,
        version: Option<&Arc<Version>>,
    ) -> Result<(u64, Card), AttemptError> {
        let mut known = self.known.lock().await;
        let life = self.life.load(Ordering::Relaxed);
        if known.life != life {
            *known = Known { life, ..Known::default() };
        }
        let card = match known.card.clone() {
            Some(card) => card,
            None => known.card.insert(self.vet(client).await?).clone(),
        };
        let Some(version) = version else {
            if let Some(adapter) = card.adapter.as_deref().map(excerpt) {
                let advice = "and the base model is asked for. Start it without an adapter";
                return Err(bad_input!("it serves the adapter {adapter}, {advice}").into());
            }
            return Ok((life, card));
        };
        let wanted = Arc::downgrade(version);
        if !known.loaded.iter().any(|loaded| loaded.ptr_eq(&wanted)) {
            self.load(client, version).await?;
            known.loaded.retain(|loaded| loaded.strong_count() > 0);
            known.loaded.push(wanted);
        }
        Ok((life, card))
    }

    /// Refuses a server whose answers would spoil the run unnoticed.
    async fn vet(&self, client: &Client) -> Result<Card, AttemptError> {
        let Client { dialect, http, model, served_as, .. } = client;
        let Models { mut data } = self.send(client, http.get(&self.url, MODELS)).await?.read()?;
        data.retain(|card| card.parent.is_none());
        let is_ours = |card: &&Card| match served_as {
            Some(name) => card.id == *name,
            None => card.root.iter().chain([&card.id]).any(|name| leaf(name) == leaf(model)),
        };
        let card = data.iter().find(is_ours).ok_or_else(|| {
            let names = Vec::from_iter(data.iter().map(|card| card.id.as_str())).join("`, `");
            bad_input!(
                "it serves `{}`, not `{}`. If that is the same model, set `{}.model` to that name",
                excerpt(&names),
                served_as.as_ref().unwrap_or(model),
                dialect.table()
            )
        })?;
        let reply = self.ask(client, card, None, &dialect.probe(), usize::MAX).await?;
        if !dialect.passes_probe(&dialect.read(&reply)?.logprobs) {
            let flags = dialect.logprob_flags();
            return Err(bad_input!("its log-probs ignore the temperature. Start it {flags}").into());
        }
        let mut card = card.clone();
        if *dialect == Dialect::Sglang {
            let reply = self.send(client, http.get(&self.url, "/server_info")).await?;
            card.max_model_len = Some(reply.read::<ServerInfo>()?.max_req_input_len);
        }
        Ok(card)
    }

    async fn load(&self, client: &Client, version: &Version) -> Result<(), AttemptError> {
        let Client { dialect, http, .. } = client;
        version.lend_to(&self.url);
        let body =
            json!({ "lora_name": version.name, "lora_path": version.path.to_string_lossy() });
        let reply = self.send(client, http.post(&self.url, dialect.load_route(), &body)).await?;
        let says = |words| reply.complaint.contains(words);
        let refused = |error: anyhow::Error| {
            let (path, flags) = (version.path.display(), dialect.load_flags());
            let table = dialect.table();
            AttemptError::Final(error.context(format!(
                "it cannot load {path}. It must see `{table}.folder` under that path, and {flags}"
            )))
        };
        match reply.check() {
            // No other adapter has this name, so an earlier try has succeeded.
            Err(AttemptError::Final(_)) if says("already") => Ok(()),
            Err(AttemptError::Final(error)) => Err(refused(error)),
            // vLLM reports an adapter that is too large as a failure of its own.
            Err(AttemptError::Down(error)) if says("max_lora_rank") => Err(refused(error)),
            other => other,
        }
    }

    async fn ask(
        &self,
        client: &Client,
        card: &Card,
        adapter: Option<&str>,
        request: &Request,
        room: usize,
    ) -> Result<Reply, AttemptError> {
        let Client { dialect, http, template, .. } = client;
        let max_tokens = request.sampling.max_new_tokens.min(room);
        let body = dialect.body(card, adapter, request, max_tokens, &template.stop_tokens());
        let post = http.post(&self.url, dialect.sample_route(), &body);
        // As JSON values, a prompt takes several times the memory.
        drop(body);
        self.send(client, post).await
    }

    /// Ends only if the server falls silent.
    async fn watch(&self, client: &Client) -> AttemptError {
        let _only = self.watcher.lock().await;
        loop {
            tokio::time::sleep(client.silence / 3).await;
            let pulse = client.http.get(&self.url, MODELS).timeout(client.silence);
            match self.send(client, pulse).await {
                Err(miss) if is_timeout(&miss) => return miss,
                // One that is stopping takes no new connection, and still finishes its work.
                _ => {}
            }
        }
    }

    async fn send(&self, client: &Client, request: RequestBuilder) -> Result<Reply, AttemptError> {
        let result = client.http.send(request).await;
        if result.as_ref().is_err_and(is_timeout) {
            self.silent.notify_waiters();
        }
        result
    }

    /// Drops what was known in `life`, unless another request has done so.
    fn forget(&self, life: u64) {
        self.life.fetch_max(life + 1, Ordering::Relaxed);
    }
}

fn is_timeout(miss: &AttemptError) -> bool {
    matches!(miss, AttemptError::Down(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout))
}

/// The last part of a path or a Hub id.
fn leaf(name: &str) -> String {
    name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default().to_lowercase()
}

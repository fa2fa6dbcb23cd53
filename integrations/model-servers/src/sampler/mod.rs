//! `sampler.use = "vllm"` and `"sglang"`: sampling on servers that load our adapters from a folder.

mod adapters;
mod dialect;
mod server;
mod settings;
mod stopping;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Adapter, Completion, Request, Sampler, Stop, Weights, ensure_input};
use temper_http::fleet::Fleet;

use self::adapters::{AdapterStore, AdapterVersion};
use self::server::{Client, Server};

struct RemoteSampler {
    shared: Arc<Shared>,
    /// `None` is the base model. A request keeps the version that it started with.
    current: Mutex<Option<Arc<AdapterVersion>>>,
}

/// What a sampler has in common with those pinned from it.
struct Shared {
    fleet: Fleet,
    client: Client,
    servers: Mutex<HashMap<String, Arc<Server>>>,
    store: Arc<AdapterStore>,
    reference: Option<Arc<AdapterVersion>>,
}

#[async_trait]
impl Sampler for RemoteSampler {
    async fn sample(&self, mut request: Request) -> Result<Completion> {
        ensure_input!(!request.ids.is_empty(), "the prompt has no tokens");
        ensure_input!(
            request.grammar.is_none(),
            "a server's completions cannot be held to a grammar. Set `sampler.use` to `local`"
        );
        let Shared { fleet, client, servers, reference, .. } = &*self.shared;
        let version = match request.weights {
            Weights::Reference => reference.clone(),
            Weights::Base => None,
            _ => lock(&self.current).clone(),
        };
        let number = version.as_ref().map_or(0, |version| version.number);
        request.sampling.max_new_tokens =
            stopping::max_new_tokens(&request, client.template.as_ref());
        if request.sampling.max_new_tokens == 0 {
            return Ok(Completion::new(Vec::new(), Vec::new(), number, Stop::Length));
        }
        let request = &request;
        let version = version.as_ref();
        let attempt = |url: String| {
            let server =
                lock(servers).entry(url).or_insert_with_key(|url| Server::new(url)).clone();
            async move { server.sample(client, request, version).await }
        };
        let raw = fleet.call(request.group.or(request.conversation), attempt).await?;
        stopping::complete(raw, request, client.template.as_ref(), number)
    }

    /// Only writes the adapter. Each server loads it when it is first asked to sample from it.
    async fn load(&self, adapter: &Adapter, version: u64) -> Result<()> {
        let version = self.shared.store.write(adapter, version)?;
        *lock(&self.current) = Some(version);
        Ok(())
    }

    fn has_own_weights(&self) -> bool {
        true
    }

    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        let current = Mutex::new(lock(&self.current).clone());
        Some(Arc::new(Self { shared: self.shared.clone(), current }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

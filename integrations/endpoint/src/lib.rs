//! The policy behind OpenAI's chat API: for any client, and as an env for an outside agent. For
//! training runs on other machines, it stands behind vLLM's API too.
//!
//! A binary gets `env.use = "outside"` with `use temper_endpoint as _;`. This crate never depends
//! on burn.

mod adapters;
mod chat;
mod completion;
mod engine;
mod error;
mod http;
mod outside;
mod session;
mod vllm;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};
use rlcore::{Chat, Config, Sampler, Seed, Template};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub use self::adapters::Adapters;
use self::engine::Engine;
use self::http::{Endpoint, Inbox, PendingRequest};
use self::session::Session;

/// Larger requests are served on another thread, so that rendering them holds up no other client, and
/// one at a time, so that their memory does not add up.
const HUGE_BYTES: usize = 1 << 20;

/// An OpenAI-compatible endpoint with one bearer token. It is opened before the model is loaded, and
/// requests wait until [`Server::run`].
pub struct Server {
    endpoint: Endpoint,
    inbox: Inbox,
    token: String,
}

impl Server {
    /// Listens at `HOST:PORT`, and calls its model `name`. With no `token`, it makes one up.
    pub async fn open(listen: &str, name: &str, token: Option<String>) -> Result<Self> {
        let token = token.map_or_else(rlcore::token::fresh, Ok)?;
        let endpoint = Endpoint::open(listen, name, chat::routes().merge(vllm::routes())).await?;
        Ok(Self { inbox: endpoint.register_token(&token), endpoint, token })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// The only API key that it takes.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Has vLLM's routes respond from now on, `train.concurrency` requests at a time. Until the
    /// first call, which alone counts, they say that the model is being loaded.
    pub fn offer_completions(
        &self,
        config: &Config,
        sampler: Arc<dyn Sampler>,
        template: Arc<dyn Template>,
        adapters: Option<Adapters>,
    ) {
        self.endpoint
            .shared
            .engine
            .get_or_init(|| Engine::new(config, sampler, template, adapters));
    }

    /// Answers chat requests, `train.concurrency` at a time, until the future is dropped.
    pub async fn run(
        mut self,
        config: &Config,
        sampler: Arc<dyn Sampler>,
        template: Arc<dyn Template>,
    ) {
        let huge = Mutex::new(());
        let serve = async |(index, pending): (usize, PendingRequest)| {
            let chat_request = &pending.chat_request;
            let mut sampling = config.sampling.clone();
            sampling.temperature = chat_request.temperature.unwrap_or(sampling.temperature);
            sampling.top_p = chat_request.top_p.unwrap_or(sampling.top_p);
            sampling.max_new_tokens = chat_request.max_tokens.unwrap_or(sampling.max_new_tokens);
            let seed =
                chat_request.seed.map_or(Seed(config.seed).child("request", index as u64), Seed);
            let is_huge = chat_request.body_bytes > HUGE_BYTES;
            let (sampler, template) = (sampler.clone(), template.clone());
            let work = async move {
                let mut chat = Chat::alone(sampler.as_ref(), template.as_ref(), sampling, seed);
                chat.grammar.clone_from(&pending.chat_request.grammar);
                if let Err(error) = Session::new(chat).serve(pending).await {
                    tracing::warn!("a request failed: {error:#}");
                }
            };
            if !is_huge {
                return work.await;
            }
            let _guard = huge.lock().await;
            // After a panic there, the client is told that its request has ended.
            let _ = spawn_blocking(|| Handle::current().block_on(work)).await;
        };
        let requests = stream::poll_fn(|cx| self.inbox.requests.poll_recv(cx)).enumerate();
        requests.for_each_concurrent(config.train.concurrency, &serve).await;
    }
}

//! The policy behind OpenAI's chat API: for any client, and as an env for an outside agent.

mod http;
mod outside;
mod session;
mod wire;

use std::net::SocketAddr;

use anyhow::Result;
use futures::{StreamExt, stream};
use rlcore::{Chat, Config, Sampler, Seed, Template};

use self::http::{Ask, Endpoint, Line};
use self::session::Session;

/// Clients know a full context by these words, or by the error's code.
const TOO_LONG: &str = "This model's maximum context length is exceeded";

/// An OpenAI-compatible endpoint with one bearer token. It is opened before the model is loaded, and
/// requests wait until [`Server::run`].
pub struct Server {
    endpoint: Endpoint,
    line: Line,
    token: String,
}

impl Server {
    /// Listens at `HOST:PORT`, and calls its model `name`. With no `token`, it makes one up.
    pub async fn open(listen: &str, name: &str, token: Option<String>) -> Result<Self> {
        let token = token.map_or_else(http::fresh_token, Ok)?;
        let endpoint = Endpoint::open(listen, name).await?;
        Ok(Self { line: endpoint.admit(&token), endpoint, token })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// The only API key that it takes.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Answers requests, `train.concurrency` at a time, until the future is dropped.
    pub async fn run(mut self, config: &Config, sampler: &dyn Sampler, template: &dyn Template) {
        let answer = async |(index, ask): (usize, Ask)| {
            let (question, mut sampling) = (&ask.question, config.sampling.clone());
            sampling.temperature = question.temperature.unwrap_or(sampling.temperature);
            sampling.top_p = question.top_p.unwrap_or(sampling.top_p);
            sampling.max_new_tokens = question.max_tokens.unwrap_or(sampling.max_new_tokens);
            let seed = question.seed.map_or(Seed(config.seed).child("request", index as u64), Seed);
            let mut session = Session::new(Chat::alone(sampler, template, sampling, seed));
            if let Err(error) = session.serve(ask).await {
                tracing::warn!("a request failed: {error:#}");
            }
        };
        let asks = stream::poll_fn(|cx| self.line.asks.poll_recv(cx)).enumerate();
        asks.for_each_concurrent(config.train.concurrency, &answer).await;
    }
}

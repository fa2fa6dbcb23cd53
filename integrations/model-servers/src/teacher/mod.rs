//! A chat model behind an OpenAI-compatible API: Ollama, vLLM, llama.cpp or OpenRouter.

mod health;
mod ollama;
mod response;
mod server;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rlcore::Json;
use rlcore::config::{Format, Oai};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::health::Outage;
use self::health::{Attempts, Health};
use self::response::{Failure, Kind};
use self::server::Server;

/// Where a server gives no counts, a token is taken for this many bytes.
const TOKEN_BYTES: usize = 3;
/// OpenAI's newer models take the limit only under this name, which Ollama does not know.
const NEWER_LIMIT_KEY: &str = "max_completion_tokens";

/// The client. Its calls may overlap, and share one hold-back and one budget.
pub struct Teacher {
    settings: Oai,
    server: Server,
    state: Mutex<State>,
}

/// One user message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question<'a> {
    /// The message.
    pub text: &'a str,
    /// What the reply should satisfy. Not every server enforces it, so `text` must describe it too.
    pub schema: Option<&'a Json>,
    /// In place of `oai.max_tokens`.
    pub max_tokens: Option<usize>,
    /// Times `oai.temperature`.
    pub temperature_scale: f64,
}

/// What the teacher wrote.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// Without its reasoning. It may be empty.
    pub text: String,
    /// Whether it was cut at the token limit.
    pub truncated: bool,
}

/// A question that the server turned down, and would turn down again. Others may succeed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal {
    /// Whether the question and its reply would not fit the teacher's context.
    pub overflow: bool,
    /// The status and the server's words.
    pub message: String,
}

/// What has been asked of the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Requests that were sent.
    pub requests: u64,
    /// Those that failed and were sent again.
    pub retries: u64,
    /// In prompts and replies.
    pub tokens: u64,
}

/// The error when `oai.token_budget` is spent.
#[derive(Debug)]
pub struct BudgetSpent(u64);

struct State {
    health: Health,
    usage: Usage,
    /// The strictest that the server may take.
    format: Format,
    /// Whether a request in that format has succeeded.
    format_works: bool,
    limit_key: &'static str,
    /// OpenAI's reasoning models refuse any but their own.
    takes_temperature: bool,
}

impl Teacher {
    /// A client with the key from [`Oai::key`]. It sends nothing yet.
    pub fn new(settings: &Oai) -> Result<Self> {
        let state = State {
            health: Health::new(settings),
            usage: Usage::default(),
            format: settings.format,
            format_works: false,
            limit_key: "max_tokens",
            takes_temperature: true,
        };
        let server = Server::new(settings, Oai::key()?)?;
        Ok(Self { settings: settings.clone(), server, state: Mutex::new(state) })
    }

    /// Resumes an earlier process. Its usage counts, and since it reached the teacher, an outage
    /// is waited out from the first request on.
    pub fn resume(&self, earlier: Usage) {
        let mut state = self.state();
        state.usage = earlier;
        state.health.expect_outages();
    }

    /// Asks until the server replies or refuses. An error means that no question can succeed: the
    /// key or the model is wrong, an [`Outage`], or [`BudgetSpent`].
    pub async fn ask(&self, question: &Question<'_>) -> Result<Result<Reply, Refusal>> {
        let mut format = if question.schema.is_some() { self.state().format } else { Format::Text };
        let mut attempts = Attempts::new();
        let mut pauses = temper_http::backoff();
        loop {
            self.admit_request().await?;
            let State { limit_key, takes_temperature, .. } = *self.state();
            let mut body = self.body(question, format, limit_key);
            if let Some(body) = body.as_object_mut().filter(|_| !takes_temperature) {
                body.shift_remove("temperature");
            }
            let failure = match self.server.chat(&body).await {
                Ok((reply, tokens)) => {
                    self.succeeded(question, format, &reply, tokens);
                    return Ok(Ok(reply));
                }
                Err(failure) => failure,
            };
            if self.state().health.failed(&failure, &mut attempts, &self.server.name)? {
                self.state().usage.retries += 1;
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
                continue;
            }
            // The server may take the request in another form.
            let Failure { kind, message } = failure;
            let mut state = self.state();
            let is_about_request = matches!(kind, Kind::Rejected | Kind::Broken);
            if limit_key != NEWER_LIMIT_KEY && message.contains(NEWER_LIMIT_KEY) {
                state.limit_key = NEWER_LIMIT_KEY;
            } else if kind == Kind::Rejected && takes_temperature && message.contains("temperature")
            {
                if std::mem::take(&mut state.takes_temperature) {
                    tracing::info!("the teacher takes no `oai.temperature`, and uses its own");
                }
            } else if is_about_request && format != Format::Text && !state.format_works {
                tracing::debug!("the teacher refused {format:?} replies: {message}");
                format = if format == Format::Schema { Format::Json } else { Format::Text };
            } else {
                return Ok(Err(Refusal { overflow: kind == Kind::Overflow, message }));
            }
        }
    }

    /// Has Ollama unload the model from its GPU, and waits until it has.
    pub async fn unload(&self) -> Result<()> {
        self.server.unload(&self.settings.model).await
    }

    /// Whether the server is at Ollama's usual address on this machine.
    pub fn is_local_ollama(&self) -> bool {
        self.server.is_local_ollama()
    }

    /// Whether anything takes connections at its address.
    pub async fn is_listening(&self) -> bool {
        self.server.is_listening().await
    }

    /// Whether the last several requests have all failed.
    pub fn is_down(&self) -> bool {
        self.state().health.is_down()
    }

    /// The usage so far.
    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    /// Waits out the hold-back, checks the budget, and counts a request.
    async fn admit_request(&self) -> Result<()> {
        // Another request may be told to wait for longer meanwhile.
        let held_until = || self.state().health.held_until();
        while let Some(until) = held_until() {
            tokio::time::sleep_until(until).await;
        }
        Ok(self.state().usage.admit(self.settings.token_budget)?)
    }

    fn body(&self, question: &Question<'_>, format: Format, limit_key: &str) -> Json {
        let Oai { model, temperature, max_tokens, extra, .. } = &self.settings;
        let messages = [json!({ "role": "user", "content": question.text })];
        let temperature = temperature * question.temperature_scale;
        let mut body = json!({ "model": model, "messages": messages, "temperature": temperature });
        body[limit_key] = question.max_tokens.unwrap_or(*max_tokens).into();
        if format == Format::Schema {
            let schema = json!({ "name": "reply", "schema": question.schema, "strict": true });
            body["response_format"] = json!({ "type": "json_schema", "json_schema": schema });
            if self.server.is_openrouter() {
                // Otherwise it may pick a provider that ignores the schema.
                body["provider"] = json!({ "require_parameters": true });
            }
        } else if format == Format::Json {
            body["response_format"] = json!({ "type": "json_object" });
        }
        extra.iter().for_each(|(key, value)| body[key] = value.clone());
        body
    }

    fn succeeded(&self, question: &Question, format: Format, reply: &Reply, tokens: Option<u64>) {
        let limit = question.max_tokens.unwrap_or(self.settings.max_tokens);
        let written = if reply.truncated { limit } else { reply.text.len().div_ceil(TOKEN_BYTES) };
        let estimate = question.text.len().div_ceil(TOKEN_BYTES) + written;
        let mut state = self.state();
        state.usage.tokens = state.usage.tokens.saturating_add(tokens.unwrap_or(estimate as u64));
        state.health.succeeded();
        if question.schema.is_some() && !state.format_works {
            if format != state.format {
                let form = if format == Format::Json { "JSON mode" } else { "plain text" };
                tracing::info!("the teacher takes no JSON schema, so it is asked in {form}");
            }
            state.format = format;
            state.format_works = true;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Question<'a> {
    /// A question that is answered in free text.
    pub fn new(text: &'a str) -> Self {
        Self { text, schema: None, max_tokens: None, temperature_scale: 1.0 }
    }
}

impl Reply {
    /// A reply from its parts.
    pub fn new(text: String, truncated: bool) -> Self {
        Self { text, truncated }
    }
}

impl Refusal {
    /// That of a question which is too long.
    pub fn overflow(message: &str) -> Self {
        Self { overflow: true, message: message.into() }
    }
}

impl Usage {
    /// Counts a request, unless `budget` tokens have been spent. 0 is no limit.
    pub fn admit(&mut self, budget: u64) -> Result<(), BudgetSpent> {
        if budget > 0 && self.tokens >= budget {
            return Err(BudgetSpent(budget));
        }
        self.requests += 1;
        Ok(())
    }
}

impl fmt::Display for BudgetSpent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the teacher has spent its {} tokens. Raise `oai.token_budget` to go on", self.0)
    }
}

impl std::error::Error for BudgetSpent {}

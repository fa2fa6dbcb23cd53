//! Temper's data, tensor-free traits, plugin registry and config.
//!
//! This crate never depends on burn or on a tokenizer, so that environments and sandboxes build
//! without them.
//!
//! A [`TaskSource`] yields a [`Task`]. An [`Env`] rolls it out as an [`Episode`], talking to a
//! [`Sampler`] through a [`Chat`] and running code through an [`Executor`] in a [`Sandbox`]. Each
//! [`Reward`] scores the episode, and the episodes of one task form a [`Group`].

mod adapter;
#[doc(hidden)]
pub mod cache;
#[doc(hidden)]
pub mod caller;
mod chat;
pub mod compare;
pub mod config;
mod conversation_cache;
mod episode;
mod error;
mod executor;
pub mod fs;
mod local_model;
mod matrices;
mod message;
mod proof;
pub mod registry;
mod repetition;
mod rollout;
pub mod run;
mod sampler;
mod sandbox;
mod scorer;
mod seed;
pub mod signals;
mod task;
mod template;
pub mod text;
#[doc(hidden)]
pub mod token;
mod toolchains;
mod tools;

pub use adapter::{Adapter, SavedEmbeddings};
pub use chat::Chat;
pub use config::Config;
pub use conversation_cache::ConversationCache;
pub use episode::{Episode, Fault, Group, Segment, Timings, Trace, TraceId, Turn};
pub use error::{BadInput, NotFinite, unknown_name};
pub use executor::*;
pub use local_model::{LocalModel, LocalModels};
pub use matrices::{Matrices, Matrix};
pub use message::Message;
pub use proof::{Flaw, FlawCounts, Purpose};
pub use registry::{Context, Plugin};
#[doc(hidden)]
pub use repetition::Repetition;
pub use rollout::{BatchReward, Env, Prepared, Reward, Rollout, Runner, TaskSize};
pub use sampler::{Budget, Completion, Grammar, Request, Sampler, Sampling, Stop, Weights};
pub use sandbox::*;
pub use scorer::{Scorer, TokenLogprobs};
pub use seed::Seed;
pub use task::{OpenContext, Stateful, Task, TaskSource};
pub use template::{SURPLUS_TOKENS, Template, token_count};
pub use toolchains::Toolchains;
pub use tools::ToolCall;

/// Any JSON value.
pub type Json = serde_json::Value;

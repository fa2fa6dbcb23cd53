//! Drawing tokens from a model.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

use crate::{Adapter, Context, ConversationCache, Json, Plugin, Seed};

/// The `sampling` table. A model's own `generation_config.json` never changes these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sampling {
    /// Episodes per task.
    pub group_size: usize,
    /// Divides the logits, for the sampler, the policy and the reference alike. 0 is greedy.
    pub temperature: f64,
    /// Keeps the fewest likeliest tokens whose probability reaches this.
    pub top_p: f64,
    /// Keeps this many likeliest tokens, before `top_p`; 0 keeps all.
    pub top_k: usize,
    /// The most tokens in one turn. If nothing sets it, a reasoning model gets 16384. The default
    /// is then lowered to fit the context, and halved, down to about 512, until the memory plan
    /// fits.
    pub max_new_tokens: usize,
    /// A turn ends once this many of its last tokens repeat one pattern; 0 is no limit.
    pub max_repeated_tokens: usize,
    /// Strings that end a turn. They stay in its tokens, and are cut from its text.
    pub stop: Vec<String>,
    /// Samples past the model's stop tokens and through repetition, for benchmarks of a fixed
    /// length.
    pub ignore_stop_tokens: bool,
}

/// Which weights to sample from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// The policy in training.
    #[default]
    Current,
    /// The policy as the run started: the base model, with the initial adapter if there was one.
    Reference,
    /// The base model, with no adapter.
    Base,
}

/// What a completion's text must match. Tokens that would break it are never drawn.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Grammar {
    /// JSON that satisfies this schema.
    JsonSchema(Json),
    /// This regular expression, from start to end.
    Regex(String),
}

/// One turn's worth of sampling. Dropping the future of [`Sampler::sample`] cancels it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Everything that the model has seen so far.
    pub ids: Vec<u32>,
    /// How to draw.
    pub sampling: Sampling,
    /// With the weights and `ids`, decides the completion.
    pub seed: Seed,
    /// Which weights to sample from.
    pub weights: Weights,
    /// Only the policy's own sampler takes one. Its completions are not for training, since the
    /// learner knows nothing of the tokens that were ruled out.
    pub grammar: Option<Grammar>,
    /// The same for all turns of a trace, so that a sampler can keep them together.
    pub conversation: Option<u64>,
    /// The same for all episodes of a group, which share their prompt.
    pub group: Option<u64>,
    /// Lasts as long as the conversation.
    pub conversation_cache: Option<ConversationCache>,
    /// How many tokens the conversation's earlier turns sampled. They count towards its share of
    /// the budget.
    pub sampled_before: usize,
    /// Receives the reply's text piece by piece.
    pub stream: Option<UnboundedSender<String>>,
    /// Shared with the other requests of a training step.
    pub budget: Option<Arc<Budget>>,
}

/// The tokens that some requests may sample together.
///
/// Once they are spent, each conversation ends at its even share. So only long ones are truncated,
/// and one that starts late is not starved.
#[derive(Debug)]
pub struct Budget {
    total: usize,
    share: usize,
    spent: AtomicUsize,
}

/// Why sampling ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model sampled one of its stop tokens.
    Token,
    /// The text reached a stop string.
    Text,
    /// The token limit, the step's budget or the model's context was reached.
    Length,
    /// The model was stuck on one pattern.
    Repetition,
}

/// What a [`Request`] gave.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// Up to and including the token that ended it.
    pub ids: Vec<u32>,
    /// Of each token, after temperature, top-k and top-p.
    pub logprobs: Vec<f32>,
    /// The version last given to [`Sampler::load`].
    pub policy_version: u64,
    /// Why it ended.
    pub stop: Stop,
}

/// Turns token ids into more token ids; chosen with `sampler.use`.
///
/// ```
/// use rlcore::{Adapter, Completion, Request, Sampler, Stop};
///
/// struct Echo;
///
/// #[async_trait::async_trait]
/// impl Sampler for Echo {
///     async fn sample(&self, request: Request) -> anyhow::Result<Completion> {
///         let logprobs = vec![0.0; request.ids.len()];
///         Ok(Completion::new(request.ids, logprobs, 0, Stop::Length))
///     }
///     async fn load(&self, _: &Adapter, _: u64) -> anyhow::Result<()> { Ok(()) }
/// }
/// ```
#[async_trait]
pub trait Sampler: Send + Sync {
    /// Samples one completion. Concurrent calls may be batched, but must not affect each other.
    async fn sample(&self, request: Request) -> Result<Completion>;

    /// Makes `adapter` the [`Weights::Current`] of all later requests.
    async fn load(&self, adapter: &Adapter, version: u64) -> Result<()>;

    /// Whether it has its own copy of the base weights, whose log-probs may differ from the
    /// policy's. A run then measures the difference before it starts.
    fn has_own_weights(&self) -> bool {
        false
    }

    /// A sampler whose current weights stay those of now, whatever this one loads later. They are
    /// kept for as long as it lives. `train.staleness` needs this.
    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        None
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            group_size: 8,
            temperature: 1.0,
            top_p: 1.0,
            top_k: 0,
            max_new_tokens: 2048,
            max_repeated_tokens: 1024,
            stop: Vec::new(),
            ignore_stop_tokens: false,
        }
    }
}

impl Sampling {
    /// `text` up to its first stop string, if it holds one.
    pub fn cut_at_stop<'a>(&self, text: &'a str) -> Option<&'a str> {
        let first = self.stop.iter().filter_map(|stop| text.find(stop.as_str())).min()?;
        Some(&text[..first])
    }
}

impl Request {
    /// A request to the current weights.
    pub fn new(ids: Vec<u32>, sampling: Sampling, seed: Seed) -> Self {
        Self {
            ids,
            sampling,
            seed,
            weights: Weights::Current,
            grammar: None,
            conversation: None,
            group: None,
            conversation_cache: None,
            sampled_before: 0,
            stream: None,
            budget: None,
        }
    }
}

impl Budget {
    /// `total` tokens for this many episodes.
    pub fn new(total: usize, episodes: usize) -> Self {
        Self { total, share: total / episodes.max(1), spent: AtomicUsize::new(0) }
    }

    /// Counts one token of a conversation that now has `len`, and says whether that may go on.
    pub fn spend(&self, len: usize) -> bool {
        self.spent.fetch_add(1, Ordering::Relaxed) + 1 < self.total || len < self.share
    }

    /// Whether a conversation that has sampled `len` tokens may take another turn.
    pub fn allows(&self, len: usize) -> bool {
        len == 0 || len < self.share || !self.is_spent()
    }

    /// Whether the total has been reached.
    pub fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed) >= self.total
    }
}

impl Stop {
    /// Whether the completion was truncated before the model had finished.
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Length | Self::Repetition)
    }
}

impl Completion {
    /// A completion from its parts.
    pub fn new(ids: Vec<u32>, logprobs: Vec<f32>, policy_version: u64, stop: Stop) -> Self {
        Self { ids, logprobs, policy_version, stop }
    }
}

/// `sampler.use = "local"`: the policy's own sampler, which shares its base weights.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LocalConfig {}

struct Local(Arc<dyn Sampler>);

crate::register!(dyn Sampler, "local", LocalConfig);

impl Plugin<dyn Sampler> for LocalConfig {
    fn build(self, cx: &Context) -> Result<Box<dyn Sampler>> {
        Ok(Box::new(Local(cx.local_sampler()?)))
    }
}

#[async_trait]
impl Sampler for Local {
    async fn sample(&self, request: Request) -> Result<Completion> {
        self.0.sample(request).await
    }

    async fn load(&self, adapter: &Adapter, version: u64) -> Result<()> {
        self.0.load(adapter, version).await
    }

    fn pinned(&self) -> Option<Arc<dyn Sampler>> {
        self.0.pinned()
    }
}

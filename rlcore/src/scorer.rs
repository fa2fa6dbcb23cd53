//! Another model's log-probs for our tokens.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Segment, Template};

/// What a model makes of one position of a completion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprobs {
    /// That of the token which stands there.
    pub logprob: f32,
    /// The likeliest tokens for that position, with theirs, in any order.
    pub top: Vec<(u32, f32)>,
}

/// The teacher in distillation; chosen with `scorer.use`.
///
/// It is built from a config whose `model` is the teacher, and whose `sampling.temperature` divides
/// the teacher's logits.
///
/// ```
/// use rlcore::{Scorer, Segment, Template, TokenLogprobs};
///
/// /// Is sure of whatever it is shown.
/// struct Agreeable;
///
/// #[async_trait::async_trait]
/// impl Scorer for Agreeable {
///     async fn check(&self, _: &dyn Template) -> anyhow::Result<()> { Ok(()) }
///     async fn score(&self, segments: &[&Segment], _: usize) -> anyhow::Result<Vec<Vec<TokenLogprobs>>> {
///         let sure = TokenLogprobs { logprob: 0.0, top: Vec::new() };
///         Ok(segments.iter().map(|segment| vec![sure.clone(); segment.sampled_len()]).collect())
///     }
/// }
/// ```
#[async_trait]
pub trait Scorer: Send + Sync {
    /// Fails unless the teacher reads token ids as `student` does.
    async fn check(&self, student: &dyn Template) -> Result<()>;

    /// For each sampled token of each segment: its log-prob, and at most `top_k` likeliest tokens.
    async fn score(&self, segments: &[&Segment], top_k: usize) -> Result<Vec<Vec<TokenLogprobs>>>;
}

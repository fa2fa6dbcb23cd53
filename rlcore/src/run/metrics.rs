//! The rows of `metrics.jsonl`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{FlawCounts, Json, Timings};

/// One step. What was not measured, such as `kl` with no reference, is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MetricsRow {
    /// See [`VERSION`](super::VERSION).
    pub version: u32,
    /// From 1.
    pub step: u64,
    /// The mean over scored traces.
    pub reward: Option<f64>,
    /// The share of episodes that passed every test.
    pub pass_rate: Option<f64>,
    /// The mean over optimiser updates.
    pub loss: Option<f64>,
    /// The k3 estimate per token, against the reference.
    pub kl: Option<f64>,
    /// In nats, over the tokens that were trained on.
    pub entropy: Option<f64>,
    /// The mean negative log-prob of all sampled tokens.
    pub surprisal: Option<f64>,
    /// The share of tokens that were clipped.
    pub clip_fraction: Option<f64>,
    /// The mean over updates, before clipping.
    pub grad_norm: Option<f64>,
    /// The mean distance between the sampler's log-probs and the trainer's.
    pub logprob_gap: Option<f64>,
    /// The mean tokens sampled in an episode.
    pub completion_tokens: Option<f64>,
    /// The mean turns of a trace.
    pub turns: Option<f64>,
    /// The share of episodes that were truncated.
    pub truncated: Option<f64>,
    /// The share of groups whose rewards are all equal.
    #[serde(rename = "flat_groups")]
    pub zero_variance_groups: Option<f64>,
    /// Episodes lost to faults.
    pub faults: usize,
    /// The learning rate.
    pub lr: f64,
    /// Optimiser updates.
    pub updates: usize,
    /// Tokens that went through the model in training, after prefix sharing.
    pub trained_rows: usize,
    /// Each reward's mean score, before its weight.
    pub rewards: BTreeMap<String, f64>,
    /// Wall-clock time by phase.
    pub seconds: Seconds,
    /// Further per-token means, such as `importance_cut` and the algorithm's own.
    #[serde(flatten)]
    pub other: BTreeMap<String, Json>,
    /// See [`TaskSource::metrics`](crate::TaskSource::metrics).
    pub tasks: Json,
    /// The draws that were replaced, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<FlawCounts>,
    /// How many steps old the sampling weights were, if `train.staleness` is above 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staleness: Option<u64>,
}

/// Where a step's time went.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Seconds {
    /// Waiting for the task source.
    pub draw: f64,
    /// While the sampler had work. Programs run meanwhile.
    pub sample: f64,
    /// The rest of the rollout.
    pub execute: f64,
    /// From the end of the rollout to the new weights.
    pub learn: f64,
    /// These four together.
    pub total: f64,
    /// The part of `learn` in the reference's forward passes.
    pub reference: f64,
    /// The part of `learn` in optimiser updates.
    pub optimizer: f64,
    /// The mean over episodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode: Option<Timings>,
}

//! The loaded model, with its adapters and its limit on concurrent requests.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::http::StatusCode;
use rlcore::{Config, Json, Sampler, Sampling, Seed, Template};
use tokio::sync::Semaphore;

use crate::adapters::Adapters;
use crate::error::ApiError;

/// The loaded model.
pub(crate) struct Engine {
    pub sampler: Arc<dyn Sampler>,
    pub template: Arc<dyn Template>,
    pub adapters: Option<Adapters>,
    /// The one that `sampler` started with.
    initial: Option<PathBuf>,
    pub sampling: Sampling,
    pub seed: Seed,
    pub requests: AtomicU64,
    pub permits: Semaphore,
}

impl Engine {
    pub fn new(
        config: &Config,
        sampler: Arc<dyn Sampler>,
        template: Arc<dyn Template>,
        adapters: Option<Adapters>,
    ) -> Self {
        Self {
            sampler,
            template,
            adapters,
            initial: config.model.adapter.clone(),
            sampling: config.sampling.clone(),
            seed: Seed(config.seed),
            requests: AtomicU64::new(0),
            permits: Semaphore::new(config.train.concurrency.min(Semaphore::MAX_PERMITS)),
        }
    }

    /// The entries of `/v1/models`, given OpenAI's fields of the model's own.
    pub fn model_cards(&self, mut model: Json) -> Vec<Json> {
        let mut model_cards = Vec::new();
        for name in self.adapters.iter().flat_map(Adapters::names) {
            let mut card = model.clone();
            card["parent"] = model["id"].clone();
            card["id"] = name.into();
            model_cards.push(card);
        }
        model["max_model_len"] = self.template.context_len().into();
        model["adapter"] = self.initial.as_ref().map(|path| path.display().to_string()).into();
        model_cards.insert(0, model);
        model_cards
    }

    pub fn adapters(&self) -> Result<&Adapters, ApiError> {
        let advice = "this server loads no adapters. Start it with --adapters FOLDER";
        self.adapters.as_ref().ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, advice))
    }
}

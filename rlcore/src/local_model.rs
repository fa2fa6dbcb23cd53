//! Models in this process that write for a task source.
//!
//! A source is opened before any weights load. So it asks for a model then, and the run loads what
//! was asked for before the source starts.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use crate::{Completion, Request, Sampler, Template, Weights};

/// The models that a run's sources have asked for.
#[derive(Default)]
pub struct LocalModels {
    requested: Mutex<Vec<Arc<LocalModel>>>,
    /// Each request holds it for reading, and the learner for writing.
    device: Arc<RwLock<()>>,
}

/// A model's base weights, with no adapter.
pub struct LocalModel {
    name: String,
    loaded: OnceLock<Loaded>,
    device: Arc<RwLock<()>>,
}

struct Loaded {
    sampler: Arc<dyn Sampler>,
    template: Arc<dyn Template>,
}

impl LocalModels {
    /// The name that stands for the model in training, whose weights are then shared.
    pub const OWN: &str = "self";

    /// The model of this Hub id or folder, or [`LocalModels::OWN`]. It is loaded once, and can be
    /// used from [`TaskSource::start`](crate::TaskSource::start) on.
    pub fn request(&self, name: &str) -> Arc<LocalModel> {
        let mut requested = self.requested.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = requested.iter().find(|model| model.name == name) {
            return known.clone();
        }
        let device = self.device.clone();
        let model = Arc::new(LocalModel { name: name.into(), loaded: OnceLock::new(), device });
        requested.push(model.clone());
        model
    }

    /// Those that have been asked for.
    pub fn requested(&self) -> Vec<Arc<LocalModel>> {
        self.requested.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits for the requests in flight, and holds back others until the guard is dropped. Their KV
    /// cache is then free for the learner.
    pub async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        self.device.clone().write_owned().await
    }
}

impl LocalModel {
    /// As it was asked for.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Gives it its weights. Only the first call counts.
    pub fn load(&self, sampler: Arc<dyn Sampler>, template: Arc<dyn Template>) {
        self.loaded.get_or_init(|| Loaded { sampler, template });
    }

    /// Its tokenizer and chat template.
    pub fn template(&self) -> Result<&dyn Template> {
        Ok(self.loaded()?.template.as_ref())
    }

    /// Samples from [`Weights::Base`], whatever the request says.
    pub async fn sample(&self, mut request: Request) -> Result<Completion> {
        request.weights = Weights::Base;
        let _guard = self.device.read().await;
        self.loaded()?.sampler.sample(request).await
    }

    fn loaded(&self) -> Result<&Loaded> {
        self.loaded.get().with_context(|| format!("the model `{}` has not been loaded", self.name))
    }
}

//! The tables `sampler.vllm` and `sampler.sglang`, which have the same keys.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rlcore::{Adapter, Context, Plugin, Sampler, ensure_input, token};
use serde::{Deserialize, Serialize};
use temper_http::{Fleet, fleet};

use super::adapters::AdapterStore;
use super::dialect::Dialect;
use super::server::Client;
use super::{RemoteSampler, Shared};
use crate::http::Http;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Each server, with or without `/v1`. Not a load balancer, since an adapter is loaded on one
    /// server at a time.
    urls: Vec<String>,
    /// A file with more of them, one to a line. It is read again every second.
    urls_file: Option<PathBuf>,
    /// How long a request waits while no server answers. Its episode is then a fault.
    outage_seconds: f64,
    /// The variable, in the environment or in `.env`, that holds the servers' API key.
    token_env: String,
    /// Where adapters are written. The servers must see it under the same path.
    folder: PathBuf,
    /// The servers' name for the model, if it does not end as `model.name` does.
    model: Option<String>,
}

/// Registers `Settings` under `$key`, for the [`Dialect`] called `$name`.
macro_rules! sampler {
    ($name:ident, $key:literal) => {
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        struct $name(Settings);

        rlcore::register!(dyn Sampler, $key, $name);

        impl Plugin<dyn Sampler> for $name {
            const OPERATIONAL: &'static [&'static str] =
                &["urls", "urls_file", "outage_seconds", "token_env", "folder", "model"];

            fn check(&mut self) -> Result<()> {
                self.0.check()
            }

            fn build(self, cx: &Context) -> Result<Box<dyn Sampler>> {
                self.0.build(Dialect::$name, cx)
            }
        }
    };
}

sampler!(Vllm, "vllm");
sampler!(Sglang, "sglang");

impl Default for Settings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            urls_file: None,
            outage_seconds: 300.0,
            token_env: "TEMPER_SERVE_TOKEN".into(),
            folder: "runs/adapters".into(),
            model: None,
        }
    }
}

impl Settings {
    fn check(&mut self) -> Result<()> {
        fleet::check(&self.urls, self.urls_file.as_deref(), self.outage_seconds)?;
        token::check_variable(&self.token_env)?;
        let file = self.urls_file.as_mut().map(|file| ("urls_file", file));
        for (key, path) in file.into_iter().chain([("folder", &mut self.folder)]) {
            ensure_input!(!path.as_os_str().is_empty(), "`{key}` is empty, but must be a path");
            *path = std::path::absolute(&*path)?;
        }
        Ok(())
    }

    fn build(self, dialect: Dialect, cx: &Context) -> Result<Box<dyn Sampler>> {
        let Self { urls, urls_file, outage_seconds, token_env, folder, model } = self;
        let fleet = Fleet::new(dialect.table(), &urls, urls_file.as_deref(), outage_seconds)?;
        let token = token::find(&token_env)?;
        let store = AdapterStore::open(folder, dialect, Http::new(&token_env, token.clone())?)?;
        let initial = cx.config.model.adapter.as_deref().map(Adapter::read).transpose()?;
        let reference = initial.map(|adapter| store.write(&adapter, 0)).transpose()?;
        let client = Client {
            dialect,
            http: Http::new(&token_env, token)?,
            template: cx.template()?,
            model: cx.config.model.name.clone(),
            served_as: model,
            health_timeout: Duration::from_secs_f64(outage_seconds.clamp(5.0, 30.0)),
        };
        let current = Mutex::new(reference.clone());
        let shared = Shared { fleet, client, servers: Mutex::default(), store, reference };
        Ok(Box::new(RemoteSampler { shared: Arc::new(shared), current }))
    }
}

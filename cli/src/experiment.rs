//! An experiment's parts, wired in Rust.

use anyhow::{Context, Result};
use rlcore::Json;
use rlcore::config::{Quant, Sources};
use serde_json::json;

/// The parts of an experiment, laid over a config file that has its hyperparameters and profiles.
///
/// The result is the built-in config of a binary. So `--profile`, `--set` and the other flags still
/// win, a named config file replaces it, and the run stores all of it in its `config.toml`. A part
/// is a registered plugin, whose keys `temper plugins` lists.
#[derive(Clone, Debug)]
#[must_use]
pub struct Experiment {
    file: String,
    /// The profile that the next parts go to.
    profile: String,
    /// Each has the shape of a config file.
    parts: Vec<Json>,
    has_own_rewards: bool,
}

impl Experiment {
    /// Starts from the text of a config file, which may be empty.
    pub fn new(file: &str) -> Self {
        Self {
            file: file.into(),
            profile: "default".into(),
            parts: Vec::new(),
            has_own_rewards: false,
        }
    }

    /// The model, as a Hub id or a folder, and how its base weights are held.
    pub fn policy(self, model: &str, quant: Quant) -> Self {
        self.with("model", json!({ "name": model, "quant": quant }))
    }

    /// The shape of the adapter that is trained.
    pub fn lora(self, rank: usize, alpha: f64) -> Self {
        self.with("model", json!({ "lora": { "rank": rank, "alpha": alpha } }))
    }

    /// The algorithm, with those of its keys that differ from their defaults.
    pub fn algorithm(self, name: &str, keys: Json) -> Self {
        self.with("algorithm", json!({ "use": name, name: keys }))
    }

    /// The task source.
    pub fn tasks(self, name: &str, keys: Json) -> Self {
        self.with("tasks", json!({ "use": name, name: keys }))
    }

    /// The environment, which runs each episode.
    pub fn env(self, name: &str, keys: Json) -> Self {
        self.with("env", json!({ "use": name, name: keys }))
    }

    /// Where programs run.
    pub fn sandbox(self, name: &str, keys: Json) -> Self {
        self.with("sandbox", json!({ "use": name, name: keys }))
    }

    /// The languages that tasks are set in.
    pub fn executors(self, languages: &[&str]) -> Self {
        self.with("executors", json!({ "use": languages }))
    }

    /// Adds a reward. Once `default` has one, the built-in rewards count only if they are named too.
    pub fn reward(mut self, name: &str, weight: f64) -> Self {
        self.has_own_rewards |= self.profile == "default";
        self.with("rewards", json!({ name: { "weight": weight } }))
    }

    /// Puts the parts that follow in this profile, in place of `default`.
    pub fn in_profile(self, name: &str) -> Self {
        Self { profile: name.into(), ..self }
    }

    /// The text of the whole config, as [`TrainArgs::run`](crate::TrainArgs::run) takes it.
    pub fn to_toml(&self) -> Result<String> {
        let mut config = json!({});
        if self.has_own_rewards {
            for key in Sources::default().resolve()?.values()?.keys() {
                if let ["rewards", name, "weight"] = Vec::from_iter(key.split('.'))[..] {
                    config["default"]["rewards"][name]["weight"] = json!(0.0);
                }
            }
        }
        let file = toml::from_str(&self.file).context("the experiment's config file")?;
        [&file].into_iter().chain(&self.parts).for_each(|layer| merge(&mut config, layer));
        toml::to_string(&config).context("a key of one of the experiment's parts is null")
    }

    fn with(mut self, table: &str, keys: Json) -> Self {
        self.parts.push(json!({ &self.profile: { table: keys } }));
        self
    }
}

fn merge(base: &mut Json, layer: &Json) {
    match layer.as_object().filter(|_| base.is_object()) {
        Some(table) => table.iter().for_each(|(key, value)| merge(&mut base[key], value)),
        None => *base = layer.clone(),
    }
}

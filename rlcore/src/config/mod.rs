//! Layered settings, all checked before any weights load.
//!
//! Each plugin has its own subtable (`algorithm.grpo`). Layers merge deeply, so beside an inline
//! tag one plugin's keys would leak into the next profile's.

mod depth;
mod dotenv;
mod eval;
mod layers;
mod learners;
mod lenient;
mod oai;
mod objective;
mod operational;
mod plugins;
mod ranges;
mod settings;
mod sources;
mod table;
mod trl;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::{Context as _, Result};
pub use eval::Eval;
use figment::value::Value;
pub(crate) use layers::Layers;
pub use learners::Learners;
pub use oai::{Format, Oai};
pub use objective::{Correction, Importance, Objective};
pub use operational::is_operational;
pub use plugins::UnselectedPlugin;
use serde_json::json;
pub use settings::{
    Decay, Device, Lora, Memory, Model, Precision, Prompt, Quant, Settings, ShellTasks, Tracker,
    Train, anchor_path,
};
pub use sources::Sources;
pub(crate) use table::Table;

use self::layers::Origin;
use self::plugins::{resolve_choice, resolve_executors, resolve_rewards};
use crate::registry::{self, Context, Kind};
use crate::{Executor, Json, Reward, Sampler, bad_input};

/// The version of the config format, which a file may state as `version`.
const FORMAT_VERSION: u32 = 1;

/// The name of the weakest layer.
const DEFAULTS: &str = "built-in defaults";

/// The tables in which `use` names one plugin.
const CHOICES: [&str; 7] = ["model", "algorithm", "tasks", "env", "sampler", "scorer", "sandbox"];

/// Name, weight and reward.
type WeightedReward = (String, f32, Box<dyn Reward>);

/// A checked config. It dereferences to its [`Settings`].
#[derive(Clone)]
pub struct Config {
    settings: Settings,
    /// By table: `use`, and the full settings of each plugin in use.
    plugins: Json,
    layers: Layers,
}

impl Config {
    /// Builds the plugin that `use` names in `T`'s table.
    pub fn build<T: Kind + ?Sized>(&self) -> Result<Box<T>> {
        self.build_chosen(&self.context())
    }

    /// Builds a plugin by name, with settings of the caller's own.
    pub fn build_named<T: Kind + ?Sized>(&self, name: &str, settings: Json) -> Result<Box<T>> {
        registry::build(name, settings, &self.context())
    }

    /// Builds the chosen sampler, which may draw on the policy's `local` one and its `template`.
    pub fn sampler(
        &self,
        local: Arc<dyn Sampler>,
        template: Arc<dyn crate::Template>,
    ) -> Result<Arc<dyn Sampler>> {
        let cx = Context { config: self, local_sampler: Some(local), template: Some(template) };
        Ok(self.build_chosen::<dyn Sampler>(&cx)?.into())
    }

    /// The config with which the teacher `name` is loaded beside this one's model. It is not trained.
    pub fn for_teacher(&self, name: &str) -> Self {
        let mut config = self.clone();
        config.model = Model {
            name: name.into(),
            quant: self.model.teacher_quant,
            precision: self.model.precision,
            ..Model::default()
        };
        config.memory.learns = false;
        // Its memory plan reserves a KV cache for this many.
        config.sampling.max_new_tokens = self.sampling.max_new_tokens.min(self.oai.max_tokens);
        config
    }

    /// Whether a config file, a variable or a flag names a server as the teacher.
    pub fn names_teacher_server(&self) -> bool {
        self.is_explicit("oai.base_url") || self.is_explicit("oai.model")
    }

    /// Builds the enabled executors, with their names.
    pub fn executors(&self) -> Result<Vec<(String, Box<dyn Executor>)>> {
        let enabled = self.languages().into_iter().filter(|(_, weight)| weight.is_some());
        enabled.map(|(name, _)| Ok((name.clone(), self.executor(&name)?))).collect()
    }

    /// The full settings of a plugin, if it is in use.
    pub fn plugin(&self, table: &str, name: &str) -> Option<&Json> {
        self.plugins.get(table)?.get(name)
    }

    /// Every value by its dotted key.
    pub fn values(&self) -> Result<BTreeMap<String, Json>> {
        let mut values = BTreeMap::new();
        let mut open = vec![(String::new(), self.to_json()?)];
        while let Some((key, value)) = open.pop() {
            match value {
                Json::Object(map) => {
                    open.extend(map.into_iter().map(|(name, v)| (format!("{key}.{name}"), v)));
                }
                leaf => drop(values.insert(key[1..].to_owned(), leaf)),
            }
        }
        Ok(values)
    }

    /// The layer that set a dotted key.
    pub fn source(&self, key: &str) -> &str {
        self.layers.source(key).unwrap_or(DEFAULTS)
    }

    /// Whether no layer but the built-in defaults sets a dotted key.
    pub fn is_default(&self, key: &str) -> bool {
        self.layers.origin(key) == Origin::BuiltIn
    }

    /// Whether a config file, a variable or a flag sets a dotted key. What is only
    /// [suggested](Sources::suggest) or [inherited](Sources::inherit) does not count.
    pub fn is_explicit(&self, key: &str) -> bool {
        matches!(self.layers.origin(key), Origin::File | Origin::Override)
    }

    /// A config file that resolves to this config.
    pub fn to_toml(&self) -> Result<String> {
        Ok(toml::to_string(&json!({ "version": FORMAT_VERSION, "default": self.to_json()? }))?)
    }

    /// The enabled languages with their weights, then the other linked ones.
    pub(crate) fn languages(&self) -> Vec<(String, Option<f64>)> {
        let table = &self.plugins["executors"];
        let enabled = || table["use"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let weight = |name: &str| table[name]["weight"].as_f64().unwrap_or(1.0);
        let others = registry::names("executors").into_iter();
        let others = others.filter(|name| enabled().all(|enabled| enabled != *name));
        let enabled = enabled().map(|name| (name.into(), Some(weight(name))));
        enabled.chain(others.map(|name| (name.into(), None))).collect()
    }

    /// Builds a linked executor, enabled or not.
    pub(crate) fn executor(&self, name: &str) -> Result<Box<dyn Executor>> {
        let mut settings = self.plugins["executors"][name].as_object().cloned().unwrap_or_default();
        settings.remove("weight");
        self.build_named(name, settings.into())
    }

    /// Builds the rewards whose weight is not 0.
    pub(crate) fn rewards(&self) -> Result<Vec<WeightedReward>> {
        let mut rewards = Vec::new();
        for (name, settings) in self.plugins["rewards"].as_object().into_iter().flatten() {
            let mut settings = settings.as_object().cloned().unwrap_or_default();
            let weight = settings.remove("weight").and_then(|weight| weight.as_f64());
            let plugin = settings.remove("use");
            let plugin = plugin.as_ref().and_then(Json::as_str).unwrap_or(name);
            if let Some(weight) = weight.filter(|weight| *weight != 0.0) {
                let reward = self.build_named(plugin, settings.into());
                rewards.push((name.clone(), weight as f32, reward?));
            }
        }
        Ok(rewards)
    }

    fn resolve(layers: Layers) -> Result<Self> {
        let mut root = Table::root(&layers)?;
        let mut plugins = json!({});
        for name in CHOICES.into_iter().chain(["executors"]) {
            let mut table = root.take_table(name)?;
            plugins[name] = match name {
                "executors" => resolve_executors(&mut table)?,
                _ => resolve_choice(name, &mut table)?,
            };
            // The own keys of these two stand beside their plugins' tables.
            match (name, table.values.keys().next()) {
                ("model", _) => drop(table.extract::<Model>()?),
                ("algorithm", _) => table.extract::<Objective>().map(drop)?,
                (_, Some(key)) => {
                    return Err(bad_input!("{}", table.unknown_key::<&str>(key, &[])));
                }
                (_, None) => continue,
            }
            root.values.insert(name.into(), Value::from(table.values));
        }
        plugins["rewards"] = resolve_rewards(root.take_table("rewards")?)?;
        let mut settings: Settings = root.extract()?;
        settings.check(&root)?;
        settings.anchor_paths();
        // Completions from older weights are not the policy's own.
        if settings.train.staleness > 0
            && layers.origin("algorithm.importance.mode") == Origin::BuiltIn
        {
            settings.algorithm.importance.mode = Correction::Truncate;
        }
        Ok(Self { settings, plugins, layers })
    }

    fn context(&self) -> Context<'_> {
        Context { config: self, local_sampler: None, template: None }
    }

    fn build_chosen<T: Kind + ?Sized>(&self, cx: &Context) -> Result<Box<T>> {
        let table = &self.plugins[T::TABLE];
        let name = table["use"].as_str().with_context(|| format!("`{}` has no `use`", T::TABLE))?;
        registry::build(name, table[name].clone(), cx)
    }

    fn to_json(&self) -> Result<Json> {
        let mut json = serde_json::to_value(&self.settings)?;
        for (table, entries) in self.plugins.as_object().into_iter().flatten() {
            // Such a default names a plugin that is not linked, which a file may not do.
            let linked = registry::names(table);
            let is_absent = |name: &str| !linked.contains(&name);
            if (linked.is_empty() || entries["use"].as_str().is_some_and(is_absent))
                && self.is_default(&format!("{table}.use"))
            {
                continue;
            }
            for (key, value) in entries.as_object().into_iter().flatten() {
                json[table][key] = value.clone();
            }
        }
        drop_unset(&mut json);
        Ok(json)
    }
}

impl Deref for Config {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl DerefMut for Config {
    fn deref_mut(&mut self) -> &mut Settings {
        &mut self.settings
    }
}

/// Removes what TOML cannot hold or need not: nulls and empty tables.
fn drop_unset(json: &mut Json) {
    if let Json::Object(map) = json {
        map.values_mut().for_each(drop_unset);
        map.retain(|_, value| !value.is_null() && *value != json!({}));
    }
}

fn top_level_keys() -> Vec<String> {
    let settings = serde_json::to_value(Settings::default()).unwrap_or_default();
    let settings = settings.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str));
    let keys: BTreeSet<&str> = settings.chain(CHOICES).chain(["executors", "rewards"]).collect();
    keys.into_iter().map(String::from).collect()
}

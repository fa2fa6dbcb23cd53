//! Layered settings, all checked before any weights load.
//!
//! Each plugin has its own subtable (`algorithm.grpo`). Layers merge deeply, so beside an inline
//! tag one plugin's keys would leak into the next profile's.

mod lenient;
mod oai;
mod ranges;
mod settings;
mod sources;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use figment::Figment;
use figment::value::Value;
pub use oai::{Format, Oai};
use serde_json::json;
pub use settings::{
    Decay, Device, Eval, Lora, Memory, Model, Precision, Prompt, Quant, Settings, Train,
};
pub use sources::Sources;
pub(crate) use table::Table;

use crate::registry::{self, Context, Kind};
use crate::{Executor, Json, Reward, Sampler, bad_input, ensure_input};

/// The version of the config format, which a file may state as `version`.
const FORMAT_VERSION: u32 = 1;

/// The name of the weakest layer.
const DEFAULTS: &str = "built-in defaults";

/// The tables in which `use` names one plugin.
const CHOICES: [&str; 6] = ["model", "algorithm", "tasks", "env", "sampler", "sandbox"];

/// Name, weight and reward.
type WeightedReward = (String, f32, Box<dyn Reward>);

/// A checked config. It dereferences to its [`Settings`].
#[derive(Clone)]
pub struct Config {
    settings: Settings,
    /// By table: `use`, and the full settings of each plugin in use.
    plugins: Json,
    layers: Figment,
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

    /// Builds the chosen sampler, which may draw on the policy's `local` one.
    pub fn sampler(&self, local: Arc<dyn Sampler>) -> Result<Arc<dyn Sampler>> {
        let cx = Context { config: self, local_sampler: Some(local) };
        Ok(self.build_chosen::<dyn Sampler>(&cx)?.into())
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
        self.layers.find_metadata(key).map_or(DEFAULTS, |metadata| &metadata.name)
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
            if let Some(weight) = weight.filter(|weight| *weight != 0.0) {
                rewards.push((
                    name.clone(),
                    weight as f32,
                    self.build_named(name, settings.into())?,
                ));
            }
        }
        Ok(rewards)
    }

    fn resolve(layers: Figment, overrides: &Figment) -> Result<Self> {
        let mut root = Table::root(&layers)?;
        let mut plugins = json!({});
        for name in CHOICES.into_iter().chain(["executors"]) {
            let mut table = root.take_table(name)?;
            plugins[name] = match name {
                "executors" => resolve_executors(&mut table)?,
                _ => resolve_choice(name, &mut table, overrides)?,
            };
            if name == "model" {
                // The model's own keys stand beside its plugins' tables.
                table.extract::<Model>()?;
                root.values.insert(name.into(), Value::from(table.values));
            } else if let Some(key) = table.values.keys().next() {
                return Err(bad_input!("{}", table.unknown_key::<&str>(key, &[])));
            }
        }
        plugins["rewards"] = resolve_rewards(root.take_table("rewards")?)?;
        let mut settings: Settings = root.extract()?;
        settings.check(&root)?;
        settings.anchor_paths();
        Ok(Self { settings, plugins, layers })
    }

    fn context(&self) -> Context<'_> {
        Context { config: self, local_sampler: None }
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
            if registry::names(table).is_empty() && self.source(&format!("{table}.use")) == DEFAULTS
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

/// Takes `use` and every plugin's subtable out of `table`, and returns what is in use.
fn resolve_choice(kind: &str, table: &mut Table, overrides: &Figment) -> Result<Json> {
    let origin = table.origin("use");
    let chosen: String = table.take("use")?.unwrap_or_default();
    let mut resolved = json!({ "use": chosen });
    let linked = registry::names(kind);
    // A program that links nothing of this kind hears of it only if it asks for one.
    if linked.is_empty() && origin.contains(DEFAULTS) {
        return Ok(resolved);
    }
    registry::find(kind, &chosen).with_context(|| format!("`{kind}.use`{origin}"))?;
    for name in linked {
        let (given, origin) = (table.values.contains_key(name), table.origin(name));
        let settings = table.take_table(name)?;
        if chosen == name {
            resolved[name] = (registry::find(kind, name)?.parse)(&settings)?;
        } else if given {
            ensure_input!(
                !overrides.contains(&format!("{kind}.{name}")),
                "`{kind}.{name}`{origin} would have no effect, since `{kind}.use` is {}. Set \
                 `{kind}.use` to `{name}` too",
                resolved["use"]
            );
        }
    }
    Ok(resolved)
}

/// Like [`resolve_choice`], but `use` is a list, and a task may name a language that is not in it.
fn resolve_executors(table: &mut Table) -> Result<Json> {
    let origin = table.origin("use");
    let enabled: Vec<String> = table.take("use")?.unwrap_or_default();
    let mut resolved = json!({ "use": enabled });
    let linked = registry::names("executors");
    if linked.is_empty() && origin.contains(DEFAULTS) {
        return Ok(resolved);
    }
    for name in &enabled {
        registry::find("executors", name).with_context(|| format!("`executors.use`{origin}"))?;
    }
    for name in linked {
        let (given, origin) = (table.values.contains_key(name), table.origin(name));
        let is_enabled = enabled.iter().any(|enabled| enabled == name);
        let mut settings = table.take_table(name)?;
        let weight: Option<f64> = settings.take("weight")?;
        if given || is_enabled {
            resolved[name] = (registry::find("executors", name)?.parse)(&settings)?;
        }
        let Some(weight) = weight else { continue };
        ensure_input!(
            (0.0..=1e9).contains(&weight),
            "`executors.{name}.weight` is {weight:?}{origin}, but must be from 0 to 1e9"
        );
        ensure_input!(
            is_enabled || weight == 0.0,
            "`executors.{name}.weight`{origin} would have no effect. Add `{name}` to `executors.use`"
        );
        resolved[name]["weight"] = weight.into();
    }
    Ok(resolved)
}

fn resolve_rewards(mut table: Table) -> Result<Json> {
    let mut resolved = json!({});
    for name in table.values.keys().cloned().collect::<Vec<_>>() {
        let origin = table.origin(&name);
        let mut settings = table.take_table(&name)?;
        let weight: f64 = settings.take("weight")?.unwrap_or(1.0);
        ensure_input!(
            (weight as f32).is_finite(),
            "`rewards.{name}.weight` is {weight:?}{origin}, but must be a finite number"
        );
        resolved[&name] = match registry::find("rewards", &name) {
            Ok(entry) => (entry.parse)(&settings)?,
            Err(_) if origin.contains(DEFAULTS) => continue,
            Err(error) => return Err(error.context(format!("`rewards.{name}`{origin}"))),
        };
        resolved[&name]["weight"] = weight.into();
    }
    Ok(resolved)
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

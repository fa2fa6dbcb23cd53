//! Plugins, found by name.
//!
//! A plugin is a config struct that builds a trait object:
//!
//! ```
//! use rlcore::{Context, Episode, Plugin, Reward, Rollout, Task};
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! #[serde(default, deny_unknown_fields)]
//! struct Constant { value: f32 }
//!
//! rlcore::register!(dyn Reward, "constant", Constant);
//!
//! impl Plugin<dyn Reward> for Constant {
//!     fn build(self, _: &Context) -> anyhow::Result<Box<dyn Reward>> {
//!         Ok(Box::new(self))
//!     }
//! }
//! # #[async_trait::async_trait]
//! # impl Reward for Constant {
//! #     async fn score(&self, _: &Rollout<'_>, _: &Task, _: &Episode, _: usize)
//! #         -> anyhow::Result<Option<f32>> { Ok(Some(self.value)) }
//! # }
//! assert_eq!(rlcore::registry::names("rewards"), ["constant"]);
//! ```
//!
//! A crate that no code names is not linked, so a binary writes `use my_plugins as _;`.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use ::anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
#[doc(hidden)]
pub use {::anyhow, inventory};

use crate::config::{Layers, Table};
use crate::{
    Config, Env, Executor, Json, Reward, Sampler, Sandbox, Scorer, TaskSource, Template, bad_input,
    unknown_name,
};

/// A trait that plugins implement.
pub trait Kind: 'static {
    /// The config table that chooses and configures them.
    const TABLE: &'static str;
}

/// The settings of one plugin, which stand in the table `KIND.NAME`.
pub trait Plugin<T: Kind + ?Sized>: Serialize + DeserializeOwned + 'static {
    /// The keys that a resume may change. Naming a table frees all its keys.
    const OPERATIONAL: &'static [&'static str] = &[];

    /// Refuses values out of range, and may put others in their stored form. It runs while the
    /// config is read, so it must be quick.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Builds the plugin.
    fn build(self, cx: &Context) -> Result<Box<T>>;
}

/// What a plugin may use while it is built.
#[non_exhaustive]
pub struct Context<'a> {
    /// The whole config.
    pub config: &'a Config,
    pub(crate) local_sampler: Option<Arc<dyn Sampler>>,
    pub(crate) template: Option<Arc<dyn Template>>,
}

/// Registers a [`Plugin`] under a name: `register!(dyn Algorithm, "grpo", GrpoConfig);`.
#[macro_export]
macro_rules! register {
    ($kind:ty, $name:literal, $settings:ty) => {
        $crate::registry::inventory::submit! {
            $crate::registry::Entry::new::<$kind, $settings>($name)
        }
    };
}

/// One registered plugin. It is not generic, so that crates downstream can add kinds.
#[doc(hidden)]
pub struct Entry {
    table: &'static str,
    name: &'static str,
    operational: &'static [&'static str],
    pub(crate) parse: fn(&Table) -> Result<Json>,
    defaults: fn(&Table) -> Result<Json>,
    build: fn(Json, &Context) -> Result<Box<dyn Any>>,
}

inventory::collect!(Entry);

/// The names of the linked plugins of a table, sorted.
pub fn names(table: &str) -> Vec<&'static str> {
    let mut names: Vec<_> = entries(table).map(|entry| entry.name).collect();
    names.sort_unstable();
    names
}

/// The tables that have a linked plugin, sorted.
pub fn tables() -> Vec<&'static str> {
    let tables = inventory::iter::<Entry>.into_iter().map(|entry| entry.table);
    Vec::from_iter(BTreeSet::from_iter(tables))
}

/// A plugin's keys with their defaults, or why it has none. A key that is unset by default is null.
pub fn defaults(table: &str, name: &str) -> Result<Json> {
    let layers = Layers::default();
    let path = format!("{table}.{name}");
    (find(table, name)?.defaults)(&Table::detached(&layers, &path, &serde_json::json!({}))?)
}

/// Checks the settings of a plugin that stands inside another, and fills in their defaults.
/// Messages put `path` before its keys.
#[doc(hidden)]
pub fn parse<T: Kind + ?Sized>(name: &str, path: &str, settings: &Json) -> Result<Json> {
    (find(T::TABLE, name)?.parse)(&Table::detached(&Layers::default(), path, settings)?)
}

/// Whether a plugin lists this dotted key in [`Plugin::OPERATIONAL`], also inside another plugin.
#[doc(hidden)]
pub fn is_operational(key: &str) -> bool {
    let segments = Vec::from_iter(key.split('.'));
    entries(segments[0]).any(|entry| {
        entry.operational.iter().any(|listed| {
            let path = Vec::from_iter([entry.name].into_iter().chain(listed.split('.')));
            segments[1..].windows(path.len()).any(|window| window == path)
        })
    })
}

impl Context<'_> {
    /// The policy's own sampler. It exists only while a sampler is being built.
    pub fn local_sampler(&self) -> Result<Arc<dyn Sampler>> {
        self.local_sampler.clone().context("no model is loaded to sample from")
    }

    /// The policy's tokenizer. It exists only while a sampler is being built.
    pub fn template(&self) -> Result<Arc<dyn Template>> {
        self.template.clone().context("no model is loaded to sample from")
    }
}

impl Entry {
    pub const fn new<T: Kind + ?Sized, P: Plugin<T>>(name: &'static str) -> Self {
        Self {
            table: T::TABLE,
            name,
            operational: P::OPERATIONAL,
            parse: |table| {
                let mut settings: P = table.extract()?;
                settings.check().map_err(|error| table.invalid(error))?;
                table.round_trip(&settings)
            },
            defaults: |empty| empty.round_trip(&empty.extract::<P>()?),
            build: |settings, cx| Ok(Box::new(serde_json::from_value::<P>(settings)?.build(cx)?)),
        }
    }
}

pub(crate) fn find(table: &str, name: &str) -> Result<&'static Entry> {
    let mut found = entries(table).filter(|entry| entry.name == name);
    let entry = found.next().ok_or_else(|| {
        bad_input!(
            "{}. A plugin from another crate is linked only if the binary has `use that_crate as _;`",
            unknown_name(&format!("`{table}` plugin"), name, names(table))
        )
    })?;
    ensure!(found.next().is_none(), "two linked `{table}` plugins are named `{name}`. Rename one");
    Ok(entry)
}

pub(crate) fn build<T: Kind + ?Sized>(name: &str, settings: Json, cx: &Context) -> Result<Box<T>> {
    let built = (find(T::TABLE, name)?.build)(settings, cx)?.downcast::<Box<T>>();
    built
        .map(|plugin| *plugin)
        .map_err(|_| anyhow::anyhow!("two traits share the table `{}`", T::TABLE))
}

fn entries(table: &str) -> impl Iterator<Item = &'static Entry> {
    inventory::iter::<Entry>.into_iter().filter(move |entry| entry.table == table)
}

impl Kind for dyn TaskSource {
    const TABLE: &'static str = "tasks";
}

impl Kind for dyn Env {
    const TABLE: &'static str = "env";
}

impl Kind for dyn Reward {
    const TABLE: &'static str = "rewards";
}

impl Kind for dyn Executor {
    const TABLE: &'static str = "executors";
}

impl Kind for dyn Sandbox {
    const TABLE: &'static str = "sandbox";
}

impl Kind for dyn Sampler {
    const TABLE: &'static str = "sampler";
}

impl Kind for dyn Scorer {
    const TABLE: &'static str = "scorer";
}

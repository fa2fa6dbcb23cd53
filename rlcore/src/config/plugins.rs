//! Reading the tables that choose and configure plugins.

use std::fmt;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::Table;
use super::layers::Origin;
use crate::{Json, bad_input, ensure_input, registry};

/// The context of the error for a flag or a variable that sets a key of a plugin which is not in use.
#[derive(Debug)]
pub struct UnselectedPlugin(String);

impl fmt::Display for UnselectedPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} would have no effect", self.0)
    }
}

/// Takes `use` and every plugin's subtable out of `table`, and returns what is in use.
pub(super) fn resolve_choice(kind: &str, table: &mut Table) -> Result<Json> {
    let from = table.source_note("use");
    let chosen: String = table.take("use")?.unwrap_or_default();
    let mut resolved = json!({ "use": chosen });
    let linked = registry::names(kind);
    // A program that does not link the default hears of it only if it asks for one of this kind.
    if table.origin("use") != Origin::BuiltIn || linked.contains(&chosen.as_str()) {
        registry::find(kind, &chosen).with_context(|| format!("`{kind}.use`{from}"))?;
    }
    for name in linked {
        let settings = table.take_table(name)?;
        if chosen == name {
            resolved[name] = (registry::find(kind, name)?.parse)(&settings)?;
        } else if table.origin(name) == Origin::Override {
            let chosen = &resolved["use"];
            let error = bad_input!("`{kind}.use` is {chosen}. Set `{kind}.use` to `{name}` too");
            let key = format!("`{kind}.{name}`{}", table.source_note(name));
            return Err(error.context(UnselectedPlugin(key)));
        }
    }
    Ok(resolved)
}

/// Like [`resolve_choice`], but `use` is a list, and a task may name a language that is not in it.
pub(super) fn resolve_executors(table: &mut Table) -> Result<Json> {
    let from = table.source_note("use");
    let enabled: Vec<String> = table.take("use")?.unwrap_or_default();
    let mut resolved = json!({ "use": enabled });
    let linked = registry::names("executors");
    if linked.is_empty() && table.origin("use") == Origin::BuiltIn {
        return Ok(resolved);
    }
    for name in &enabled {
        registry::find("executors", name).with_context(|| format!("`executors.use`{from}"))?;
    }
    for name in linked {
        let given = table.values.contains_key(name);
        let from = table.source_note(name);
        let is_enabled = enabled.iter().any(|enabled| enabled == name);
        let mut settings = table.take_table(name)?;
        let weight: Option<f64> = settings.take("weight")?;
        if given || is_enabled {
            resolved[name] = (registry::find("executors", name)?.parse)(&settings)?;
        }
        let Some(weight) = weight else { continue };
        ensure_input!(
            (0.0..=1e9).contains(&weight),
            "`executors.{name}.weight` is {weight:?}{from}, but must be from 0 to 1e9"
        );
        ensure_input!(
            is_enabled || weight == 0.0,
            "`executors.{name}.weight`{from} would have no effect. Add `{name}` to `executors.use`"
        );
        resolved[name]["weight"] = weight.into();
    }
    Ok(resolved)
}

/// A reward's table has its plugin's name, or any name and `use`, so that one can serve twice.
pub(super) fn resolve_rewards(mut table: Table) -> Result<Json> {
    let mut resolved = json!({});
    for name in table.values.keys().cloned().collect::<Vec<_>>() {
        let from = table.source_note(&name);
        let mut settings = table.take_table(&name)?;
        let weight: f64 = settings.take("weight")?.unwrap_or(1.0);
        ensure_input!(
            (weight as f32).is_finite(),
            "`rewards.{name}.weight` is {weight:?}{from}, but must be a finite number"
        );
        let plugin: Option<String> = settings.take("use")?;
        resolved[&name] = match registry::find("rewards", plugin.as_ref().unwrap_or(&name)) {
            Ok(entry) => (entry.parse)(&settings)?,
            Err(_) if table.origin(&name) == Origin::BuiltIn => continue,
            Err(error) => {
                let Some(meant) = reward_with_keys(&settings).filter(|_| plugin.is_none()) else {
                    return Err(error.context(format!("`rewards.{name}`{from}")));
                };
                return Err(bad_input!(
                    "`rewards.{name}`{from} names no plugin, but has the keys of `{meant}`. Add \
                     `use = \"{meant}\"`, or name it `rewards.{meant}`"
                ));
            }
        };
        resolved[&name]["weight"] = weight.into();
        if let Some(plugin) = plugin {
            resolved[&name]["use"] = plugin.into();
        }
    }
    Ok(resolved)
}

/// The linked reward that has all the keys of `settings`, if there is only one.
fn reward_with_keys(settings: &Table) -> Option<&'static str> {
    let has_all = |keys: Json| settings.values.keys().all(|key| keys.get(key).is_some());
    let mut names = registry::names("rewards");
    names.retain(|name| registry::defaults("rewards", name).is_ok_and(has_all));
    names.pop().filter(|_| names.is_empty() && !settings.values.is_empty())
}

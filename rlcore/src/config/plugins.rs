//! Reading the tables that choose and configure plugins.

use anyhow::{Context as _, Result};
use figment::Figment;
use serde_json::json;

use super::{DEFAULTS, Table};
use crate::{Json, bad_input, ensure_input, registry};

/// Takes `use` and every plugin's subtable out of `table`, and returns what is in use.
pub(super) fn resolve_choice(kind: &str, table: &mut Table, overrides: &Figment) -> Result<Json> {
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
pub(super) fn resolve_executors(table: &mut Table) -> Result<Json> {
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

/// A reward's table has its plugin's name, or any name and `use`, so that one can serve twice.
pub(super) fn resolve_rewards(mut table: Table) -> Result<Json> {
    let mut resolved = json!({});
    for name in table.values.keys().cloned().collect::<Vec<_>>() {
        let origin = table.origin(&name);
        let mut settings = table.take_table(&name)?;
        let weight: f64 = settings.take("weight")?.unwrap_or(1.0);
        ensure_input!(
            (weight as f32).is_finite(),
            "`rewards.{name}.weight` is {weight:?}{origin}, but must be a finite number"
        );
        let plugin: Option<String> = settings.take("use")?;
        resolved[&name] = match registry::find("rewards", plugin.as_ref().unwrap_or(&name)) {
            Ok(entry) => (entry.parse)(&settings)?,
            Err(_) if origin.contains(DEFAULTS) => continue,
            Err(_) if plugin.is_none() && settings.values.contains_key("run") => {
                return Err(bad_input!(
                    "`rewards.{name}`{origin} has `run`, but names no plugin. Add `use = \"command\"`"
                ));
            }
            Err(error) => return Err(error.context(format!("`rewards.{name}`{origin}"))),
        };
        resolved[&name]["weight"] = weight.into();
        if let Some(plugin) = plugin {
            resolved[&name]["use"] = plugin.into();
        }
    }
    Ok(resolved)
}

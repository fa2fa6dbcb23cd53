//! Where settings come from, and which source wins.

use std::path::Path;

use anyhow::Result;
use figment::value::{Dict, Map, Value};

use super::depth::{MAX_DEPTH, check_depth};
use super::layers::{Layer, Layers, Origin};
use super::table::describe;
use super::{Config, DEFAULTS, FORMAT_VERSION, Oai, dotenv, top_level_keys, trl};
use crate::{bad_input, ensure_input, text, unknown_name};

const PREFIX: &str = "TEMPER_";
/// The largest config file or `.env`.
const MAX_FILE_MIB: u64 = 1;

/// Variables that other programs read too, and the keys that they set.
const COMMON_VARIABLES: [(&str, &str); 3] =
    [("HF_MODEL", "model.name"), ("OAI_BASE_URL", "oai.base_url"), ("OAI_MODEL", "oai.model")];

/// A table, a plugin and its setting. Keys below these may be a user's own data.
const NAMED_LEVELS: usize = 3;

/// The layers of a [`Config`]. Weakest first: built-in defaults, the file's `default` profile, each
/// selected profile, `.env`, the environment, flags.
#[derive(Clone, Default)]
pub struct Sources {
    /// The file's profiles by name.
    profiles: Map<String, Layer>,
    /// Between the `default` profile and the selected ones.
    inherited: Vec<Layer>,
    selected: Vec<String>,
    overrides: Vec<Layer>,
    is_toy: bool,
}

impl Sources {
    /// Starts from a config file.
    pub fn file(path: &Path) -> Result<Self> {
        Self::text(&path.display().to_string(), &text::read_at_most(path, MAX_FILE_MIB)?)
    }

    /// Starts from the text of a config file, which messages call `name`.
    pub fn text(name: &str, text: &str) -> Result<Self> {
        check_depth(name, text)?;
        let mut tables: Dict =
            toml::from_str(text).map_err(|error| bad_input!("{name}: {error}"))?;
        if let Some(version) = tables.remove("version") {
            ensure_input!(
                version.to_i128() == Some(FORMAT_VERSION.into()),
                "{name}: `version` is {}, and this release reads version {FORMAT_VERSION}. Upgrade Temper",
                describe(&version.to_actual())
            );
        }
        let mut profiles = Map::new();
        let keys = top_level_keys();
        for (profile, values) in tables {
            // A setting at the top would pass for a profile that nobody selects, and be ignored.
            let values = values.into_dict().filter(|_| !keys.contains(&profile.to_lowercase()));
            let values = values.ok_or_else(|| {
                bad_input!(
                    "{name}: `{profile}` stands outside any profile. Put it under `[default]`, or \
                     write its table as `[default.{profile}]`"
                )
            })?;
            let name_in_file = format!("{name} [{profile}]");
            let values = lower_keys(&name_in_file, values, NAMED_LEVELS)?;
            let layer = Layer { name: name_in_file, values };
            layer.check_profile(&profile, &keys)?;
            ensure_input!(
                profiles.insert(profile.to_lowercase(), layer).is_none(),
                "{name}: two profiles are named `{profile}`, but for letter case. Rename one"
            );
        }
        Ok(Self { profiles, ..Self::default() })
    }

    /// Replaces the `default` profile with that of another file, such as a run's `config.toml`.
    pub fn default_from(mut self, path: &Path) -> Result<Self> {
        self.profiles.remove("default");
        self.profiles.remove(&toy_of("default"));
        self.profiles.extend(Self::file(path)?.profiles.remove_entry("default"));
        Ok(self)
    }

    /// Lays some keys or tables of another file's `default` profile over this one's.
    pub fn inherit(mut self, path: &Path, keys: &[&str]) -> Result<Self> {
        if let Some(Layer { name, values }) = Self::file(path)?.profiles.remove("default") {
            let values = Value::from(values);
            for (key, value) in keys.iter().filter_map(|key| Some((key, values.find_ref(key)?))) {
                self.inherited.push(Layer::of(&name, key, value.clone())?);
            }
        }
        Ok(self)
    }

    /// Lays one value over the `default` profile, where profiles, variables and flags still win.
    pub fn suggest(mut self, source: &str, key: &str, value: impl ToString) -> Result<Self> {
        self.inherited.push(Layer::of(source, key, value.to_string().into())?);
        Ok(self)
    }

    /// Lays a profile of the file over those selected before.
    pub fn profile(mut self, name: &str) -> Result<Self> {
        let key = name.to_lowercase();
        ensure_input!(
            key == "default" || self.profiles.contains_key(&key),
            "{}",
            unknown_name(
                "profile",
                name,
                self.profiles.keys().filter(|key| !key.ends_with("_toy"))
            )
        );
        self.selected.push(key);
        Ok(self)
    }

    /// Lays over each profile in use its companion `NAME_toy`, if the file has one. That holds what
    /// suits only the file's own model and tasks.
    #[doc(hidden)]
    pub fn toy(self) -> Self {
        Self { is_toy: true, ..self }
    }

    /// Removes `TABLE.KEY` from the `default` profile.
    #[doc(hidden)]
    pub fn unset(mut self, key: &str) -> Self {
        if let Some((table, key)) = key.split_once('.')
            && let Some(default) = self.profiles.get_mut("default")
            && let Some(Value::Dict(_, values)) = default.values.get_mut(table)
        {
            values.remove(key);
        }
        self
    }

    /// The layers below `.env`, the environment and flags.
    #[doc(hidden)]
    pub fn without_overrides(&self) -> Self {
        Self { overrides: Vec::new(), ..self.clone() }
    }

    /// The variables in the working folder's `.env` whose names are `wanted`, in its order. Its
    /// other lines may be anything.
    pub fn dotenv(wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>> {
        let path = Path::new(".env");
        if !path.is_file() {
            return Ok(Vec::new());
        }
        dotenv::parse(&text::read_at_most(path, MAX_FILE_MIB)?, &wanted)
    }

    /// Adds the working folder's `.env`, then this process's environment.
    pub fn environment(self) -> Result<Self> {
        let file = Self::dotenv(|name| {
            let name = name.to_uppercase();
            let is_common = COMMON_VARIABLES.iter().any(|(common, _)| *common == name);
            is_common || name.starts_with(PREFIX) || name == Oai::KEY_VARIABLE
        })?;
        let unicode = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            key.into_string().ok().zip(value.into_string().ok())
        };
        let process = std::env::vars_os().filter_map(unicode).collect();
        self.variables(".env", file)?.variables("the environment", process)
    }

    /// Adds `KEY=VALUE`, as `--set` takes it. A value that starts like a TOML list, table or quoted
    /// string is read as one.
    pub fn assign(self, assignment: &str) -> Result<Self> {
        let (key, value) = assignment
            .split_once('=')
            .ok_or_else(|| bad_input!("`--set {assignment}` has no value. Write KEY=VALUE"))?;
        let value = parse_value(key, value)?;
        self.with("--set", key.trim(), value)
    }

    /// Adds one value, taken as it is, from the flag or other source called `source`.
    pub fn set(self, source: &str, key: &str, value: impl ToString) -> Result<Self> {
        self.with(source, key, value.to_string().into())
    }

    /// Merges the layers and checks every table.
    pub fn resolve(self) -> Result<Config> {
        let defaults = toml::from_str(include_str!("defaults.toml"))?;
        let mut layers = Layers::default();
        layers.push(Origin::BuiltIn, &Layer { name: DEFAULTS.into(), values: defaults });
        if cfg!(windows) {
            layers.push(Origin::BuiltIn, &Layer::of(DEFAULTS, "sandbox.use", "job".into())?);
        }
        let profile = |name: &str| {
            let toy = self.profiles.get(&toy_of(name)).filter(|_| self.is_toy);
            self.profiles.get(name).into_iter().chain(toy)
        };
        let selected = self.selected.iter().flat_map(|name| profile(name));
        profile("default").for_each(|layer| layers.push(Origin::File, layer));
        self.inherited.iter().for_each(|layer| layers.push(Origin::Suggested, layer));
        selected.for_each(|layer| layers.push(Origin::File, layer));
        self.overrides.iter().for_each(|layer| layers.push(Origin::Override, layer));
        Config::resolve(layers)
    }

    fn variables(mut self, source: &str, mut variables: Vec<(String, String)>) -> Result<Self> {
        // By name alone, so that the last of a repeated name wins.
        variables.sort_by_key(|(name, _)| name.to_uppercase());
        for (name, value) in variables {
            let upper = name.to_uppercase();
            let source = format!("{name} in {source}");
            let common = COMMON_VARIABLES.iter().find(|(name, _)| *name == upper);
            if let Some((_, key)) = common.filter(|_| !value.is_empty()) {
                self = self.set(&source, key, value)?;
            } else if let Some(key) = upper.strip_prefix(PREFIX) {
                let key = key.to_lowercase().replace("__", ".");
                // Other names with our prefix, such as secrets, are not settings.
                if key.contains('.') || top_level_keys().contains(&key) {
                    self = self.with(&source, &key, parse_value(&name, &value)?)?;
                } else if key
                    .split_once('_')
                    .is_some_and(|(table, _)| top_level_keys().contains(&table.into()))
                {
                    let meant = key.to_uppercase().replacen('_', "__", 1);
                    tracing::warn!("{source} is no setting. Did you mean {PREFIX}{meant}?");
                }
            }
        }
        Ok(self)
    }

    fn with(mut self, source: &str, key: &str, value: Value) -> Result<Self> {
        self.overrides.push(Layer::of(source, key, value)?);
        Ok(self)
    }
}

impl Layer {
    fn of(source: &str, key: &str, value: Value) -> Result<Self> {
        ensure_input!(
            !key.split('.').any(str::is_empty),
            "`{key}` (from {source}) is not a key. Write it like `train.lr`"
        );
        ensure_input!(
            key.split('.').count() <= MAX_DEPTH,
            "a key from {source:.60} nests deeper than the limit of {MAX_DEPTH} levels. Write it like `train.lr`"
        );
        let values = figment::util::nest(key, value).into_dict().unwrap_or_default();
        Ok(Self { name: source.into(), values: lower_keys(source, values, NAMED_LEVELS)? })
    }

    /// Refuses typos that would turn a table into a profile that is never selected.
    fn check_profile(&self, profile: &str, keys: &[String]) -> Result<()> {
        ensure_input!(
            strsim::osa_distance(&profile.to_lowercase(), "default") != 1,
            "{}: this profile applies only when it is selected. Did you mean `[default]`? If not, \
             give it a name less like that",
            self.name
        );
        match self.values.keys().find(|key| !keys.contains(key)) {
            Some(key) => {
                let problem =
                    trl::unknown_key("", key).unwrap_or_else(|| unknown_name("key", key, keys));
                Err(bad_input!("`{key}` (from {}): {problem}", self.name))
            }
            None => Ok(()),
        }
    }
}

fn toy_of(profile: &str) -> String {
    format!("{profile}_toy")
}

/// Keys mean the same in any letter case, as they do in the environment.
fn lower_keys(source: &str, table: Dict, levels: usize) -> Result<Dict> {
    let mut lowered = Dict::new();
    for (key, value) in table {
        let value = match value {
            Value::Dict(tag, inner) if levels > 1 => {
                Value::Dict(tag, lower_keys(source, inner, levels - 1)?)
            }
            other => other,
        };
        ensure_input!(
            lowered.insert(key.to_lowercase(), value).is_none(),
            "{source}: `{key}` is given twice, but for letter case. Keep one"
        );
    }
    Ok(lowered)
}

fn parse_value(key: &str, text: &str) -> Result<Value> {
    check_depth(key, &format!("value = {text}"))?;
    let parsed =
        || toml::from_str::<Dict>(&format!("value = {text}")).map(|mut d| d.remove("value"));
    match text.trim_start().chars().next() {
        Some('[') => parsed().ok().flatten().ok_or_else(|| {
            bad_input!(
                "`{key}`: {text} is not a list. Write it like [\"a\", \"b\"], or quote it as text"
            )
        }),
        // `{prompt} ...` is text, not a broken table.
        Some('{' | '"' | '\'') => Ok(parsed().ok().flatten().unwrap_or_else(|| text.into())),
        _ => Ok(text.into()),
    }
}

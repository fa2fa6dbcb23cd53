//! Typed values out of merged layers, with errors that name the key and where it was set.

use anyhow::Result;
use figment::error::{Actual, Kind};
use figment::value::{Dict, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::layers::{Layers, Origin};
use super::lenient::Lenient;
use super::trl;
use crate::{Json, bad_input, ensure_input, unknown_name};

/// The merged values under one key.
pub(crate) struct Table<'a> {
    layers: &'a Layers,
    /// Empty, or a dotted path that ends in a dot.
    prefix: String,
    pub(super) values: Dict,
    /// Keys that are valid here but were read apart, for suggestions.
    pub(super) siblings: Vec<String>,
}

impl<'a> Table<'a> {
    pub(super) fn root(layers: &'a Layers) -> Result<Self> {
        Ok(Self {
            layers,
            prefix: String::new(),
            values: layers.merged.extract()?,
            siblings: Vec::new(),
        })
    }

    /// A table that was read from `layers` before, and stood at `path`.
    pub(crate) fn detached(layers: &'a Layers, path: &str, values: &Json) -> Result<Self> {
        let mut values = values.clone();
        super::drop_unset(&mut values);
        let values = Value::serialize(values)?.into_dict();
        let values = values.ok_or_else(|| bad_input!("`{path}` must be a table"))?;
        Ok(Self { layers, prefix: format!("{path}."), values, siblings: Vec::new() })
    }

    /// Takes the table `key` out of this one. A missing table is an empty one.
    pub(super) fn take_table(&mut self, key: &str) -> Result<Table<'a>> {
        let path = format!("{}{key}", self.prefix);
        let values = match self.values.remove(key) {
            None => Dict::new(),
            Some(Value::Dict(_, values)) => values,
            Some(other) => {
                let found = describe(&other.to_actual());
                let from = self.source_note(key);
                return Err(bad_input!(
                    "`{path}` is {found}{from}, but must be a table. Set a key in it: `{path}.KEY`"
                ));
            }
        };
        self.siblings.push(key.into());
        Ok(Table { layers: self.layers, prefix: path + ".", values, siblings: Vec::new() })
    }

    /// Takes the value `key` out of this table.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.siblings.push(key.into());
        let Some(value) = self.values.remove(key) else { return Ok(None) };
        self.read(Some(key), &value).map(Some)
    }

    /// The whole table as a `T`. Flags and variables give text, so text may stand for a number.
    pub(crate) fn extract<T: DeserializeOwned>(&self) -> Result<T> {
        self.read(None, &Value::from(self.values.clone()))
    }

    /// `settings` as JSON. Refuses keys that it lost, in case its type accepts unknown ones.
    pub(crate) fn round_trip(&self, settings: &impl Serialize) -> Result<Json> {
        let json = serde_json::to_value(settings)?;
        self.refuse_lost_keys("", &self.values, &json)?;
        Ok(json)
    }

    /// A plugin's complaint about this table, as bad input.
    pub(crate) fn invalid(&self, error: anyhow::Error) -> anyhow::Error {
        bad_input!("in `{}`: {error:#}", self.prefix.trim_end_matches('.'))
    }

    /// ` (from SOURCE)`, or nothing for a value that no layer sets.
    pub(super) fn source_note(&self, key: &str) -> String {
        let source = self.layers.source(&format!("{}{key}", self.prefix));
        source.map_or(String::new(), |source| format!(" (from {source})"))
    }

    /// The sort of layer that set `key`.
    pub(super) fn origin(&self, key: &str) -> Origin {
        self.layers.origin(&format!("{}{key}", self.prefix))
    }

    /// `key` may be a dotted path below this table.
    pub(super) fn unknown_key<S: AsRef<str>>(&self, key: &str, valid: &[S]) -> String {
        let (parents, name) = key.rsplit_once('.').unwrap_or(("", key));
        let siblings = self.siblings.iter().filter(|_| parents.is_empty()).map(String::as_str);
        let mut valid: Vec<&str> = valid.iter().map(AsRef::as_ref).chain(siblings).collect();
        valid.sort_unstable();
        valid.dedup();
        let problem = trl::unknown_key(&self.prefix, name)
            .unwrap_or_else(|| unknown_name("key", name, valid));
        format!("`{}{key}`{}: {problem}", self.prefix, self.source_note(key))
    }

    fn refuse_lost_keys(&self, path: &str, given: &Dict, kept: &Json) -> Result<()> {
        let valid: Vec<&String> = kept.as_object().into_iter().flat_map(|map| map.keys()).collect();
        for (name, value) in given {
            let key = format!("{path}{name}");
            ensure_input!(valid.contains(&name), "{}", self.unknown_key(&key, &valid));
            if let Some(table) = value.as_dict().filter(|_| kept[name].is_object()) {
                self.refuse_lost_keys(&(key + "."), table, &kept[name])?;
            }
        }
        Ok(())
    }

    /// `value` stands at `key` in this table, or else is the whole table.
    fn read<T: DeserializeOwned>(&self, key: Option<&str>, value: &Value) -> Result<T> {
        serde_path_to_error::deserialize(Lenient(value)).map_err(|error| {
            // A list is set as a whole, so the path to its source ends there.
            let below = error.path().iter().map_while(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let path: Vec<&str> = key.into_iter().chain(below).collect();
            self.explain(&path.join("."), error.inner())
        })
    }

    fn explain(&self, key: &str, error: &figment::Error) -> anyhow::Error {
        let problem = match &error.kind {
            Kind::UnknownField(_, valid) => return bad_input!("{}", self.unknown_key(key, valid)),
            Kind::UnknownVariant(found, valid) => unknown_name("value", found, *valid),
            Kind::InvalidType(found, wanted) | Kind::InvalidValue(found, wanted) => {
                let wanted = match wanted.as_str() {
                    "usize" | "u64" | "u32" => "a whole number, 0 or more",
                    "i64" => "a whole number",
                    "f64" | "f32" => "a number",
                    "a boolean" => "true or false",
                    "a sequence" => "a list, such as [\"a\", \"b\"]",
                    other if other.starts_with("struct ") => "a table",
                    other if other.starts_with("enum ") => "a name",
                    other => other,
                };
                format!("found {}, but expected {wanted}", describe(found))
            }
            other => other.to_string(),
        };
        let path = format!("{}{key}", self.prefix);
        bad_input!("`{}`{}: {problem}", path.trim_end_matches('.'), self.source_note(key))
    }
}

/// A value in the words of a config file, not serde's.
pub(super) fn describe(value: &Actual) -> String {
    match value {
        Actual::Bool(value) => value.to_string(),
        Actual::Unsigned(value) => value.to_string(),
        Actual::Signed(value) => value.to_string(),
        Actual::Float(value) => format!("{value:?}"),
        Actual::Str(value) => format!("{value:?}"),
        Actual::Seq => "a list".into(),
        Actual::Map => "a table".into(),
        other => other.to_string(),
    }
}

//! Typed values out of merged layers, with errors that name the key and where it was set.

use anyhow::Result;
use figment::Figment;
use figment::error::Kind;
use figment::providers::Serialized;
use figment::value::{Dict, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Json, bad_input, ensure_input, unknown_name};

/// The merged values under one key.
pub(crate) struct Table<'a> {
    layers: &'a Figment,
    /// Empty, or a dotted path that ends in a dot.
    prefix: String,
    pub(super) values: Dict,
    /// Keys that are valid here but were read apart, for suggestions.
    pub(super) siblings: Vec<String>,
}

impl<'a> Table<'a> {
    pub(super) fn root(layers: &'a Figment) -> Result<Self> {
        Ok(Self { layers, prefix: String::new(), values: layers.extract()?, siblings: Vec::new() })
    }

    /// Takes the table `key` out of this one. A missing table is an empty one.
    pub(super) fn take_table(&mut self, key: &str) -> Result<Table<'a>> {
        let path = format!("{}{key}", self.prefix);
        let values = match self.values.remove(key) {
            None => Dict::new(),
            Some(Value::Dict(_, values)) => values,
            Some(other) => {
                let (found, origin) = (other.to_actual(), self.origin(key));
                return Err(bad_input!(
                    "`{path}` is {found}{origin}, but must be a table. Set a key in it: `{path}.KEY`"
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
        let alone = Figment::from(Serialized::default(key, value));
        alone.extract_inner_lossy(key).map(Some).map_err(|mut error| {
            error.path = vec![key.into()];
            self.explain(error)
        })
    }

    /// The whole table as a `T`. Flags and variables give text, so text may stand for a number.
    pub(crate) fn extract<T: DeserializeOwned>(&self) -> Result<T> {
        let alone = Figment::from(Serialized::defaults(&self.values));
        alone.extract_lossy().map_err(|error| self.explain(error))
    }

    /// `settings` as JSON. Refuses keys that it lost, in case its type accepts unknown ones.
    pub(crate) fn round_trip(&self, settings: &impl Serialize) -> Result<Json> {
        let json = serde_json::to_value(settings)?;
        let kept: Vec<&String> = json.as_object().into_iter().flat_map(|map| map.keys()).collect();
        for key in self.values.keys() {
            ensure_input!(kept.contains(&key), "{}", self.unknown_key(key, &kept));
        }
        Ok(json)
    }

    /// A plugin's complaint about this table, as bad input.
    pub(crate) fn invalid(&self, error: anyhow::Error) -> anyhow::Error {
        bad_input!("in `{}`: {error:#}", self.prefix.trim_end_matches('.'))
    }

    /// ` (from SOURCE)`, or nothing for a value that no layer sets.
    pub(super) fn origin(&self, key: &str) -> String {
        let metadata = self.layers.find_metadata(&format!("{}{key}", self.prefix));
        metadata.map_or(String::new(), |metadata| format!(" (from {})", metadata.name))
    }

    /// `key` may be a dotted path below this table.
    pub(super) fn unknown_key<S: AsRef<str>>(&self, key: &str, valid: &[S]) -> String {
        let (parents, name) = key.rsplit_once('.').unwrap_or(("", key));
        let siblings = self.siblings.iter().filter(|_| parents.is_empty()).map(String::as_str);
        let mut valid: Vec<&str> = valid.iter().map(AsRef::as_ref).chain(siblings).collect();
        valid.sort_unstable();
        valid.dedup();
        format!("`{}{key}`{}: {}", self.prefix, self.origin(key), unknown_name("key", name, valid))
    }

    fn explain(&self, error: figment::Error) -> anyhow::Error {
        let key = error.path.join(".");
        let problem = match &error.kind {
            Kind::UnknownField(_, valid) => return bad_input!("{}", self.unknown_key(&key, valid)),
            Kind::UnknownVariant(found, valid) => unknown_name("value", found, *valid),
            Kind::InvalidType(found, wanted) | Kind::InvalidValue(found, wanted) => {
                let wanted = match wanted.as_str() {
                    "usize" | "u64" | "u32" => "a whole number, 0 or more",
                    "i64" => "a whole number",
                    "f64" | "f32" => "a number",
                    "a sequence" => "a list, such as [\"a\", \"b\"]",
                    other if other.starts_with("struct ") => "a table",
                    other => other,
                };
                format!("found {found}, but expected {wanted}")
            }
            other => other.to_string(),
        };
        let path = format!("{}{key}", self.prefix);
        bad_input!("`{}`{}: {problem}", path.trim_end_matches('.'), self.origin(&key))
    }
}

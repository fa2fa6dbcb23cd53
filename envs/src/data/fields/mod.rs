//! JSON objects read key by key, with errors that give the key's whole path.
//!
//! Values stay JSON text until they are asked for, so that numbers keep every digit.

mod columns;
pub(crate) mod json;
pub(crate) mod literal;
pub(crate) mod row;

use std::fmt;

use anyhow::{Error, Result, anyhow, bail, ensure};
use rlcore::unknown_name;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub(crate) use self::json::{MAX_DEPTH, MAX_TASK_MIB, Scanner, check_size, check_width};
pub(crate) use self::row::{NO_STATEMENT, Unusable, check_version, id, number};

/// The keys of one object that have not been taken yet.
#[derive(Clone, Default)]
pub(crate) struct Fields {
    /// Empty for a row, or like `cases[2].`.
    prefix: String,
    entries: Vec<(String, Box<RawValue>)>,
    /// The keys that mean something here, for suggestions.
    valid: &'static [&'static str],
    /// Whether these are the cells of a CSV file, which holds numbers and lists as text too.
    are_cells: bool,
}

impl Fields {
    /// Names the keys that mean something here, in any letter case, and refuses a repeated one.
    pub(crate) fn with_keys(mut self, valid: &'static [&'static str]) -> Result<Self> {
        let mut seen = Vec::new();
        for (key, _) in &mut self.entries {
            if let Some(&name) = valid.iter().find(|name| name.eq_ignore_ascii_case(key.trim())) {
                ensure!(!seen.contains(&name), "`{}{name}` is given twice. Keep one", self.prefix);
                seen.push(name);
                *key = name.into();
            }
        }
        Ok(Self { valid, ..self })
    }

    /// Whether `key` has a value other than null.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, value)| name == key && value.get() != "null")
    }

    /// [`Self::has`], in any letter case.
    pub(crate) fn has_any_case(&self, key: &str) -> bool {
        self.keys().any(|name| key.eq_ignore_ascii_case(name.trim()) && self.has(name))
    }

    /// `key` as errors name it.
    pub(crate) fn path(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Whether `key` is a list, or a list of objects inside a string.
    pub(crate) fn is_list(&self, key: &str) -> bool {
        let is_list = |json: &str| json.starts_with('[') || json.starts_with("\"[{");
        self.entries.iter().any(|(name, value)| name == key && is_list(value.get()))
    }

    /// Whether all of `keys` are there, even as null, in any letter case.
    pub(crate) fn names(&self, keys: &[&str]) -> bool {
        keys.iter().all(|key| self.keys().any(|name| key.eq_ignore_ascii_case(name.trim())))
    }

    /// Takes the JSON text of `key`, null included, on one line.
    pub(crate) fn raw(&mut self, key: &str) -> Option<String> {
        let index = self.entries.iter().position(|(name, _)| name == key)?;
        Some(json::one_line(Box::<str>::from(self.entries.remove(index).1).into()))
    }

    /// Takes `key`, which must be `wanted`. Null counts as absent, since tables export it so.
    pub(crate) fn take<T: DeserializeOwned>(
        &mut self,
        key: &str,
        wanted: &str,
    ) -> Result<Option<T>> {
        let Some(json) = self.raw(key) else { return Ok(None) };
        match self.parse(key, &json, wanted) {
            Err(error) if self.are_cells => {
                let typed = columns::typed(&json).ok_or(error)?;
                self.parse(key, &typed, wanted)
            }
            parsed => parsed,
        }
    }

    /// Takes a string that must be there.
    pub(crate) fn text(&mut self, key: &str, fix: &str) -> Result<String> {
        self.take(key, "a string")?.ok_or_else(|| self.missing(key, fix))
    }

    /// Takes a string, which counts as absent if it is blank.
    pub(crate) fn filled(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.take::<String>(key, "a string")?.filter(|text| !text.trim().is_empty()))
    }

    /// Takes an object whose keys are all optional, and so may itself be absent.
    pub(crate) fn table(&mut self, key: &str, valid: &'static [&'static str]) -> Result<Fields> {
        let table = self.take(key, "a table")?.unwrap_or_default();
        let table = self.adopt(key, table, valid)?;
        table.refuse_typos(valid).map(|()| table)
    }

    /// Takes a list of any number of such objects.
    pub(crate) fn tables(
        &mut self,
        key: &str,
        valid: &'static [&'static str],
    ) -> Result<Vec<Fields>> {
        let tables: Vec<Fields> = self.take(key, "a list of tables")?.unwrap_or_default();
        let adopt = |(index, table)| {
            let table = self.adopt(&format!("{key}[{index}]"), table, valid)?;
            table.refuse_typos(valid).map(|()| table)
        };
        tables.into_iter().enumerate().map(adopt).collect()
    }

    /// Takes a list or an object, which tables often hold as JSON inside a string. A blank string
    /// counts as absent.
    pub(crate) fn nested<T: DeserializeOwned>(
        &mut self,
        key: &str,
        wanted: &str,
    ) -> Result<Option<T>> {
        let Some(json) = self.unquoted(key)? else { return Ok(None) };
        self.parse(key, &json, wanted)
    }

    /// Takes the JSON text of a list or an object, out of its string if it is in one.
    pub(crate) fn unquoted(&mut self, key: &str) -> Result<Option<String>> {
        let Some(json) = self.raw(key).filter(|json| json != "null") else { return Ok(None) };
        match serde_json::from_str::<String>(&json) {
            Ok(text) if text.trim().is_empty() => Ok(None),
            Ok(text) if text.trim_start().starts_with(['[', '{']) || text == "null" => {
                let from_python = self.are_cells.then(|| literal::to_json(&text)).flatten();
                let text = from_python.unwrap_or(text);
                json::check_depth(&text, 0)
                    .map_err(|error| anyhow!("`{}{key}` {error}", self.prefix))?;
                Ok(Some(text))
            }
            _ => Ok(Some(json)),
        }
    }

    /// Takes an object with the keys `valid`.
    pub(crate) fn object(
        &mut self,
        key: &str,
        valid: &'static [&'static str],
    ) -> Result<Option<Fields>> {
        let fields = self.nested(key, "an object")?;
        fields.map(|fields| self.adopt(key, fields, valid)).transpose()
    }

    /// Makes errors about `child` say that it stands under `key`.
    pub(crate) fn adopt(
        &self,
        key: &str,
        child: Fields,
        valid: &'static [&'static str],
    ) -> Result<Fields> {
        Fields { prefix: format!("{}{key}.", self.prefix), ..child }.with_keys(valid)
    }

    /// Takes a list of at least one object, each with the keys `valid`.
    pub(crate) fn objects(
        &mut self,
        key: &str,
        valid: &'static [&'static str],
    ) -> Result<Option<Vec<Fields>>> {
        let Some(items) = self.nested::<Vec<Box<RawValue>>>(key, "a list of objects")? else {
            return Ok(None);
        };
        ensure!(!items.is_empty(), "`{}{key}` is empty. Give at least one", self.prefix);
        let object = |(index, item): (usize, &RawValue)| {
            let key = format!("{key}[{index}]");
            let fields: Fields = serde_json::from_str(item.get())
                .map_err(|_| self.wrong(&key, item.get(), "an object"))?;
            self.adopt(&key, fields, valid)
        };
        items.iter().map(Box::as_ref).enumerate().map(object).collect::<Result<_>>().map(Some)
    }

    /// Other keys are welcome, so a typo in an optional one would pass unseen. This refuses keys
    /// that are one typo from an `optional` key which the object lacks.
    pub(crate) fn refuse_typos(&self, optional: &[&str]) -> Result<()> {
        for name in optional.iter().filter(|name| self.keys().all(|key| key != **name)) {
            for key in self.other_keys() {
                let lower = key.to_lowercase();
                // Published datasets have `solutions` and the like, with meanings of their own.
                let plural = lower.trim_end_matches('s') == name.trim_end_matches('s');
                let near = lower.len().abs_diff(name.len()) <= 1
                    && strsim::osa_distance(&lower, name) == 1;
                // `checked` and `started` are words too.
                if near && !plural && !lower.ends_with("ed") {
                    bail!("{}", unknown_name("key", key, self.valid));
                }
            }
        }
        Ok(())
    }

    /// Says that `key` is missing, or that it is misspelt if another key looks like it.
    pub(crate) fn missing(&self, key: &str, fix: &str) -> Error {
        let path = self.path(key);
        match self.misspelling(key) {
            Some(hint) => anyhow!("`{path}` is missing: {hint}"),
            None => anyhow!("`{path}` is missing. {fix}"),
        }
    }

    /// The complaint about a key that looks like `key`, if there is one.
    pub(crate) fn misspelling(&self, key: &str) -> Option<String> {
        let near = |other: &&str| strsim::jaro_winkler(&other.to_lowercase(), key) > 0.85;
        self.other_keys().find(near).map(|other| unknown_name("key", other, self.valid))
    }

    /// Says that `key` holds `json` in place of what is `wanted`.
    pub(crate) fn wrong(&self, key: &str, json: &str, wanted: &str) -> Error {
        let start: String = json.chars().take(40).collect();
        let cut = if start.len() < json.len() { "..." } else { "" };
        anyhow!("`{}{key}` is {start}{cut}, but must be {wanted}", self.prefix)
    }

    /// What was not taken. A value that [`rlcore::Json`] cannot hold is kept as its JSON text,
    /// and so is one with more items than the row has left to spend.
    pub(crate) fn rest(self) -> serde_json::Map<String, rlcore::Json> {
        let mut spare_items = json::MAX_ITEMS;
        let mut value = |json: &str| {
            let Some(left) = spare_items.checked_sub(json::count_items(json, usize::MAX)) else {
                return json.into();
            };
            spare_items = left;
            serde_json::from_str(json).unwrap_or_else(|_| json.into())
        };
        self.entries.into_iter().map(|(key, json)| (key, value(json.get()))).collect()
    }

    /// Those of `keys` that have a value.
    pub(crate) fn only(mut self, keys: &[&str]) -> serde_json::Map<String, rlcore::Json> {
        self.entries.retain(|(key, json)| keys.contains(&key.as_str()) && json.get() != "null");
        self.rest()
    }

    fn parse<T: DeserializeOwned>(&self, key: &str, json: &str, wanted: &str) -> Result<T> {
        json::check_width(json, json::PARSED_LEVELS)
            .map_err(|error| anyhow!("`{}{key}` {error}", self.prefix))?;
        serde_json::from_str(json).map_err(|_| self.wrong(key, json, wanted))
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(key, _)| key.as_str())
    }

    fn other_keys(&self) -> impl Iterator<Item = &str> {
        self.keys().filter(|key| !self.valid.contains(key))
    }
}

/// A map would drop a repeated key without a word.
impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries)
    }
}

struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Fields { entries, ..Fields::default() })
    }
}

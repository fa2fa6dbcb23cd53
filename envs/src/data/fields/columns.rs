//! A row seen as a table's: the names of its columns, and changing them.

use anyhow::Result;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{Fields, literal};

/// How many columns an error lists.
const LISTED: usize = 40;

impl Fields {
    /// A row of a CSV file. An empty cell is null.
    pub(crate) fn of_cells<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut row = Self { are_cells: true, ..Self::default() };
        for (name, cell) in cells {
            let value = Some(cell).filter(|cell| !cell.trim().is_empty());
            row.entries.push((name.into(), to_raw_value(&value)?));
        }
        Ok(row)
    }

    /// Whether `name` is `key` as people write it, such as `Task ID` for `task_id`.
    pub(crate) fn is_spelling(name: &str, key: &str) -> bool {
        let plain = |c: char| if c == ' ' || c == '-' { '_' } else { c.to_ascii_lowercase() };
        name.trim().chars().map(plain).eq(key.trim().chars().map(plain))
    }

    /// The JSON text of `key`, in any spelling, which stays in the row.
    pub(crate) fn peek(&self, key: &str) -> Option<&str> {
        self.position(key).map(|index| self.entries[index].1.get())
    }

    /// Calls the column `from` by the name `to`, in place of one that has that name. Returns
    /// whether there is such a column.
    pub(crate) fn rename(&mut self, from: &str, to: &str) -> bool {
        self.rename_all(&[(from, to)]).is_ok()
    }

    /// [`Self::rename`] for several pairs at once, so that two columns may swap. The error is a
    /// column that is missing.
    pub(crate) fn rename_all<'a>(&mut self, pairs: &[(&'a str, &str)]) -> Result<(), &'a str> {
        let mut renamed = Vec::new();
        for (from, to) in pairs {
            let index = self.position(from).ok_or(*from)?;
            renamed.push((to.to_string(), self.entries[index].1.clone()));
        }
        let is_named = |name: &str| {
            pairs.iter().any(|(from, to)| [from, to].iter().any(|key| Self::is_spelling(name, key)))
        };
        self.entries.retain(|(name, _)| !is_named(name));
        self.entries.extend(renamed);
        Ok(())
    }

    pub(crate) fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.entries.retain(|(name, _)| !Self::is_spelling(name, key));
        self.entries.push((key.into(), to_raw_value(value)?));
        Ok(())
    }

    /// Parts the columns that are among `keys`, in any letter case, from the others.
    pub(crate) fn partition(self, keys: &[&str]) -> (Self, Self) {
        let is_among = |(name, _): &(String, Box<RawValue>)| {
            keys.iter().any(|key| key.eq_ignore_ascii_case(name.trim()))
        };
        let (among, others) = self.entries.into_iter().partition(is_among);
        (Self { entries: among, ..Self::default() }, Self { entries: others, ..Self::default() })
    }

    /// The columns' names, for an error.
    pub(crate) fn listed(&self) -> String {
        let quoted = |name| format!("`{}`", rlcore::text::excerpt(name));
        let names = Vec::from_iter(self.keys().take(LISTED).map(quoted)).join(", ");
        match self.entries.len() {
            0 => "none".into(),
            1..=LISTED => names,
            count => format!("{names} and {} more", count - LISTED),
        }
    }

    /// Adds the row to a hash, whatever its indentation.
    pub(crate) fn hash_into(&self, hasher: &mut blake3::Hasher) {
        for (name, value) in &self.entries {
            hasher.update(name.as_bytes()).update(b"\0");
            for line in value.get().lines() {
                hasher.update(line.trim_ascii().as_bytes());
            }
            hasher.update(b"\0");
        }
        hasher.update(b"\n");
    }

    /// A column with exactly this name comes before one that is spelled otherwise.
    fn position(&self, key: &str) -> Option<usize> {
        let exact = self.keys().position(|name| name == key);
        exact.or_else(|| self.keys().position(|name| Self::is_spelling(name, key)))
    }
}

/// The JSON of the number, truth value or list that a cell's text stands for.
pub(crate) fn typed(json: &str) -> Option<String> {
    let text: String = serde_json::from_str(json).ok()?;
    let truth = ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text.trim()));
    truth.map(String::from).or_else(|| literal::to_json(&text))
}

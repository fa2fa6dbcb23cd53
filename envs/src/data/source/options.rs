//! What may follow a task path as `:KEY=VALUE`: a mapping of columns, a span of dates, and how
//! rows are taken.

use std::path::Path;

use anyhow::{Result, anyhow};
use rlcore::{bad_input, ensure_input, unknown_name};

use crate::data::fields::Fields;
use crate::data::text::is_name_char;

/// LiveCodeBench's and LeetCodeDataset's.
const DATE_COLUMNS: [&str; 2] = ["contest_date", "estimated_date"];

const ROW_MODES: [(&str, RowMode); 3] =
    [("plain", RowMode::Plain), ("kept", RowMode::Kept), ("numbered", RowMode::Numbered)];

/// `:rows=MODE`, which the Python module adds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowMode {
    /// Only the id and the statement are read, and the whole row is kept for reward functions.
    Plain,
    /// The row is read as ever, and kept too.
    Kept,
    /// A task's id is its row's number, whatever the row says.
    Numbered,
}

#[derive(Default)]
pub(super) struct Options {
    pub rows: Option<RowMode>,
    /// A file's column, and the key that it stands for.
    columns: Vec<(String, String)>,
    start_date: Option<String>,
    end_date: Option<String>,
}

impl Options {
    /// Parts `text` into a path and its options. A file of the whole name has none.
    pub(super) fn split_off(text: &str) -> Result<(&str, Self)> {
        let mut path = text;
        let mut options = Self::default();
        while !Path::new(path).exists()
            && let Some((before, option)) = path.rsplit_once(':')
            && let Some((key, value)) = option.split_once('=')
            && key.chars().all(is_name_char)
        {
            options.add(&key.to_lowercase(), value)?;
            path = before;
        }
        Ok((path, options))
    }

    /// The columns that the mapping takes.
    pub(super) fn columns(&self) -> Vec<&str> {
        self.columns.iter().map(|(column, _)| column.as_str()).collect()
    }

    /// Whether the mapping says what judges a completion, which a published set's reader would
    /// ignore.
    pub(super) fn maps_tests(&self) -> bool {
        self.columns.iter().any(|(_, key)| ["tests", "cases", "answer"].contains(&key.as_str()))
    }

    pub(super) fn map_columns(&self, row: &mut Fields) -> Result<()> {
        let pairs = Vec::from_iter(self.columns.iter().map(|(from, to)| (&**from, &**to)));
        row.rename_all(&pairs)
            .map_err(|column| anyhow!("there is no column `{column}`. Found: {}", row.listed()))
    }

    /// As in LiveCodeBench, both ends are the midnights at which those days start.
    pub(super) fn is_in_span(&self, row: &Fields) -> Result<bool> {
        if self.start_date.is_none() && self.end_date.is_none() {
            return Ok(true);
        }
        let json = DATE_COLUMNS.iter().find_map(|column| row.peek(column)).unwrap_or_default();
        let stated = json.trim_matches('"').split_at_checked(10).filter(|(day, _)| is_date(day));
        let (day, time) = stated.ok_or_else(|| {
            anyhow!("the row has no `contest_date` such as 2024-08-01. Remove the span of dates")
        })?;
        let is_midnight = !time.contains(|c| ('1'..='9').contains(&c));
        Ok(self.start_date.as_deref().is_none_or(|start| start <= day)
            && self.end_date.as_deref().is_none_or(|end| day < end || day == end && is_midnight))
    }

    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        ensure_input!(
            !key.is_empty() && !value.trim().is_empty(),
            "`:{key}={value}` lacks a name. Write :KEY=COLUMN, as in :prompt=question"
        );
        let date = match key {
            "rows" => {
                let found = ROW_MODES.iter().find(|(name, _)| *name == value);
                let unknown = || unknown_name("`rows`", value, ROW_MODES.map(|(name, _)| name));
                self.rows = Some(found.ok_or_else(|| bad_input!("{}", unknown()))?.1);
                return Ok(());
            }
            "start_date" => &mut self.start_date,
            "end_date" => &mut self.end_date,
            _ => {
                let is_new = self.columns.iter().all(|(_, other)| other != key);
                ensure_input!(is_new, "`{key}` is mapped twice. Keep one");
                self.columns.push((value.into(), key.into()));
                return Ok(());
            }
        };
        ensure_input!(is_date(value), "`{key}` is {value}, but must be a date such as 2024-08-01");
        *date = Some(value.into());
        Ok(())
    }
}

/// Dates of this one form sort as text.
fn is_date(text: &str) -> bool {
    let within = |part: &str, digits, most| {
        part.len() == digits && part.parse().is_ok_and(|number: u16| (1..=most).contains(&number))
    };
    matches!(
        Vec::from_iter(text.split('-'))[..],
        [year, month, day] if within(year, 4, 9999) && within(month, 2, 12) && within(day, 2, 31)
    )
}

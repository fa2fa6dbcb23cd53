//! What a curriculum knows a task by.

use rlcore::{Json, Task};
use serde::{Deserialize, Serialize};

/// A longer label is cut.
const LABEL_CHARS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Facet {
    Topic,
    Difficulty,
    Language,
}

const FACETS: [Facet; 3] = [Facet::Topic, Facet::Difficulty, Facet::Language];

#[derive(Clone, Default)]
pub(crate) struct Labels {
    pub id: String,
    /// By facet.
    names: [Option<String>; 3],
}

impl Labels {
    pub fn of(task: &Task) -> Self {
        let extra = |key: &str| {
            let mut fields = task.spec["extra"].as_object()?.iter();
            name(fields.find(|(found, _)| found.eq_ignore_ascii_case(key))?.1)
        };
        let topic = extra("topic").or_else(|| extra("tags"));
        let names = [topic, extra("difficulty"), name(&task.spec["language"])];
        Self { id: task.id.clone(), names }
    }

    pub fn with(mut self, facet: Facet, label: &str) -> Self {
        self.names[facet as usize] = Some(plain(label));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (Facet, &str)> {
        FACETS
            .into_iter()
            .zip(&self.names)
            .filter_map(|(facet, name)| Some((facet, name.as_deref()?)))
    }
}

pub(super) fn plain(label: &str) -> String {
    label.trim().to_lowercase().chars().take(LABEL_CHARS).collect()
}

/// Of a list, the first. TACO writes its lists as Python prints them.
fn name(value: &Json) -> Option<String> {
    let text = match value {
        Json::Array(items) => return name(items.first()?),
        Json::String(list) if list.starts_with('[') => list.split(['\'', '"']).nth(1)?.into(),
        Json::String(text) => text.clone(),
        Json::Number(number) => number.to_string(),
        _ => return None,
    };
    Some(plain(&text)).filter(|name| !name.is_empty())
}

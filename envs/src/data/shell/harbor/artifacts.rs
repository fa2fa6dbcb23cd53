//! An `artifacts` list: the agent's files that a separate verifier gets.

use anyhow::{Result, ensure};
use rlcore::Json;
use serde_json::json;

use super::unsupported::refuse_sidecar;
use crate::data::fields::Fields;
use crate::data::shell::tree;

const KEYS: &[&str] = &["source", "destination", "exclude", "service"];

#[derive(Clone, Default)]
pub(crate) struct Artifact {
    /// Absolute, or from `.`, so that it is never taken for an option.
    pub source: String,
    /// Options for tar.
    pub exclusions: Vec<String>,
    /// Whether we chose it, and not the task. If the agent has removed it, the verifier finds none.
    pub is_implied: bool,
    /// Whether it arrives only as a file, and only where there is nothing.
    pub only_if_new: bool,
    /// The folders in it that stay as the verifier has them.
    pub kept: Vec<String>,
}

impl Artifact {
    pub(crate) fn take_all(parent: &mut Fields) -> Result<Vec<Self>> {
        let items: Vec<Json> = parent.take("artifacts", "a list")?.unwrap_or_default();
        let take = |(index, item): (usize, Json)| {
            let key = format!("artifacts[{index}]");
            let item = if item.is_string() { json!({ "source": item }) } else { item }.to_string();
            let table = serde_json::from_str(&item);
            let table = table.map_err(|_| parent.wrong(&key, &item, "a path or a table"))?;
            Self::take(parent.adopt(&key, table, KEYS)?)
        };
        items.into_iter().enumerate().map(take).collect()
    }

    fn take(mut table: Fields) -> Result<Self> {
        table.refuse_typos(KEYS)?;
        refuse_sidecar(&mut table)?;
        let given = table.text("source", "Add its path in the workspace")?;
        let inner = tree::inner_path(given.trim_start_matches('/'));
        let inner = inner.ok_or_else(|| table.wrong("source", &given, "a path without `..`"))?;
        let source = format!("{}/{inner}", if given.starts_with('/') { "" } else { "." });
        let patterns: Vec<String> =
            table.take("exclude", "a list of patterns")?.unwrap_or_default();
        let exclusions = patterns.iter().map(|pattern| format!("--exclude={pattern}")).collect();
        Ok(Self { source, exclusions, ..Self::default() })
    }

    /// Refuses one that would replace the verifier.
    pub(crate) fn check(&self) -> Result<()> {
        let source = &self.source;
        ensure!(
            source != "/" && !format!("{source}/").starts_with("/tests/"),
            "`artifacts` has {source}, so the agent could replace the tests. Name its work only"
        );
        Ok(())
    }
}

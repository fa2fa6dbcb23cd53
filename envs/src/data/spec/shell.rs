//! What the specs of all shell tasks share.

use anyhow::Result;
use rlcore::{Json, Task, bad_input};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::data::fields::Fields;

pub(crate) const HARBOR: &str = "harbor";
pub(crate) const SWE: &str = "swe";
pub(crate) const TERMINAL: &str = "terminal";

/// A task's own prompts for the agent, at the top of its spec.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Prompts {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_template: Option<String>,
}

/// Whether `task` is done in a workspace.
pub fn is_shell_task(task: &Task) -> bool {
    [HARBOR, SWE, TERMINAL].contains(&task.kind.as_str())
}

impl Prompts {
    pub(crate) fn take(fields: &mut Fields) -> Result<Self> {
        let system_prompt = fields.filled("system_prompt")?;
        Ok(Self { system_prompt, prompt_template: fields.filled("prompt_template")? })
    }
}

pub(crate) fn spec<T: DeserializeOwned>(task: &Task) -> Result<T> {
    T::deserialize(&task.spec)
        .map_err(|error| bad_input!("task `{}` is no `{}` task: {error}", task.id, task.kind))
}

/// `row` with the keys of `spec`, and then those under its `extra`.
pub(crate) fn spread(mut row: Json, spec: &impl Serialize) -> Result<Json> {
    let own: serde_json::Map<String, Json> = serde_json::from_value(serde_json::to_value(spec)?)?;
    let extra = own.get("extra").and_then(Json::as_object).cloned().unwrap_or_default();
    for (key, value) in own.into_iter().filter(|(key, _)| key != "extra").chain(extra) {
        row[key] = value;
    }
    Ok(row)
}

//! The spec of a task with no tests.

use anyhow::Result;
use rlcore::{Json, Task, bad_input};
use serde::{Deserialize, Serialize};

use crate::data::text::last_box;

/// The [`Task::kind`] whose spec is a [`Question`].
pub(crate) const KIND: &str = "question";

/// What a task with no tests holds beside its statement.
///
/// A checkpoint holds a hash of the tasks, so a field that is added must be left out when unset.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Question {
    /// The final answer alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// A whole reply, for supervised training.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub solution: Option<String>,
    /// The published set that it is from, such as `gsm8k`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
    /// The row's other fields, for plugins of the user's own.
    #[serde(default)]
    pub extra: serde_json::Map<String, Json>,
}

/// Whether `task` has no tests.
pub(crate) fn is_question(task: &Task) -> bool {
    task.kind == KIND
}

/// Whether a rollout of `task` gives a verdict: it has tests or an answer.
pub(crate) fn is_judged(task: &Task) -> bool {
    !is_question(task) || task.spec["answer"].is_string()
}

impl Question {
    /// One with this `answer`, which may be a worked solution that marks its result.
    pub(crate) fn answered(answer: &str) -> Self {
        let after_hashes = || answer.rsplit_once("####").map(|(_, result)| result);
        let result = last_box(answer).or_else(after_hashes);
        Self {
            answer: Some(result.unwrap_or(answer).trim().into()),
            solution: result.map(|_| answer.into()),
            ..Self::default()
        }
    }

    pub(crate) fn of(task: &Task) -> Result<Self> {
        Self::deserialize(&task.spec)
            .map_err(|error| bad_input!("the spec is not that of a `{KIND}` task: {error}"))
    }
}

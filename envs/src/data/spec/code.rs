//! The spec of a code task.

use anyhow::Result;
use rlcore::compare::Comparison;
use rlcore::{Json, Task, Tests, bad_input, ensure_input};
use serde::{Deserialize, Serialize};

use super::{question, shell};
use crate::data::text::fences;

/// The [`Task::kind`] whose spec is a [`CodeSpec`].
pub(crate) const KIND: &str = "code";

/// What a code task holds beside its statement.
///
/// ```
/// let row = serde_json::json!({ "id": 1, "prompt": "Write f.", "tests": "assert f()", "level": 2 });
/// let spec = envs::CodeSpec::of(&envs::task(&row)?)?;
/// assert_eq!(spec.extra["level"], 2);
/// # anyhow::Ok(())
/// ```
// Checkpoints hold a hash of the tasks, so a field that is added must be left out when unset.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CodeSpec {
    /// `None` lets the completion choose among the enabled languages.
    pub language: Option<String>,
    /// A curriculum's choice among those, in place of a draw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask_in: Option<String>,
    /// What a completion must pass. There is at least one.
    pub tests: Tests,
    /// The reference solution: bare code, or a fenced block whose tag gives its language.
    pub solution: Option<String>,
    /// Assertions may name their subject too, which helps to find it in a reply.
    pub entry_point: Option<String>,
    /// The published set that it is from, such as `humaneval+`, which decides how it is evaluated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
    /// See [`rlcore::Program::preamble`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preamble: Option<String>,
    /// See [`rlcore::Program::starter`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starter: Option<String>,
    /// Judges each output, in place of a comparison with the expected one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checker: Option<Checker>,
    /// Whether other results than the recorded ones are right, which only a checker could accept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub several_answers: bool,
    /// See [`rlcore::Program::ignore_case`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_case: bool,
    /// How an output is compared with the expected one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// In place of the env's `float_tolerance`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub float_tolerance: Option<f64>,
    /// In place of `limits.seconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// In place of `limits.memory_mib`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    /// See [`rlcore::Program::packages`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Set in evaluation, and never by a row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) harness: Option<Harness>,
    /// The row's other fields, for plugins of the user's own.
    #[serde(default)]
    pub extra: serde_json::Map<String, Json>,
}

/// See [`rlcore::Checker`].
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checker {
    /// The name of its executor.
    pub language: String,
    /// It defines `check(input, expected, output)`.
    pub code: String,
}

impl CodeSpec {
    /// A task with nothing but its tests.
    pub fn new(tests: Tests) -> Self {
        Self {
            language: None,
            ask_in: None,
            tests,
            solution: None,
            entry_point: None,
            benchmark: None,
            preamble: None,
            starter: None,
            checker: None,
            several_answers: false,
            ignore_case: false,
            comparison: None,
            float_tolerance: None,
            seconds: None,
            memory_mib: None,
            packages: Vec::new(),
            harness: None,
            extra: serde_json::Map::new(),
        }
    }

    /// The spec of `task`. It is bad input if the task is of another kind, or has no tests.
    pub fn of(task: &Task) -> Result<Self> {
        ensure_input!(
            task.kind == KIND,
            "the task is of kind `{}`, not `{KIND}`. {}",
            task.kind,
            if shell::is_shell_task(task) {
                "Set `env.use` to `bash`, and for images `sandbox.use` to `container`"
            } else if question::is_question(task) {
                "It has no tests, so set `env.use` to `single_turn`"
            } else {
                "Choose an env that suits `tasks.use`"
            }
        );
        let spec = Self::deserialize(&task.spec)
            .map_err(|error| bad_input!("the spec is not that of a `{KIND}` task: {error}"))?;
        ensure_input!(spec.tests.count() > 0, "the task has no tests. Give it at least one");
        Ok(spec)
    }
}

/// What a benchmark's own harness does differently. It travels in a task's spec,
/// from [`crate::Protocol::pose`] to the env.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Harness {
    /// The start of the reply, which the model goes on from.
    pub reply_prefix: String,
    /// Whether the code is found and trimmed by EvalPlus's rules.
    pub sanitizes: bool,
    /// Whether a Python completion is a whole program, which gets nothing from the starter.
    pub standalone: bool,
}

impl Harness {
    pub(crate) fn attach(&self, task: &mut Task) -> Result<()> {
        if task.kind == KIND {
            task.spec["harness"] = serde_json::to_value(self)?;
        }
        Ok(())
    }
}

/// Has `task` graded on `solution` as it is, and returns the reply that holds it.
pub(crate) fn as_whole_program(task: &mut Task, solution: &str) -> Result<String> {
    Harness { standalone: true, ..Harness::default() }.attach(task)?;
    Ok(fences::fenced(task.language().unwrap_or(""), solution))
}

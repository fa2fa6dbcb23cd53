//! The code that a completion gives for a task.

use std::collections::HashSet;

use anyhow::{Context, Result};
use rlcore::{Executor, Rollout, Tests, ensure_input};

use super::{best_block, defines, names_in_tests};
use crate::data::spec::CodeSpec;
use crate::data::text::fenced;

/// The code of a completion: the block that defines what the tests call, with the imports and
/// helpers that it needs from other blocks. Reasoning, drafts and example calls are left out.
#[non_exhaustive]
pub struct ExtractedCode<'a> {
    /// The source, without its fence.
    pub code: String,
    /// That of its language.
    pub executor: &'a dyn Executor,
    /// Whether it stood in a closed fence that is tagged with its language.
    pub well_formed: bool,
}

impl<'a> ExtractedCode<'a> {
    /// Code that stood in no fence.
    pub(crate) fn bare(executor: &'a dyn Executor, code: impl Into<String>) -> Self {
        Self { code: code.into(), executor, well_formed: false }
    }

    /// The code in `completion`, in one of the languages of `executors`. Untagged code is in the
    /// first. A `spec` tells which block is meant. Without one, it is that which reads and prints.
    pub fn find(
        executors: &[&'a dyn Executor],
        completion: &str,
        spec: Option<&CodeSpec>,
    ) -> Option<Self> {
        let tested_names = spec.map(CodeSpec::tested_names).unwrap_or_default();
        let executor_for = |tag: &str| {
            executors.iter().copied().find(|executor| tag.is_empty() || executor.supports(tag))
        };
        let block =
            best_block(completion, |tag| Some(executor_for(tag)?.names()[0]), &tested_names)?;
        // A function's body keeps its place under the starter.
        let is_body =
            spec.is_some_and(|spec| spec.starter.is_some()) && !defines(&block, &tested_names);
        Some(Self {
            executor: executor_for(block.tag)?,
            well_formed: block.closed && !block.tag.is_empty(),
            code: if is_body { block.lines.join("\n") + "\n" } else { block.code() },
        })
    }
}

impl CodeSpec {
    /// The code in `completion`, as the built-in envs grade it. `None` if there is none in the task's
    /// language. It is an error if that language is not linked.
    ///
    /// ```
    /// # use rlcore::{Rollout, Task};
    /// fn code_lines(cx: &Rollout<'_>, task: &Task, completion: &str) -> anyhow::Result<usize> {
    ///     let found = envs::CodeSpec::of(task)?.extract_code(cx, completion)?;
    ///     Ok(found.map_or(0, |found| found.code.lines().count()))
    /// }
    /// ```
    pub fn extract_code<'a>(
        &self,
        cx: &Rollout<'a>,
        completion: &str,
    ) -> Result<Option<ExtractedCode<'a>>> {
        Ok(ExtractedCode::find(&executors(cx, self.language.as_deref())?, completion, Some(self)))
    }

    /// A completion that holds `extracted`. A function's body gets the starter in front of it.
    pub(crate) fn as_completion(&self, extracted: &ExtractedCode<'_>) -> String {
        let fenced = |code: &str| fenced(extracted.executor.names()[0], code);
        let completion = fenced(&extracted.code);
        let names = self.tested_names();
        let block = best_block(&completion, |_| Some(extracted.executor.names()[0]), &names);
        match &self.starter {
            Some(starter) if !block.is_some_and(|block| defines(&block, &names)) => {
                fenced(&format!("{}\n{}", starter.trim(), extracted.code))
            }
            _ => completion,
        }
    }

    /// Names of which the completion must define one.
    fn tested_names(&self) -> HashSet<&str> {
        match (&self.tests, &self.entry_point) {
            (Tests::Calls { entry_point, .. }, _) | (_, Some(entry_point)) => {
                HashSet::from([entry_point.as_str()])
            }
            (Tests::Asserts(asserts), None) => names_in_tests(asserts),
            _ => HashSet::new(),
        }
    }
}

/// The executor of `language`, or else all enabled ones. There is at least one.
pub(crate) fn executors<'a>(
    cx: &Rollout<'a>,
    language: Option<&str>,
) -> Result<Vec<&'a dyn Executor>> {
    let executors: Vec<_> = match language {
        Some(name) => vec![cx.executor(name).context("`language`")?],
        None => cx.executors().map(|(_, executor)| executor).collect(),
    };
    ensure_input!(!executors.is_empty(), "no language is enabled. List one in `executors.use`");
    Ok(executors)
}

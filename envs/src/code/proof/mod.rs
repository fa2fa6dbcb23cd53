//! Showing that a task can be solved, and not by doing nothing.

mod cache;
mod names;
mod prover;
pub(crate) mod statement;

use anyhow::Result;
use rlcore::Toolchains;

pub(crate) use self::cache::Cache;
pub(crate) use self::prover::Prover;
use crate::code::extract::ExtractedCode;
use crate::data::spec::CodeSpec;

pub(crate) const NO_SOLUTION: &str = "it has no reference solution";
pub(crate) const SOLUTION_FAILS: &str = "its solution fails";
pub(crate) const IDLE_PASSES: &str = "doing nothing passes its tests";

/// A solution is bare code, or a fenced block whose tag gives its language.
pub(crate) fn reference<'a>(
    toolchains: &'a Toolchains,
    spec: &CodeSpec,
    solution: &str,
) -> Result<ExtractedCode<'a>> {
    let named = spec.language.as_deref().map(|name| toolchains.executor(name)).transpose()?;
    let linked = toolchains.linked().map(|(_, executor)| executor);
    let executors: Vec<_> = named.map_or_else(|| linked.collect(), |executor| vec![executor]);
    rlcore::ensure_input!(!executors.is_empty(), "no language is linked");
    let fenced = solution.trim_start().starts_with("```");
    let bare = || ExtractedCode::bare(executors[0], solution);
    Ok(ExtractedCode::find(&executors, solution, Some(spec))
        .filter(|_| fenced)
        .unwrap_or_else(bare))
}

//! The format of a run folder: its file names, and the rows that the loop writes and reports read.

mod evaluation;
mod metrics;
mod rollouts;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::evaluation::{EvalMetric, EvalRow, EvalSummary, LanguageSummary};
pub use self::metrics::{MetricsRow, Seconds};
pub use self::rollouts::{RolloutRow, TestsExcerpt, TraceRow};
use crate::{Json, ensure_input};

/// The format version of checkpoints, of every log's rows, and of the files beside them.
pub const VERSION: u32 = 1;

/// The resolved config, in a run and in each checkpoint.
pub const CONFIG: &str = "config.toml";
/// Which code, model and data the run had.
pub const PROVENANCE: &str = "run.json";
/// The log of [`MetricsRow`]s.
pub const METRICS: &str = "metrics.jsonl";
/// The log of [`RolloutRow`]s.
pub const ROLLOUTS: &str = "rollouts.jsonl";
/// The log of [`EvalRow`]s.
pub const EVALS: &str = "eval.jsonl";
/// The log of the evaluations' completions.
pub const EVAL_SAMPLES: &str = "eval_samples.jsonl";
/// Lists the arms of an ablation, in the folder above their runs.
pub const ABLATION: &str = "ablation.json";

/// Where a log's older rows go when it is rotated.
pub fn rotated(log: &Path) -> PathBuf {
    log.with_extension("old.jsonl")
}

/// Refuses what is `stored` at `path` if it states a version newer than [`VERSION`].
pub fn check_version(path: &Path, stored: &Json) -> Result<()> {
    let version = stored["version"].as_u64().unwrap_or_default();
    ensure_input!(
        version <= VERSION.into(),
        "{} has format version {version}, and this release reads version {VERSION}. Upgrade Temper",
        path.display()
    );
    Ok(())
}

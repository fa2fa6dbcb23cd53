//! The rows of `rollouts.jsonl`.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::{Case, Json, Timings, Trace};

/// One episode of a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutRow {
    /// See [`VERSION`](super::VERSION).
    pub version: u32,
    /// From 1.
    pub step: u64,
    /// Its task's id.
    pub task_id: String,
    /// Its group's index in the step.
    pub group: usize,
    /// Its index in the group.
    pub episode: usize,
    /// The first trace, whose keys stand in the row itself. A fault has none.
    #[serde(flatten, serialize_with = "with_results_first")]
    pub first_trace: Option<TraceRow>,
    /// The traces after it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_traces: Vec<TraceRow>,
    /// Only in a group's first row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestsExcerpt>,
    /// Where its time went, unless it was lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<Timings>,
    /// Why it was lost, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// A trace with its credit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceRow {
    /// The trace.
    #[serde(flatten)]
    pub trace: Trace,
    /// The mean over its tokens; `None` if it was not trained on.
    pub advantage: Option<f64>,
}

/// The start of a task's tests, for people. The whole may take megabytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TestsExcerpt {
    /// How many tests there are.
    pub total: usize,
    /// The function that the cases call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry_point: Option<String>,
    /// The start of the assertions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asserts: Option<String>,
    /// The first cases, each cut short.
    pub cases: Vec<Case>,
}

/// Every row has these three keys, also that of a fault, and they come before the long ones.
fn with_results_first<S: Serializer>(trace: &Option<TraceRow>, to: S) -> Result<S::Ok, S::Error> {
    let results = ["reward", "advantage", "verdict"].map(|key| (key.to_owned(), Json::Null));
    let mut keys = serde_json::Map::from_iter(results);
    if let Json::Object(own) = json!(trace) {
        keys.extend(own);
    }
    keys.serialize(to)
}

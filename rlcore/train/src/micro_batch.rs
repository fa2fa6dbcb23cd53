//! Splitting a step's segments into micro-batches.

use std::ops::Range;

use anyhow::{Context, Result};
use rlcore::config::{Settings, Train};
use rlcore::{Group, Segment, TraceId, Weights};
use serde::{Deserialize, Serialize};

use crate::{Batch, Policy, Sequence};

/// Where a segment stands in its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId {
    /// Index into [`Step::groups`](crate::Step::groups).
    pub group: usize,
    /// The trace in that group.
    pub trace: TraceId,
    /// Index into the trace's segments.
    pub segment: usize,
}

impl SegmentId {
    pub(crate) fn find(self, groups: &[Group]) -> Result<&Segment> {
        let trace = groups.get(self.group).and_then(|group| group.trace(self.trace));
        let segment = trace.and_then(|trace| trace.segments.get(self.segment));
        segment
            .with_context(|| format!("the algorithm named {self:?}, which this step does not have"))
    }
}

/// The log-probs of each segment's sampled tokens.
pub(crate) fn logprobs(
    policy: &dyn Policy,
    groups: &[Group],
    segments: &[SegmentId],
    weights: Weights,
    settings: &Settings,
) -> Result<Vec<Vec<f32>>> {
    let mut all = Vec::new();
    for (_, batch) in micro_batches(policy, groups, segments, settings)? {
        all.extend(batch.by_sequence(&policy.logprobs(&batch, weights)?));
    }
    Ok(all)
}

/// Cuts the segments into batches of at most `batch_size` groups and `micro_batch_tokens` rows. A group
/// is cut only if it is larger than that, and a segment that is stands alone.
pub(crate) fn micro_batches(
    policy: &dyn Policy,
    groups: &[Group],
    segments: &[SegmentId],
    settings: &Settings,
) -> Result<Vec<(Range<usize>, Batch)>> {
    let sequences = segments.iter().map(|id| Sequence::of(id.find(groups)?));
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    let [joined, most] = match settings.train.micro_batch_tokens {
        0 => [Train::JOINED_TOKENS, usize::MAX],
        stated => [stated; 2],
    }
    .map(|rows| rows.min(policy.micro_batch_tokens()));
    let added = |at: usize| sequences[at].rows_beyond(Some(&sequences[at - 1]));
    let mut batches = Vec::new();
    let mut start = 0;
    while start < segments.len() {
        let mut end = start + 1;
        let mut rows = sequences[start].rows_beyond(None);
        let mut tasks = 1;
        while end < segments.len() {
            let group = segments[end].group;
            if group != segments[end - 1].group {
                let whole = (end..segments.len()).take_while(|at| segments[*at].group == group);
                tasks += 1;
                if tasks > settings.train.batch_size
                    || rows + whole.map(added).sum::<usize>() > joined
                {
                    break;
                }
            }
            rows += added(end);
            if rows > most {
                break;
            }
            end += 1;
        }
        batches
            .push((start..end, Batch::new(&sequences[start..end], settings.sampling.temperature)));
        start = end;
    }
    Ok(batches)
}

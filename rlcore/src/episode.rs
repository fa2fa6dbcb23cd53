//! The token-exact record of what happened.
//!
//! A single completion is one trace of one turn. An agent is one trace of many turns. A planner with
//! its coders is one trace with children.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Json, Message, Status, Stop, Task, Verdict};

/// One call to the sampler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// Tokens added since the previous turn. They are never trained on.
    pub context: Vec<u32>,
    /// Tokens as sampled, up to and including the stop token.
    pub sampled: Vec<u32>,
    /// The log-probability of each sampled token in the distribution it was drawn from.
    pub logprobs: Vec<f32>,
    /// How many steps the sampling weights had been trained for.
    pub policy_version: u64,
    /// Why sampling ended.
    pub stop: Stop,
}

/// Turns whose tokens concatenate to exactly what the model saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Segment {
    /// In order.
    pub turns: Vec<Turn>,
}

/// One conversation of one role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trace {
    /// Traces are compared only with others of their role.
    pub role: String,
    /// The index, in the episode, of the trace that this one works for.
    pub parent: Option<usize>,
    /// Sampled from frozen weights, and so not trained on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// A new segment starts whenever the history is rewritten.
    pub segments: Vec<Segment>,
    /// The conversation as text, for rewards and people. Training never reads it.
    pub messages: Vec<Message>,
    /// What running the completion showed.
    pub verdict: Option<Verdict>,
    /// Whether the model kept to the env's protocol, if that asks for something else than code or a
    /// final answer. The `format` reward gives it, so logs need no copy.
    #[serde(skip)]
    pub well_formed: Option<bool>,
    /// Whatever else the env has to tell people, such as why an agent stopped.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, Json>,
    /// Each reward's score, before its weight.
    pub scores: BTreeMap<String, f32>,
    /// The weighted sum of the scores; `None` when a reward could not score this trace.
    pub reward: Option<f32>,
}

/// One attempt at a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// Parents come before their children.
    pub traces: Vec<Trace>,
    /// Where its time went. Two episodes that differ only in this are equal.
    #[serde(default)]
    pub timings: Timings,
}

/// An episode's seconds on the clock, by phase. Waiting for a turn counts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Timings {
    /// Building the image and opening the workspace.
    pub boot: f64,
    /// Putting the task in it.
    pub prepare: f64,
    /// Sampling. The runner measures this one, and the env the others.
    pub generate: f64,
    /// Running the agent's commands, or tests whose results it sees.
    pub tools: f64,
    /// Verifying and rewarding.
    pub grade: f64,
}

/// An episode lost through a failure of ours. It is counted, and never scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub message: String,
    /// Whether it showed a [`Flaw`](crate::Flaw) in a task that had not been proved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
}

/// All attempts at one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// The task.
    pub task: Task,
    /// In the order of their seeds, whenever they finished.
    pub episodes: Vec<Result<Episode, Fault>>,
}

/// Where a trace stands in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TraceId {
    /// Index into [`Group::episodes`].
    pub episode: usize,
    /// Index into [`Episode::traces`].
    pub trace: usize,
}

impl Segment {
    /// Everything that the model saw and said, in order.
    pub fn tokens(&self) -> Vec<u32> {
        let turns = self.turns.iter();
        turns.flat_map(|turn| turn.context.iter().chain(&turn.sampled)).copied().collect()
    }

    /// Where the sampled tokens stand in [`Segment::tokens`].
    pub fn sampled_positions(&self) -> Vec<usize> {
        let mut positions = Vec::new();
        let mut end = 0;
        for turn in &self.turns {
            let start = end + turn.context.len();
            end = start + turn.sampled.len();
            positions.extend(start..end);
        }
        positions
    }

    /// How many tokens were sampled.
    pub fn sampled_len(&self) -> usize {
        self.turns.iter().map(|turn| turn.sampled.len()).sum()
    }
}

impl Trace {
    /// The turns of all segments.
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.segments.iter().flat_map(|segment| &segment.turns)
    }

    /// The assistant's last message.
    pub fn last_reply(&self) -> Option<&Message> {
        self.messages.iter().rfind(|message| message.role == "assistant")
    }

    /// Whether it passed every test; `None` if it was not tested.
    pub fn passed(&self) -> Option<bool> {
        self.verdict.as_ref().map(|verdict| verdict.status == Status::Ok)
    }

    /// Whether the last turn was truncated, at a token limit or for repeating itself.
    pub fn truncated(&self) -> bool {
        self.turns().last().is_some_and(|turn| turn.stop.is_cut())
    }
}

impl Episode {
    /// An episode of these traces.
    pub fn new(traces: Vec<Trace>) -> Self {
        Self { traces, timings: Timings::default() }
    }
}

impl PartialEq for Episode {
    fn eq(&self, other: &Self) -> bool {
        self.traces == other.traces
    }
}

impl Fault {
    /// A fault with this explanation.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), set_aside: false }
    }
}

impl Group {
    /// A group of these attempts at `task`.
    pub fn new(task: Task, episodes: Vec<Result<Episode, Fault>>) -> Self {
        Self { task, episodes }
    }

    /// Every trace of every episode that was not lost.
    pub fn traces(&self) -> impl Iterator<Item = (TraceId, &Trace)> {
        self.episodes.iter().enumerate().flat_map(|(episode, result)| {
            let traces = result.iter().flat_map(|episode| &episode.traces).enumerate();
            traces.map(move |(trace, value)| (TraceId { episode, trace }, value))
        })
    }

    /// The trace at `id`, if there is one.
    pub fn trace(&self, id: TraceId) -> Option<&Trace> {
        self.episodes.get(id.episode)?.as_ref().ok()?.traces.get(id.trace)
    }

    /// The sets of traces that serve as each other's baseline, with their rewards: the roots of a
    /// role across the group, and children among their siblings. Frozen and unscored traces are in
    /// no set.
    pub fn peers(&self) -> Vec<Vec<(TraceId, f32)>> {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (id, trace) in self.traces().filter(|(_, trace)| !trace.frozen) {
            if let Some(reward) = trace.reward {
                let parent = trace.parent.map(|parent| (id.episode, parent));
                sets.entry((parent, &trace.role)).or_default().push((id, reward));
            }
        }
        sets.into_values().collect()
    }

    /// Whether the group has zero variance: no trace did better than a peer, so it teaches nothing.
    pub fn has_zero_variance(&self) -> bool {
        self.peers().iter().all(|set| set.iter().all(|(_, reward)| *reward == set[0].1))
    }
}

//! One learner's part of an update.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Group, Json, Task};
use serde::{Deserialize, Serialize};

use crate::{Datum, Metrics};

/// What another learner is to differentiate.
#[derive(Serialize, Deserialize)]
pub(super) struct Shard {
    /// The algorithm's state.
    pub algorithm: Json,
    /// The step's groups, with no tasks, and with episodes only where the data need them.
    pub groups: Vec<Group>,
    /// With the weights of the whole update.
    pub data: Vec<Datum>,
}

/// What it found beside the gradient.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ShardResult {
    /// With the log-probs that were missing.
    pub data: Vec<Datum>,
    pub metrics: Metrics,
}

impl Shard {
    pub fn new(algorithm: Json, groups: &[Group], data: Vec<Datum>) -> Self {
        let mut needed = vec![Group::new(Task::default(), Vec::new()); groups.len()];
        for of_group in data.chunk_by(|a, b| a.segment.group == b.segment.group) {
            let index = of_group[0].segment.group;
            needed[index].episodes.clone_from(&groups[index].episodes);
        }
        Self { algorithm, groups: needed, data }
    }
}

/// Assigns whole groups to `count` learners, the largest first and to whoever has the fewest tokens.
pub(super) fn split(groups: &[Group], data: Vec<Datum>, count: usize) -> Result<Vec<Vec<Datum>>> {
    let mut tokens = BTreeMap::<usize, usize>::new();
    for datum in &data {
        let turns = &datum.segment.find(groups)?.turns;
        let len = turns.iter().map(|turn| turn.context.len() + turn.sampled.len()).sum::<usize>();
        // A group's prompt is computed once.
        let prompt = turns.first().map_or(0, |turn| turn.context.len());
        *tokens.entry(datum.segment.group).or_insert(prompt) += len - prompt;
    }
    let mut largest = Vec::from_iter(tokens);
    largest.sort_by_key(|(_, tokens)| Reverse(*tokens));
    let mut loads = vec![0; count];
    let mut ranks = BTreeMap::new();
    for (group, tokens) in largest {
        let rank = (0..count).min_by_key(|rank| loads[*rank]).unwrap_or(0);
        loads[rank] += tokens;
        ranks.insert(group, rank);
    }
    let mut shards = vec![Vec::new(); count];
    for datum in data {
        shards[ranks[&datum.segment.group]].push(datum);
    }
    Ok(shards)
}

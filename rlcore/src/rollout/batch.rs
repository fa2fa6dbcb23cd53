//! Rewards that see many traces at once.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use super::Runner;
use crate::{Group, Task, Trace};

/// A [`Reward`](super::Reward) whose scores may depend on each other, as a rank in the group does.
#[async_trait]
pub trait BatchReward: Send + Sync {
    /// A score for each trace. They are those of one step, group after group. An error ends the run.
    async fn score_all(&self, batch: &[(&Task, &Trace)]) -> Result<Vec<f32>>;
}

impl Runner {
    /// Adds the scores that the episodes were rolled out without.
    pub(super) async fn score_batch(&self, groups: &mut [Group]) -> Result<()> {
        for (name, weight, reward) in &self.rewards {
            let Some(batched) = reward.as_batched() else { continue };
            let mut traces = Vec::new();
            for Group { task, episodes } in groups.iter_mut() {
                let scored = episodes.iter_mut().flatten().filter(|_| reward.applies_to(task));
                traces.extend(scored.flat_map(|one| &mut one.traces).map(|trace| (&*task, trace)));
            }
            if traces.is_empty() {
                continue;
            }
            let batch = Vec::from_iter(traces.iter().map(|(task, trace)| (*task, &**trace)));
            let scores = batched.score_all(&batch).await;
            let scores = scores.with_context(|| format!("reward `{name}`"))?;
            ensure!(
                scores.len() == traces.len(),
                "reward `{name}` gave {} scores for {} completions",
                scores.len(),
                traces.len()
            );
            for ((_, trace), score) in traces.into_iter().zip(scores) {
                ensure!(score.is_finite(), "reward `{name}` gave {score}");
                trace.scores.insert(name.clone(), score);
                trace.reward = trace.reward.map(|total| total + weight * score);
            }
        }
        Ok(())
    }
}

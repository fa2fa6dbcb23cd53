//! `rewards.lines`: a right completion scores more, the fewer lines its reply has.

use anyhow::Result;
use rlcore::{Context, Episode, Plugin, Reward, Rollout, Task};

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Lines {}

rlcore::register!(dyn Reward, "lines", Lines);

impl Plugin<dyn Reward> for Lines {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

#[async_trait::async_trait]
impl Reward for Lines {
    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        let trace = &episode.traces[trace];
        let lines = trace.messages.last().map_or(0, |reply| reply.content.lines().count());
        // A completion that was not tested stays unscored.
        Ok(trace.passed().map(|passed| f32::from(passed) / lines.max(1) as f32))
    }
}

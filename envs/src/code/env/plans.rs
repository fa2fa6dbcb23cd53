//! A task file in which each statement is followed by the model's plan.

use std::path::Path;

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::{Config, Env, Episode, Rollout, Runner, Seed, Task};
use serde::Deserialize;

use super::planner::{PLAN, PlannerConfig, with_plan};
use crate::data::native::write::Output;
use crate::data::source::Spool;

/// A plan of fewer characters is drawn again, up to this many times in all.
const SHORTEST: usize = 50;
const TRIES: usize = 5;
/// Tasks that are held in memory at a time.
const AT_ONCE: usize = 256;

struct PlansOnly(PlannerConfig);

/// Has the runner's model plan each task at `tasks`, as `env.planner` says, and writes the tasks
/// with their plans to `out`. That appears only when it is whole. Returns how many there are.
pub async fn write_plans(
    mut runner: Runner,
    config: &Config,
    tasks: &str,
    out: &Path,
) -> Result<usize> {
    let settings = config.plugin("env", "planner").map(PlannerConfig::deserialize);
    runner.env = Box::new(PlansOnly(settings.transpose()?.unwrap_or_default()));
    runner.rewards.clear();
    let tasks = Spool::at(tasks)?;
    let mut sampling = config.sampling.clone();
    sampling.group_size = 1;
    let mut output = Output::create(out)?;
    for start in (0..tasks.len()).step_by(AT_ONCE) {
        let seeded = |index| Ok((tasks.get(index)?, Seed(config.seed).child("plan", index as u64)));
        let batch = (start..tasks.len()).take(AT_ONCE).map(seeded).collect::<Result<_>>()?;
        for group in runner.groups(batch, &sampling, &|| {}).await? {
            let plan = match &group.episodes[0] {
                Ok(episode) => episode.traces[0].notes[PLAN].as_str().unwrap_or_default(),
                Err(fault) => bail!("task `{}` got no plan: {}", group.task.id, fault.message),
            };
            output.task(&with_plan(group.task.clone(), plan))?;
        }
    }
    output.finish()?;
    Ok(tasks.len())
}

#[async_trait]
impl Env for PlansOnly {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let mut trace = self.0.plan(cx, task).await?;
        for _ in 1..TRIES {
            if trace.notes[PLAN].as_str().is_some_and(|plan| plan.chars().count() >= SHORTEST) {
                break;
            }
            trace = self.0.plan(cx, task).await?;
        }
        Ok(Episode::new(vec![trace]))
    }
}

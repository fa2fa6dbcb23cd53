//! Rolling out a step's tasks, up to `train.staleness` steps before it learns.
//!
//! A step is always sampled by the weights from that many steps before it, however long anything
//! takes. So a run repeats, and resumes exactly, at any staleness.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rlcore::registry::Kind;
use rlcore::{Budget, Config, FlawCounts, Group, NotFinite, Sampler, Seed, Task};
use tokio::runtime::Handle;

use super::background::BackgroundRollout;
use super::step_sampler::StepSampler;
use super::{Trainer, shared_process};
use crate::Step;
use crate::eval::check_faults;
use crate::run_folder::ahead::DrawnStep;

/// A step's budget for each episode, unless `train.step_tokens` is set.
const EPISODE_TOKENS: usize = 4096;
/// The longest wait for a step's first request.
const HEAD_START: Duration = Duration::from_millis(250);

/// A step that has been drawn.
pub(super) struct PendingStep {
    pub drawn: DrawnStep,
    /// `None` past `train.steps`. Such a step is drawn only so that the run can be lengthened.
    running: Option<(Arc<StepSampler>, BackgroundRollout)>,
}

/// A step's groups, and what the learner waited for.
#[derive(Default)]
pub(super) struct StepRollout {
    pub groups: Vec<Group>,
    /// How many steps old the weights that sampled are.
    pub staleness: u64,
    /// The draws that were replaced.
    pub set_aside: FlawCounts,
    pub drawing: Duration,
    pub sampling: Duration,
}

impl Trainer {
    /// Restarts the steps that the checkpoint had ahead, and gives the sampler today's weights.
    pub(super) async fn begin(&mut self) -> Result<()> {
        let mut loaded = None;
        for drawn in self.ahead.clone() {
            if loaded.replace(drawn.version) != Some(drawn.version) {
                let adapter = drawn.adapter.as_ref().context("a step ahead has no weights")?;
                self.sampler.load(adapter, drawn.version).await?;
            }
            self.enqueue(drawn)?;
        }
        self.publish(self.done).await
    }

    /// Has steps that are drawn from now on sampled by the policy's adapter. It is read to the host
    /// only for a sampler elsewhere, or for the checkpoints of steps ahead.
    pub(super) async fn publish(&mut self, version: u64) -> Result<()> {
        let is_local = self.config.plugin(<dyn Sampler>::TABLE, "local").is_some();
        let is_published = is_local && self.policy.publish(version)?;
        let is_kept = self.config.train.staleness > 0;
        if is_published && !is_kept {
            return Ok(());
        }
        let adapter = self.policy.adapter()?;
        if !is_published {
            ensure!(adapter.weights.is_finite(), NotFinite("the updated adapter".into()));
            self.sampler.load(&adapter, version).await?;
        }
        self.published = is_kept.then(|| Arc::new(adapter));
        Ok(())
    }

    /// Waits for the next step's groups, and rolls out more until the algorithm has enough or the
    /// source is exhausted.
    pub(super) async fn roll_out(&mut self) -> Result<StepRollout> {
        let mut rollout = StepRollout::default();
        let mut wanted = self.config.train.tasks_per_step();
        while self.pending.len() <= self.config.train.staleness {
            let step = self.done + self.pending.len() as u64;
            let tasks = self.draw_all(step, 0, wanted, &mut rollout).await?;
            self.enqueue(DrawnStep { tasks, version: self.done, adapter: self.published.clone() })?;
        }
        let Some(PendingStep { drawn, running: Some((sampler, mut background)) }) =
            self.pending.pop_front()
        else {
            return Ok(rollout);
        };
        if self.config.train.staleness > 0 {
            sampler.take();
        }
        // On a shared device, the newest step's sampling must get in line before the learner.
        if let Some(PendingStep { running: Some((newest, _)), .. }) = self.pending.back() {
            let _ = tokio::time::timeout(HEAD_START, newest.requested.notified()).await;
        }
        loop {
            let groups = background.join().await?;
            let is_exhausted = groups.len() < wanted;
            for mut group in groups {
                if !self.config.train.allow_shared_process && !self.algorithm.needs().demonstrations
                {
                    shared_process::discard(&mut group);
                }
                if self.config.train.shuffle_rewards {
                    let seed = self.seed(self.done).child("shuffle", rollout.groups.len() as u64);
                    shuffle_rewards(&mut group, seed);
                }
                self.tasks.observe(&group);
                rollout.groups.push(group);
            }
            check_faults(&rollout.groups, self.config.train.max_fault_rate)?;
            if is_exhausted {
                tracing::info!("the task source is exhausted");
                break;
            }
            let step = Step::new(&rollout.groups, &self.config, self.policy.as_ref());
            wanted = self.algorithm.more_groups(&step)?;
            if wanted == 0 {
                break;
            }
            let first = rollout.groups.len() as u64;
            let tasks = self.draw_all(self.done, first, wanted, &mut rollout).await?;
            background = self.launch(sampler.clone(), self.done, first, &tasks)?;
        }
        if sampler.budget.is_spent() {
            tracing::warn!(
                "the step reached `train.step_tokens`, past which completions end at their even share"
            );
        }
        Ok(StepRollout {
            staleness: self.done - drawn.version,
            sampling: sampler.take(),
            ..rollout
        })
    }

    /// Starts the rollout of the step after those that are pending, with the sampler's weights of
    /// now.
    fn enqueue(&mut self, drawn: DrawnStep) -> Result<()> {
        let step = self.done + self.pending.len() as u64;
        let mut running = None;
        if u64::try_from(self.config.train.steps).ok().is_none_or(|last| step < last) {
            let sampler = match self.config.train.staleness {
                0 => self.sampler.clone(),
                _ => self.sampler.pinned().context("the sampler cannot keep its weights")?,
            };
            let sampler = Arc::new(StepSampler::new(sampler, budget(&self.config)));
            running = Some((sampler.clone(), self.launch(sampler, step, 0, &drawn.tasks)?));
        }
        self.pending.push_back(PendingStep { drawn, running });
        Ok(())
    }

    /// Rolls out `tasks` in the slots of `step` from `first` on.
    fn launch(
        &self,
        sampler: Arc<StepSampler>,
        step: u64,
        first: u64,
        tasks: &[Task],
    ) -> Result<BackgroundRollout> {
        let seeds = (first..).map(|slot| self.seed(step).child("slot", slot));
        let tasks = Vec::from_iter(tasks.iter().cloned().zip(seeds));
        let runner = self.runner.clone();
        let sampling = self.config.sampling.clone();
        let demonstrates = self.algorithm.needs().demonstrations;
        BackgroundRollout::start(&Handle::current(), async move || {
            if demonstrates {
                runner.demonstrations(tasks, &sampling).await
            } else {
                runner.groups_with_sampler(sampler.as_ref(), tasks, &sampling, &|| {}).await
            }
        })
    }

    pub(super) fn seed(&self, step: u64) -> Seed {
        Seed(self.config.seed).child("step", step)
    }
}

fn budget(config: &Config) -> Budget {
    let episodes = config.train.tasks_per_step().saturating_mul(config.sampling.group_size);
    match config.train.step_tokens {
        0 => Budget::new(episodes.saturating_mul(EPISODE_TOKENS), episodes),
        stated => Budget::new(stated, episodes),
    }
}

fn shuffle_rewards(group: &mut Group, seed: Seed) {
    for (index, set) in (0..).zip(group.peers()) {
        for ((id, _), donor) in set.iter().zip(seed.child("peers", index).permutation(set.len())) {
            if let Ok(episode) = &mut group.episodes[id.episode] {
                episode.traces[id.trace].reward = Some(set[donor].1);
            }
        }
    }
}

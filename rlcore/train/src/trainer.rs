//! The loop. It serves every kind of episode and every algorithm.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rlcore::{
    Budget, Config, Group, Json, NotFinite, Runner, Sampler, Seed, Segment, Task, TaskSource,
    Weights,
};
use tokio::runtime::Runtime;

use crate::board::Board;
use crate::checkpoint::{self, Plugins};
use crate::clock::Clocked;
use crate::eval::check_faults;
use crate::folder::RunFolder;
use crate::held_out::HeldOut;
use crate::interrupt::Interrupt;
use crate::learner::{fitting, learn};
use crate::logs::{self, METRICS, ROLLOUTS};
use crate::records::{Phases, metrics_row, rollout_rows};
use crate::{AdamW, Algorithm, Batch, EvalReport, Policy, Sequence, Step, progress};

const PROBE_TOKENS: usize = 32;
/// A step's budget for each episode, unless `train.step_tokens` is set.
const EPISODE_TOKENS: usize = 4096;
/// A source that gives this many unplayable tasks in a row ends the run.
const MOST_SKIPPED: u64 = 20;

/// A training run; see [`Trainer::builder`].
pub struct Trainer {
    pub(crate) config: Config,
    pub(crate) policy: Box<dyn Policy>,
    pub(crate) algorithm: Box<dyn Algorithm>,
    pub(crate) tasks: Box<dyn TaskSource>,
    pub(crate) held_out: Vec<HeldOut>,
    pub(crate) runner: Runner,
    pub(crate) sampler: Arc<Clocked>,
    pub(crate) folder: RunFolder,
    pub(crate) board: Board,
    pub(crate) interrupt: Interrupt,
    pub(crate) observer: Box<dyn FnMut(Event<'_>)>,
    /// Steps finished.
    pub(crate) done: u64,
    /// As they were when that step finished, so that a cancelled step leaves no mark.
    pub(crate) plugins: Plugins,
    /// Some tokens of the last step, on which new weights are tried before they are saved.
    pub(crate) probe: Option<Batch>,
    /// Whether the policy may have moved past the last step that is logged.
    pub(crate) updating: bool,
}

/// What a run reports as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A step's row of `metrics.jsonl`.
    Step(&'a Json),
    /// A held-out evaluation after this many steps.
    Eval(u64, &'a EvalReport),
}

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The run folder.
    pub folder: PathBuf,
    /// Steps finished, those before a resume included.
    pub steps: u64,
    /// Whether Ctrl-C or SIGTERM ended it.
    pub interrupted: bool,
}

impl Trainer {
    pub(crate) fn run(mut self, runtime: &Runtime) -> Result<Outcome> {
        runtime.block_on(self.sampler.load(&self.policy.adapter()?, self.done))?;
        if let Err(error) = self.train(runtime) {
            // The steps before a failure are kept, unless the weights themselves are in doubt.
            if self.done > 0 && !self.updating && !error.is::<NotFinite>() {
                let _ = self.save();
            }
            let loss = checkpoint::describe_loss(&self.folder, self.done, &error);
            return Err(error.context(loss));
        }
        let (folder, interrupted) = (self.folder.path().into(), self.interrupt.is_requested());
        Ok(Outcome { folder, steps: self.done, interrupted })
    }

    fn train(&mut self, runtime: &Runtime) -> Result<()> {
        let mut evaluated = self.evaluate_if_due(runtime)?;
        let last = u64::try_from(self.config.train.steps).ok();
        let bar = progress::bar("training", last).with_position(self.done);
        bar.reset_eta();
        while last.is_none_or(|last| self.done < last) {
            let Some(row) = self.step(runtime)? else { break };
            let summary = summary(&row);
            if bar.is_hidden() {
                let of = last.map_or(String::new(), |last| format!("/{last}"));
                tracing::info!("step {}{of}: {summary}", self.done);
            }
            bar.set_message(summary);
            bar.inc(1);
            (self.observer)(Event::Step(&row));
            // Only a step taken from the newest checkpoint's weights shows that they are good.
            checkpoint::prune(&self.folder, self.config.train.keep_checkpoints)?;
            if self.done.is_multiple_of(self.config.train.save_every) {
                self.save()?;
            }
            evaluated = self.evaluate_if_due(runtime)?;
        }
        drop(bar);
        self.save()?;
        checkpoint::prune(&self.folder, self.config.train.keep_checkpoints)?;
        if evaluated { Ok(()) } else { self.evaluate(runtime) }
    }

    /// Takes one step, and returns its metrics; `None` when it was cancelled or has no tasks.
    fn step(&mut self, runtime: &Runtime) -> Result<Option<Json>> {
        let start = Instant::now();
        let seed = Seed(self.config.seed).child("step", self.done);
        self.sampler.take();
        let interrupt = self.interrupt.clone();
        let budget = Arc::new(budget(&self.config));
        self.sampler.ration(Some(budget.clone()));
        let mut draw = Duration::ZERO;
        let played = runtime.block_on(interrupt.or_cancel(self.play(seed, &mut draw)));
        self.sampler.ration(None);
        let played = played?;
        if budget.is_spent() {
            tracing::warn!(
                "the step reached `train.step_tokens`, past which answers end at their even share"
            );
        }
        let Some(groups) = played.filter(|groups| !groups.is_empty()) else { return Ok(None) };
        let (rollout, sample) = (start.elapsed(), self.sampler.take());

        ensure!(
            groups.iter().any(|group| !group.peers().is_empty()),
            "no episode was scored, so there is nothing to learn from. Check that `rewards` suit the env"
        );
        let (before, mut attempts) = (self.algorithm.save()?, 0..);
        let data = fitting(self.policy.as_mut(), |policy| {
            if attempts.next() != Some(0) {
                self.algorithm.restore(before.clone())?;
            }
            self.algorithm.credit(&Step::new(&groups, &self.config, policy))
        })?;

        let optimizer = AdamW::at_step(&self.config.train, self.done);
        self.probe = data.first().map(|datum| probe(datum.segment.find(&groups)?)).transpose()?;
        self.log(ROLLOUTS, &rollout_rows(self.done + 1, &groups, &data)?)?;
        self.updating = true;
        let (policy, algorithm) = (self.policy.as_mut(), self.algorithm.as_ref());
        let learned = learn(policy, algorithm, &groups, data, &self.config, &optimizer)?;
        let adapter = policy.adapter()?;
        ensure!(adapter.weights.is_finite(), NotFinite("the updated adapter".into()));
        runtime.block_on(self.sampler.load(&adapter, self.done + 1))?;

        self.done += 1;
        self.plugins = Plugins { tasks: self.tasks.save()?, algorithm: self.algorithm.save()? };
        let total = start.elapsed();
        let phases = Phases { draw, sample, rollout, learn: total - rollout, total };
        let mut row = metrics_row(self.done, &groups, &learned, optimizer.lr, &phases);
        row["tasks"] = self.tasks.metrics();
        self.log(METRICS, std::slice::from_ref(&row))?;
        self.updating = false;
        self.board.add("train", &row)?;
        Ok(Some(row))
    }

    /// Draws tasks and plays their groups, until the algorithm has enough or the source is dry.
    /// The time spent waiting for tasks is added to `drawing`.
    async fn play(&mut self, seed: Seed, drawing: &mut Duration) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        let mut wanted = self.config.train.tasks_per_step();
        while wanted > 0 {
            let (mut tasks, start) = (Vec::new(), Instant::now());
            for slot in (groups.len() as u64..).take(wanted) {
                let Some(task) = self.draw(seed.child("task", slot)).await? else { break };
                tasks.push((task, seed.child("slot", slot)));
            }
            *drawing += start.elapsed();
            let dry = tasks.len() < wanted;
            let played = match self.algorithm.needs().demonstrations {
                true => self.runner.demonstrations(tasks, &self.config.sampling).await?,
                false => self.runner.groups(tasks, &self.config.sampling, &|| {}).await?,
            };
            for mut group in played {
                if self.config.train.shuffle_rewards {
                    shuffle_rewards(&mut group, seed.child("shuffle", groups.len() as u64));
                }
                self.tasks.observe(&group);
                groups.push(group);
            }
            check_faults(&groups, self.config.train.max_fault_rate)?;
            if dry {
                tracing::info!("the task source has run dry");
                break;
            }
            wanted = self.algorithm.more_groups(&Step::new(
                &groups,
                &self.config,
                self.policy.as_ref(),
            ))?;
        }
        Ok(groups)
    }

    /// The next task that can be played. One that was not known ahead is checked only now.
    async fn draw(&mut self, mut seed: Seed) -> Result<Option<Task>> {
        let demonstrates = self.algorithm.needs().demonstrations;
        for skipped in 1.. {
            let Some(task) = self.tasks.next(seed).await? else { break };
            let checked = self.runner.check_task(&task).and_then(|()| match demonstrates {
                true => self.runner.check_demonstration(&task),
                false => Ok(()),
            });
            match checked {
                Ok(()) => return Ok(Some(task)),
                Err(error) if skipped < MOST_SKIPPED => tracing::warn!("skipping {error:#}"),
                Err(error) => {
                    return Err(error.context(format!("{skipped} tasks in a row cannot be played")));
                }
            }
            seed = seed.child("skipped", skipped);
        }
        Ok(None)
    }

    pub(crate) fn log(&self, log: &str, rows: &[Json]) -> Result<()> {
        logs::append(&self.folder, log, rows, self.config.train.log_mib)
    }

    fn save(&self) -> Result<()> {
        // Weights can be finite and still so large that the model overflows.
        self.probe
            .as_ref()
            .map(|probe| self.policy.logprobs(probe, Weights::Current))
            .transpose()?;
        checkpoint::save(&self.folder, self.done, &self.plugins, self.policy.as_ref(), &self.config)
    }
}

fn budget(config: &Config) -> Budget {
    let episodes = config.train.tasks_per_step().saturating_mul(config.sampling.group_size);
    match config.train.step_tokens {
        0 => Budget::new(episodes.saturating_mul(EPISODE_TOKENS), episodes),
        stated => Budget::new(stated, episodes),
    }
}

fn probe(segment: &Segment) -> Result<Batch> {
    let tokens = segment.tokens();
    let (first, rest) = tokens[..tokens.len().min(PROBE_TOKENS)].split_at(tokens.len().min(1));
    Ok(Batch::new(&[Sequence::new(first, rest)?], 1.0))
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

fn summary(row: &Json) -> String {
    let shown =
        [("reward", "reward"), ("pass", "pass_rate"), ("kl", "kl"), ("truncated", "truncated")];
    let parts = shown
        .iter()
        .filter_map(|(label, key)| Some(format!("{label} {:.3}, ", row[key].as_f64()?)));
    format!("{}{:.1} s", parts.collect::<String>(), row["seconds"]["total"].as_f64().unwrap_or(0.0))
}

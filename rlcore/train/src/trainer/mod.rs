//! The loop. It serves every kind of episode and every algorithm.

mod background;
mod builder;
mod draw;
mod held_out;
mod mismatch;
mod rollout;
mod rows;
mod shared_process;
mod step_sampler;
mod teachers;
mod tracking;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use rlcore::run::{METRICS, MetricsRow, ROLLOUTS};
use rlcore::{
    Adapter, Config, Group, LocalModels, NotFinite, Runner, Sampler, Segment, TaskSource, Weights,
};
use tokio::runtime::Runtime;

pub use self::builder::TrainerBuilder;
use self::draw::SetAside;
use self::held_out::HeldOut;
use self::rollout::PendingStep;
use self::rows::{metrics_row, rollout_rows};
use self::teachers::Distiller;
pub use self::teachers::load_teacher;
use self::tracking::Trackers;
use crate::learner::distributed::Followers;
use crate::learner::{Learner, retry_on_oom};
use crate::run_folder::ahead::DrawnStep;
use crate::run_folder::checkpoint::{self, PluginStates};
use crate::run_folder::scalars::Scalars;
use crate::run_folder::tensorboard::TensorBoardWriter;
use crate::run_folder::{RunFolder, logs};
use crate::{AdamW, Algorithm, Batch, EvalReport, Interrupt, Policy, Sequence, Step, progress};

const PROBE_TOKENS: usize = 32;

/// A training run; see [`Trainer::builder`].
pub struct Trainer {
    config: Config,
    policy: Box<dyn Policy>,
    algorithm: Box<dyn Algorithm>,
    tasks: Box<dyn TaskSource>,
    /// Those that write for `tasks`.
    models: Arc<LocalModels>,
    distiller: Option<Distiller>,
    set_aside: SetAside,
    held_out: Vec<HeldOut>,
    /// Other runs, whose evaluation before training is also this one's.
    baselines: Vec<PathBuf>,
    runner: Arc<Runner>,
    sampler: Arc<dyn Sampler>,
    followers: Option<Followers>,
    folder: RunFolder,
    tensorboard: TensorBoardWriter,
    trackers: Trackers,
    interrupt: Interrupt,
    observer: Box<dyn FnMut(Event<'_>)>,
    /// Steps finished.
    done: u64,
    /// As they were when that step finished, so that a cancelled step leaves no mark.
    plugins: PluginStates,
    /// The steps that had been drawn by then.
    ahead: Vec<DrawnStep>,
    /// The next steps, in order.
    pending: VecDeque<PendingStep>,
    /// What the sampler was last given, if a checkpoint may need that later.
    published: Option<Arc<Adapter>>,
    /// Some tokens of the last step, on which new weights are tried before they are saved.
    probe: Option<Batch>,
    /// Whether the policy may have moved past the last step that is logged.
    updating: bool,
}

/// What a run reports as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The run starts or resumes in this folder, after this many steps.
    Start(u64, &'a Path),
    /// The groups of a step that has just been taken. Its row follows.
    Rollouts(&'a [Group]),
    /// A step's row of `metrics.jsonl`.
    Step(&'a MetricsRow),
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
    /// This process's place among the learners. Only rank 0 knows the fields above.
    pub rank: usize,
}

impl Trainer {
    fn run(mut self, runtime: &Runtime) -> Result<Outcome> {
        (self.observer)(Event::Start(self.done, self.folder.path()));
        runtime.block_on(self.begin())?;
        if let Err(error) = self.train(runtime) {
            self.pending.clear();
            // The steps before a failure are kept, unless the weights themselves are in doubt.
            if self.done > 0 && !self.updating && !error.is::<NotFinite>() {
                let _ = self.save();
            }
            let loss = checkpoint::describe_loss(&self.folder, self.done, &error);
            return Err(error.context(loss));
        }
        self.trackers.succeed();
        let interrupted = self.interrupt.is_requested();
        Ok(Outcome { folder: self.folder.path().into(), steps: self.done, interrupted, rank: 0 })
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
        self.set_aside.report();
        self.pending.clear();
        self.save()?;
        checkpoint::prune(&self.folder, self.config.train.keep_checkpoints)?;
        if evaluated { Ok(()) } else { self.evaluate(runtime) }
    }

    /// Takes one step, and returns its metrics; `None` when it was cancelled or has no tasks.
    fn step(&mut self, runtime: &Runtime) -> Result<Option<MetricsRow>> {
        let start = Instant::now();
        let interrupt = self.interrupt.clone();
        let rollout = runtime.block_on(interrupt.or_cancel(self.roll_out()))?;
        let Some(rollout) = rollout.filter(|rollout| !rollout.groups.is_empty()) else {
            return Ok(None);
        };
        let pausing = interrupt.or_cancel(async { Ok(self.models.pause().await) });
        let Some(_paused) = runtime.block_on(pausing)? else { return Ok(None) };
        let rollout_time = start.elapsed();
        let groups = &rollout.groups;

        ensure!(
            groups.iter().any(|group| !group.peers().is_empty()),
            "no episode was scored, so there is nothing to learn from. Check that `rewards` suit the env"
        );
        let before = self.algorithm.save()?;
        let mut attempts = 0..;
        let mut data = retry_on_oom(self.policy.as_mut(), |policy| {
            if attempts.next() != Some(0) {
                self.algorithm.restore(before.clone())?;
            }
            self.algorithm.credit(&Step::new(groups, &self.config, policy))
        })?;

        if let Some(distiller) = &self.distiller {
            let scoring = interrupt.or_cancel(distiller.score(groups, &mut data));
            let Some(()) = runtime.block_on(scoring)? else { return Ok(None) };
        }

        let optimizer = AdamW::at_step(&self.config.train, self.done);
        self.probe = data.first().map(|datum| probe(datum.segment.find(groups)?)).transpose()?;
        self.log(ROLLOUTS, &rollout_rows(self.done + 1, groups, &data))?;
        self.updating = true;
        let learner = Learner { algorithm: &*self.algorithm, groups, settings: &self.config };
        let learned = learner.learn(self.policy.as_mut(), data, &optimizer, &mut self.followers)?;
        runtime.block_on(self.publish(self.done + 1))?;

        self.done += 1;
        self.plugins =
            PluginStates { tasks: self.tasks.save()?, algorithm: self.algorithm.save()? };
        self.ahead = self.pending.iter().map(|pending| pending.drawn.clone()).collect();
        let row = MetricsRow {
            step: self.done,
            lr: optimizer.lr,
            tasks: self.tasks.metrics(),
            staleness: (self.config.train.staleness > 0).then_some(rollout.staleness),
            ..metrics_row(&rollout, &learned, rollout_time, start.elapsed())
        };
        self.log(METRICS, std::slice::from_ref(&row))?;
        self.updating = false;
        let scalars = Scalars::of("train", &serde_json::json!(row));
        self.tensorboard.add(&scalars)?;
        self.trackers.add(&scalars);
        self.trackers.add_samples(self.done, groups);
        (self.observer)(Event::Rollouts(groups));
        Ok(Some(row))
    }

    fn log(&self, log: &str, rows: &[impl serde::Serialize]) -> Result<()> {
        logs::append(&self.folder, log, rows, self.config.train.log_mib)
    }

    fn save(&self) -> Result<()> {
        // Weights can be finite and still so large that the model overflows.
        self.probe
            .as_ref()
            .map(|probe| self.policy.logprobs(probe, Weights::Current))
            .transpose()?;
        let Self { folder, done, plugins, ahead, policy, config, .. } = self;
        checkpoint::save(folder, *done, plugins, ahead, policy.as_ref(), config)
    }
}

fn probe(segment: &Segment) -> Result<Batch> {
    let tokens = segment.tokens();
    let (first, rest) = tokens[..tokens.len().min(PROBE_TOKENS)].split_at(tokens.len().min(1));
    Ok(Batch::new(&[Sequence::new(first, rest)?], 1.0))
}

fn summary(row: &MetricsRow) -> String {
    let shown = [
        ("reward", row.reward),
        ("pass", row.pass_rate),
        ("kl", row.kl),
        ("truncated", row.truncated),
    ];
    let parts =
        shown.into_iter().filter_map(|(label, value)| Some(format!("{label} {:.3}, ", value?)));
    format!("{}{:.1} s", parts.collect::<String>(), row.seconds.total)
}

//! Building a trainer. Everything is checked before the run folder is touched.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rlcore::config::{Correction, Sources};
use rlcore::run::CONFIG;
use rlcore::signals::unless_stopped;
use rlcore::{
    Config, Env, LocalModels, OpenContext, Reward, Runner, Sampler, Task, TaskSource, Toolchains,
    ensure_input,
};
use tokio::runtime::Runtime;

use super::held_out::{HeldOut, Overlap};
use super::teachers::{self, Distiller};
use super::tracking::Trackers;
use super::{Event, Outcome, Trainer, mismatch, shared_process};
use crate::learner::distributed::{self, Followers};
use crate::run_folder::checkpoint::{self, PluginStates};
use crate::run_folder::provenance::{self, TaskHash};
use crate::run_folder::tensorboard::TensorBoardWriter;
use crate::run_folder::{RunFolder, baseline, best, logs, resume};
use crate::{Algorithm, Interrupt, Policy};

/// Sets up a [`Trainer`]. Whatever is not given here is built from the config.
#[must_use]
pub struct TrainerBuilder {
    config: Config,
    out: Option<PathBuf>,
    resume: bool,
    commit: Option<String>,
    baselines: Vec<PathBuf>,
    policy: Option<Box<dyn Policy>>,
    algorithm: Option<Box<dyn Algorithm>>,
    tasks: Option<Box<dyn TaskSource>>,
    env: Option<Box<dyn Env>>,
    rewards: Vec<(String, f32, Box<dyn Reward>)>,
    observer: Box<dyn FnMut(Event<'_>)>,
}

impl Trainer {
    /// Starts to set up a run of `config`.
    pub fn builder(config: &Config) -> TrainerBuilder {
        TrainerBuilder {
            config: config.clone(),
            out: None,
            resume: false,
            commit: None,
            baselines: Vec::new(),
            policy: None,
            algorithm: None,
            tasks: None,
            env: None,
            rewards: Vec::new(),
            observer: Box::new(|_| {}),
        }
    }
}

impl TrainerBuilder {
    /// The run folder. By default it is the first free `runs/run-N`.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// Resumes from the run folder's newest checkpoint, or from the start if it has none.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// The commit that the program was built from, for the run's record.
    pub fn commit(self, commit: impl Into<String>) -> Self {
        Self { commit: Some(commit.into()), ..self }
    }

    /// Takes the evaluation before training from one of these runs, if it has the same seed, weights
    /// and held-out tasks, and differs only in how it learns.
    pub fn baselines(self, runs: Vec<PathBuf>) -> Self {
        Self { baselines: runs, ..self }
    }

    /// Replaces the policy that the config names.
    pub fn policy(self, policy: Box<dyn Policy>) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Replaces the algorithm that the config names.
    pub fn algorithm(self, algorithm: Box<dyn Algorithm>) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// Replaces the task source that the config names.
    pub fn tasks(self, tasks: Box<dyn TaskSource>) -> Self {
        Self { tasks: Some(tasks), ..self }
    }

    /// Replaces the env that the config names.
    pub fn env(self, env: Box<dyn Env>) -> Self {
        Self { env: Some(env), ..self }
    }

    /// Adds a reward to those that the config names.
    pub fn reward(mut self, name: &str, weight: f32, reward: Box<dyn Reward>) -> Self {
        self.rewards.push((name.into(), weight, reward));
        self
    }

    /// Has `observer` told of each step and evaluation.
    pub fn observer(self, observer: impl FnMut(Event<'_>) + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Trains until `train.steps`, the last task, Ctrl-C or SIGTERM. It blocks, and brings its own
    /// async runtime.
    pub fn run(mut self) -> Result<Outcome> {
        self.config.memory.learns = true;
        let runtime = Runtime::new()?;
        match distributed::rank(&self.config.learners)? {
            0 => self.build(&runtime)?.run(&runtime),
            rank => self.follow(&runtime, rank),
        }
    }

    /// Works for the first learner, which alone needs tasks, a sandbox and the run folder.
    fn follow(self, runtime: &Runtime, rank: usize) -> Result<Outcome> {
        let mut config = self.config;
        let stored = self.out.filter(|_| self.resume).map(|out| out.join(CONFIG));
        if let Some(stored) = stored.filter(|path| path.is_file()) {
            resume::keep_defaults(&Sources::file(&stored)?.resolve()?, &mut config);
        }
        // It samples nothing, so its memory plan need not leave room for that.
        config.train.staleness = 0;
        let mut algorithm = self.algorithm.map_or_else(|| config.build(), Ok)?;
        let mut policy = self.policy.map_or_else(|| config.build(), Ok)?;
        // After a signal to all, the first learner still needs this one to finish its update.
        let joined = || Interrupt::listen(runtime).map(drop);
        distributed::follow(&config, policy.as_mut(), algorithm.as_mut(), joined)?;
        Ok(Outcome { folder: PathBuf::new(), steps: 0, interrupted: false, rank })
    }

    fn build(self, runtime: &Runtime) -> Result<Trainer> {
        let mut config = self.config;
        ensure_input!(
            config.sampling.temperature > 0.0,
            "`sampling.temperature` is 0, but must be above 0 in training: greedy completions are all alike"
        );
        let admit = |out: &PathBuf| resume::admit(out, self.resume, &mut config);
        let resumes = self.out.as_ref().map_or(Ok(false), admit)?;

        // What is quick to refuse comes before the weights.
        let mut algorithm: Box<dyn Algorithm> =
            self.algorithm.map_or_else(|| config.build(), Ok)?;
        let mut tasks: Box<dyn TaskSource> = self.tasks.map_or_else(|| config.build(), Ok)?;
        let mut trackers = Trackers::start(&config.train.report_to)?;
        let sets = HeldOut::all(&config)?;
        let held_out = Vec::from_iter(sets.iter().flat_map(|set| set.tasks.clone()));
        let toolchains = Toolchains::new(&config)?;
        runtime.block_on(unless_stopped(check_toolchains(
            &toolchains,
            tasks.as_ref(),
            &held_out,
        )))?;
        if !algorithm.needs().demonstrations {
            shared_process::check(&toolchains, tasks.as_ref(), resumes, &mut config.train)?;
        }
        let mut opening = OpenContext::new(&toolchains, &held_out);
        opening.resumes = resumes;
        runtime.block_on(unless_stopped(tasks.open(&opening)))?;
        let models = opening.models;
        // The stored config must choose the same teacher, whatever server is running by then.
        if models.requested().iter().any(|model| model.name() == LocalModels::OWN) {
            config.model.teacher = LocalModels::OWN.into();
        }
        let scorer =
            algorithm.teacher().map(|one| teachers::load_scorer(&config, one)).transpose()?;
        let load_policy = || self.policy.map_or_else(|| config.build(), Ok);
        let mut policy = teachers::load_with_policy(&config, &models, load_policy)?;
        let distiller = scorer.map(|(scorer, top_k)| {
            runtime.block_on(unless_stopped(Distiller::new(scorer, top_k, &*policy.template())))
        });
        let distiller = distiller.transpose()?;
        let sampler = config.sampler(policy.sampler(), policy.template())?;
        check_staleness(&config, sampler.as_ref())?;
        let mut runner = Runner::with(toolchains, &config, sampler.clone(), policy.template())?;
        runner.env = self.env.unwrap_or(runner.env);
        runner.rewards.extend(self.rewards);
        ensure_input!(
            !runner.rewards.is_empty(),
            "every reward's weight is 0. Set `rewards.pass.weight`"
        );
        let demonstrates = algorithm.needs().demonstrations;
        let data = runtime.block_on(unless_stopped(check_tasks(
            &runner,
            tasks.as_ref(),
            &held_out,
            demonstrates,
        )))?;
        runtime.block_on(unless_stopped(runner.check(&held_out)))?;
        if !demonstrates && sampler.has_own_weights() {
            runtime.block_on(unless_stopped(mismatch::correct(
                &mut config,
                policy.as_ref(),
                &*sampler,
            )))?;
        }
        let followers = Followers::gather(&config, policy.as_ref())?;

        let interrupt = Interrupt::listen(runtime)?;
        let out = self.out.map_or_else(RunFolder::claim, Ok)?;
        let folder = RunFolder::lock(&out)?;
        // Another run may have come and gone while the weights loaded.
        resume::admit(&out, self.resume, &mut config)?;
        let state = checkpoint::restore(&folder, policy.as_mut())?;
        if let Some(state) = &state {
            tasks.restore(state.plugins.tasks.clone())?;
            algorithm.restore(state.plugins.algorithm.clone())?;
            folder.set_adapter(&policy.adapter()?)?;
            tracing::info!("resuming {} after step {}", out.display(), state.step);
        } else if self.resume {
            tracing::warn!("{} has no checkpoint yet, so the run starts at step 1", out.display());
        } else {
            tracing::info!("writing to {}", out.display());
        }
        let (done, ahead) = state.map_or((0, Vec::new()), |state| (state.step, state.ahead));
        // The stored config must still repeat the run.
        if u64::try_from(config.train.steps).is_ok_and(|steps| steps < done) {
            tracing::warn!("`train.steps` is {}, and the run has taken {done}", config.train.steps);
            config.train.steps = done.try_into()?;
        }
        folder.begin(&mut config, policy.as_ref())?;
        if let Some(last) = logs::rewind(&folder, done)? {
            tracing::warn!("{} lost, and will be taken again", checkpoint::steps(done, last));
        }
        best::recover(&folder)?;
        let measure = sets[0].hash.as_ref().map(|_| sets[0].measure.clone());
        let hashes = [("tasks", data), ("held_out", sets[0].hash.clone()), ("measure", measure)];
        provenance::record(&folder, done, self.commit, policy.as_ref(), &config, hashes)?;
        let tensorboard = TensorBoardWriter::open(folder.path(), &config.train, done)?;
        trackers.open(folder.path(), &config)?;
        runtime.block_on(tasks.start(folder.path()))?;
        let plugins = PluginStates { tasks: tasks.save()?, algorithm: algorithm.save()? };
        let (observer, mut baselines) = (self.observer, self.baselines);
        baselines.retain(|other| baseline::is_shared(other, folder.path()).unwrap_or(false));
        Ok(Trainer {
            config,
            policy,
            algorithm,
            tasks,
            models,
            distiller,
            set_aside: Default::default(),
            held_out: sets,
            baselines,
            runner: Arc::new(runner),
            sampler,
            followers,
            folder,
            tensorboard,
            trackers,
            interrupt,
            observer,
            done,
            plugins,
            ahead,
            pending: VecDeque::new(),
            published: None,
            probe: None,
            updating: false,
        })
    }
}

fn check_staleness(config: &Config, sampler: &dyn Sampler) -> Result<()> {
    if config.train.staleness == 0 {
        return Ok(());
    }
    ensure_input!(
        sampler.pinned().is_some(),
        "this sampler cannot keep older weights. Set `train.staleness` to 0"
    );
    if config.algorithm.importance.mode == Correction::None {
        tracing::warn!(
            "`algorithm.importance.mode` is none, so older weights' completions count as the policy's own"
        );
    }
    Ok(())
}

async fn check_toolchains(
    toolchains: &Toolchains,
    source: &dyn TaskSource,
    held_out: &[Task],
) -> Result<()> {
    let mut known = source.known().peekable();
    if known.peek().is_none() {
        toolchains.check_enabled().await?;
    }
    for task in known.chain(held_out.iter().cloned().map(Ok)) {
        toolchains.check_for(&task?).await?;
    }
    Ok(())
}

/// Returns the hash of the known tasks, and warns of those that are `held_out` too.
async fn check_tasks(
    runner: &Runner,
    source: &dyn TaskSource,
    held_out: &[Task],
    demonstrates: bool,
) -> Result<Option<String>> {
    let mut hash = TaskHash::default();
    let mut shown = None;
    let mut overlap = Overlap::new(held_out);
    let note = |task: Result<Task>| {
        let task = task?;
        hash.add(std::slice::from_ref(&task))?;
        overlap.add(std::slice::from_ref(&task));
        if demonstrates && !matches!(shown, Some(Ok(()))) {
            shown = Some(runner.check_demonstration(&task));
        }
        Ok(task)
    };
    runner.check_each(source.known().map(note)).await?;
    shown.transpose().context("no task has a reference solution")?;
    overlap.warn();
    Ok(hash.finish())
}

//! Rolling out and scoring episodes.

mod batch;
mod streaming;

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

pub use self::batch::BatchReward;
pub use self::streaming::{Prepared, TaskSize};
use crate::chat::{Script, Stopwatch};
use crate::{
    Chat, Config, Episode, Executor, Fault, Flaw, Group, Message, NotFinite, Purpose, Sampler,
    Sampling, Sandbox, Seed, Task, Template, Toolchains, Trace, bad_input, ensure_input,
};

/// Owns the control flow of an episode; chosen with `env.use`.
///
/// A wrong completion is a [`Verdict`](crate::Verdict) on the trace. An error means that we failed,
/// and becomes a [`Fault`].
///
/// ```
/// use rlcore::{Env, Episode, Message, Rollout, Task};
///
/// struct ThinkTwice;
///
/// #[async_trait::async_trait]
/// impl Env for ThinkTwice {
///     async fn run(&self, cx: &Rollout<'_>, task: &Task) -> anyhow::Result<Episode> {
///         let mut chat = cx.chat("solver", None);
///         chat.send(&[Message::user(&task.prompt)]).await?;
///         chat.send(&[Message::user("Check it, then answer again.")]).await?;
///         Ok(Episode::new(vec![chat.finish()]))
///     }
/// }
/// ```
#[async_trait]
pub trait Env: Send + Sync {
    /// Runs one episode.
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode>;

    /// Settles what all episodes of a group have in common, such as a language that is drawn.
    /// [`Rollout::seed`] is then the group's.
    fn prepare(&self, _cx: &Rollout<'_>, task: Task) -> Result<Task> {
        Ok(task)
    }

    /// For supervised training: the task, prepared, with a reference reply for each turn. They are
    /// run through [`Env::run`] in place of sampled ones.
    fn demonstrate(&self, _cx: &Rollout<'_>, _task: Task) -> Result<(Task, Vec<String>)> {
        Err(bad_input!(
            "this env has no reference solutions to learn from. Choose another algorithm"
        ))
    }

    /// Refuses, before training, a task that this env cannot run. Returns the messages that
    /// would open it, where they are known, to be held against the model's context.
    fn check(&self, _cx: &Rollout<'_>, _task: &Task) -> Result<Vec<Message>> {
        Ok(Vec::new())
    }

    /// Refuses, before training, what only the sandbox can find, such as a workspace that it cannot
    /// open. It gets many tasks at once, since asking about each would be slow.
    async fn check_all(&self, _cx: &Rollout<'_>, _tasks: &[Task]) -> Result<()> {
        Ok(())
    }

    /// Why `task` must be set aside, if it must: its rewards would be wrong. It is asked each time
    /// that the task is about to be used, so it should cache what is slow. An error is a fault of
    /// ours, and says nothing about the task.
    async fn prove(
        &self,
        _cx: &Rollout<'_>,
        _task: &Task,
        _purpose: Purpose,
    ) -> Result<Option<Flaw>> {
        Ok(None)
    }
}

/// Scores a trace; turned on with `rewards.NAME.weight`.
///
/// ```
/// use rlcore::{Episode, Reward, Rollout, Task};
///
/// struct Finished;
///
/// #[async_trait::async_trait]
/// impl Reward for Finished {
///     async fn score(
///         &self, _: &Rollout<'_>, _: &Task, episode: &Episode, trace: usize,
///     ) -> anyhow::Result<Option<f32>> {
///         Ok(Some(if episode.traces[trace].truncated() { 0.0 } else { 1.0 }))
///     }
/// }
/// ```
#[async_trait]
pub trait Reward: Send + Sync {
    /// The score of `episode.traces[trace]`. `None` leaves the trace unscored: out of its
    /// baseline and out of training.
    async fn score(
        &self,
        cx: &Rollout<'_>,
        task: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>>;

    /// Whether it means anything for `task`. If not, the other rewards score that task without it.
    fn applies_to(&self, _task: &Task) -> bool {
        true
    }

    /// If there is one, it scores a training step's traces together, in place of [`Reward::score`].
    fn as_batched(&self) -> Option<&dyn BatchReward> {
        None
    }
}

/// Everything that episodes need, built once for a run.
pub struct Runner {
    /// Runs the episodes.
    pub env: Box<dyn Env>,
    /// Name, weight and reward.
    pub rewards: Vec<(String, f32, Box<dyn Reward>)>,
    toolchains: Toolchains,
    sampler: Arc<dyn Sampler>,
    template: Arc<dyn Template>,
    concurrency: usize,
}

/// What an env or a reward may use during one episode.
pub struct Rollout<'a> {
    runner: &'a Runner,
    sampler: &'a dyn Sampler,
    sampling: &'a Sampling,
    group: Option<Seed>,
    seed: Seed,
    chats: AtomicU64,
    script: Option<Script>,
    stopwatch: Stopwatch,
    purpose: Purpose,
}

impl Runner {
    /// Builds the env, rewards, sandbox and executors that `config` names.
    pub fn new(
        config: &Config,
        sampler: Arc<dyn Sampler>,
        template: Arc<dyn Template>,
    ) -> Result<Self> {
        Self::with(Toolchains::new(config)?, config, sampler, template)
    }

    /// Like [`Runner::new`], with toolchains that could be checked before the model was loaded.
    pub fn with(
        toolchains: Toolchains,
        config: &Config,
        sampler: Arc<dyn Sampler>,
        template: Arc<dyn Template>,
    ) -> Result<Self> {
        let env = config.build()?;
        let rewards = config.rewards()?;
        let concurrency = config.train.concurrency;
        Ok(Self { env, rewards, toolchains, sampler, template, concurrency })
    }

    /// The sandbox with its languages.
    pub fn toolchains(&self) -> &Toolchains {
        &self.toolchains
    }

    /// Refuses tasks that are broken or too long, or whose toolchains do not work.
    pub async fn check(&self, tasks: &[Task]) -> Result<()> {
        self.check_each(tasks.iter().cloned().map(Ok)).await
    }

    /// Refuses a task that the env cannot run or the model cannot fit.
    pub fn check_task(&self, task: &Task) -> Result<()> {
        let measure = || {
            let opening = self.env.check(&self.rollout(&Sampling::default(), Seed(0)), task)?;
            ensure_input!(
                self.rewards.is_empty() || self.rewards_for(task).next().is_some(),
                "none of the rewards can score it. Give it `tests`, `cases` or an `answer`, or add \
                 a reward of your own, such as `rewards.command`"
            );
            let len = if opening.is_empty() { 0 } else { self.template.render(&opening)?.len() };
            let limit = self.template.context_len();
            ensure_input!(
                len < limit,
                "its prompt has {} tokens, which leaves no room for a completion in the model's \
                 context of {limit}. Shorten or remove the task",
                crate::token_count(len, limit)
            );
            Ok(())
        };
        measure().with_context(|| format!("task `{}`", task.id))
    }

    /// See [`Env::prove`].
    pub async fn prove(&self, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        self.env.prove(&self.rollout(&Sampling::default(), Seed(0)), task, purpose).await
    }

    /// Rolls out `sampling.group_size` episodes of each task, concurrently, and calls `finished`
    /// after each. The result depends on the seeds, and not on the order in which episodes finish.
    pub async fn groups(
        &self,
        tasks: Vec<(Task, Seed)>,
        sampling: &Sampling,
        finished: &(dyn Fn() + Sync),
    ) -> Result<Vec<Group>> {
        self.groups_with_sampler(self.sampler.as_ref(), tasks, sampling, finished).await
    }

    /// Like [`Runner::groups`], with another sampler.
    pub async fn groups_with_sampler(
        &self,
        sampler: &dyn Sampler,
        tasks: Vec<(Task, Seed)>,
        sampling: &Sampling,
        finished: &(dyn Fn() + Sync),
    ) -> Result<Vec<Group>> {
        let size = sampling.group_size;
        let prepare = |(task, seed)| self.prepare(task, sampling, seed);
        let tasks = Vec::from_iter(tasks.into_iter().map(prepare));
        let roll_out = async |index: usize| {
            let group = &tasks[index / size];
            let episode = self
                .group_episode(sampler, group, sampling, index % size, Purpose::Training)
                .await?;
            finished();
            anyhow::Ok((index, episode))
        };
        let running = stream::iter(0..tasks.len() * size).map(&roll_out);
        let mut results: Vec<_> = running.buffer_unordered(self.concurrency).try_collect().await?;
        results.sort_by_key(|(index, _)| *index);
        let mut episodes = results.into_iter().map(|(_, episode)| episode);
        let group = |one: Prepared| Group::new(one.task, episodes.by_ref().take(size).collect());
        let mut groups = Vec::from_iter(tasks.into_iter().map(group));
        self.score_batch(&mut groups).await?;
        Ok(groups)
    }

    /// Refuses a task that has no reference solution.
    pub fn check_demonstration(&self, task: &Task) -> Result<()> {
        let found =
            self.env.demonstrate(&self.rollout(&Sampling::default(), Seed(0)), task.clone());
        found.map(drop).with_context(|| format!("task `{}`", task.id))
    }

    /// Runs each task's reference solution, as a group of one. It is tested and scored like any
    /// other.
    pub async fn demonstrations(
        &self,
        tasks: Vec<(Task, Seed)>,
        sampling: &Sampling,
    ) -> Result<Vec<Group>> {
        let roll_out = async |(task, seed)| {
            let mut cx = self.rollout(sampling, seed);
            let (task, replies) = self.env.demonstrate(&cx, task)?;
            cx.script = Some(Arc::new(Mutex::new(replies.into())));
            let episode = self.attempt(&cx, &task).await?;
            anyhow::Ok(Group::new(task, vec![episode]))
        };
        stream::iter(tasks).map(&roll_out).buffered(self.concurrency).try_collect().await
    }

    /// Rolls out and scores one episode. The outer error is one that no later episode would escape.
    pub async fn episode(
        &self,
        task: &Task,
        sampling: &Sampling,
        seed: Seed,
    ) -> Result<Result<Episode, Fault>> {
        self.attempt(&self.rollout(sampling, seed), task).await
    }

    async fn attempt(&self, cx: &Rollout<'_>, task: &Task) -> Result<Result<Episode, Fault>> {
        // An episode shares nothing with the others that a panic could leave half changed.
        let result = AssertUnwindSafe(self.run_and_score(cx, task)).catch_unwind().await;
        match result.unwrap_or_else(|_| Err(anyhow!("the env or a reward panicked"))) {
            Ok(episode) => Ok(Ok(episode)),
            Err(error) if error.is::<NotFinite>() => Err(error),
            Err(error) => Ok(Err(to_fault(task, &error))),
        }
    }

    fn rewards_for<'a>(
        &'a self,
        task: &'a Task,
    ) -> impl Iterator<Item = &'a (String, f32, Box<dyn Reward>)> {
        self.rewards.iter().filter(|(_, _, reward)| reward.applies_to(task))
    }

    fn rollout<'a>(&'a self, sampling: &'a Sampling, seed: Seed) -> Rollout<'a> {
        Rollout {
            runner: self,
            sampler: &*self.sampler,
            sampling,
            group: None,
            seed,
            chats: AtomicU64::new(0),
            script: None,
            stopwatch: Stopwatch::default(),
            purpose: Purpose::Training,
        }
    }

    async fn run_and_score(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let mut episode = self.env.run(cx, task).await?;
        let sampling = *cx.stopwatch.lock().unwrap_or_else(PoisonError::into_inner);
        let scoring = Instant::now();
        let is_in_batch = cx.group.is_some() && cx.purpose == Purpose::Training;
        // Children first, so that a parent's reward can read theirs.
        for index in (0..episode.traces.len()).rev() {
            let mut total = Some(0.0);
            for (name, weight, reward) in self.rewards_for(task) {
                if is_in_batch && reward.as_batched().is_some() {
                    continue;
                }
                let score = reward.score(cx, task, &episode, index).await;
                let score = score.with_context(|| format!("reward `{name}`"))?;
                if let Some(score) = score {
                    ensure!(score.is_finite(), "reward `{name}` gave {score}");
                    episode.traces[index].scores.insert(name.clone(), score);
                }
                total = total.zip(score).map(|(total, score)| total + weight * score);
            }
            episode.traces[index].reward = total;
        }
        episode.timings.generate = sampling.as_secs_f64();
        episode.timings.grade += scoring.elapsed().as_secs_f64();
        Ok(episode)
    }
}

fn to_fault(task: &Task, error: &anyhow::Error) -> Fault {
    if let Some(flaw) = error.downcast_ref::<Flaw>() {
        tracing::warn!("task `{}` is set aside: {flaw}", task.id);
        return Fault { set_aside: true, ..Fault::new(&flaw.detail) };
    }
    tracing::warn!("an episode of task `{}` was lost: {error:#}", task.id);
    Fault::new(format!("{error:#}"))
}

impl<'a> Rollout<'a> {
    /// Starts a conversation. Its seed comes from how many this episode started before it.
    pub fn chat(&self, role: &str, parent: Option<usize>) -> Chat<'a> {
        let seed = self.seed.child("trace", self.chats.fetch_add(1, Ordering::Relaxed));
        let trace = Trace { role: role.into(), parent, ..Trace::default() };
        let sampler = self.sampler;
        let sampling = self.sampling.clone();
        let script = self.script.clone();
        let stopwatch = self.stopwatch.clone();
        let mut chat =
            Chat::new(sampler, self.template(), sampling, seed, trace, script, stopwatch);
        chat.group = self.group.map(|group| group.0);
        chat
    }

    /// Whether the episode is run to be learned from, or to be reported.
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// This episode's seed.
    pub fn seed(&self) -> Seed {
        self.seed
    }

    /// The policy's tokenizer and chat template.
    pub fn template(&self) -> &'a dyn Template {
        self.runner.template.as_ref()
    }

    /// Where untrusted programs run.
    pub fn sandbox(&self) -> &'a dyn Sandbox {
        self.toolchains().sandbox()
    }

    /// The sandbox with its languages.
    pub fn toolchains(&self) -> &'a Toolchains {
        &self.runner.toolchains
    }

    /// The enabled languages by name, in order.
    pub fn executors(&self) -> impl Iterator<Item = (&'a str, &'a dyn Executor)> + use<'a> {
        self.toolchains().enabled()
    }

    /// The executor of a language, by its name or an alias in any letter case.
    pub fn executor(&self, language: &str) -> Result<&'a dyn Executor> {
        self.toolchains().executor(language)
    }
}

//! Filling the queue, many problems at a time, and knowing when to stop.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rlcore::{Json, Seed, ensure_input, text};
use temper_model_servers::{Refusal, Reply};

use super::generator::Generator;
use super::queue::ProblemQueue;
use super::request::ProblemRequest;
use super::stats::{DropStreak, Dropped, Reason, SynthStats};
use super::variations::Originals;
use crate::data::curriculum::Curriculum;

/// The format version of the statistics file.
const VERSION: u64 = 1;
/// Requests that a teacher may turn down before a run starts.
const FIRST_TRIES: usize = 3;

pub(super) struct Producer {
    pub generator: Generator,
    seed: Seed,
    requests: u64,
    /// Replies from before there was a queue.
    early: VecDeque<(ProblemRequest, Result<Reply, Refusal>)>,
    misses: DropStreak,
    /// Where the statistics outlive the process, so that a crash does not renew the budget.
    stats_path: Option<PathBuf>,
}

/// What becomes of the problems in flight once the queue has its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Surplus {
    Kept,
    Cancelled,
}

impl Producer {
    pub fn new(generator: Generator, seed: Seed) -> Self {
        Self {
            generator,
            seed,
            requests: 0,
            early: VecDeque::new(),
            misses: DropStreak::default(),
            stats_path: None,
        }
    }

    /// Fails unless the teacher replies to a request for a problem. The reply is not wasted.
    pub async fn check(&mut self, curriculum: &Curriculum, originals: &Originals) -> Result<()> {
        loop {
            let seed = self.seed.child("first order", self.early.len() as u64);
            let Generator { settings, kind, .. } = &self.generator;
            let request = ProblemRequest::new(settings, *kind, (curriculum, originals), seed)?;
            let reply = self.generator.ask(&request).await?;
            self.early.push_back((request, reply.clone()));
            match reply.map_err(Dropped::from) {
                Ok(_) => return Ok(()),
                Err(dropped) if self.early.len() == FIRST_TRIES => {
                    bail!(
                        "the teacher turns down each request: {dropped}. {}",
                        dropped.reason.advice()
                    )
                }
                Err(_) => {}
            }
        }
    }

    /// Keeps the statistics at `path`, and resumes from those that are there.
    pub fn keep_stats_at(&mut self, path: &Path, queue: &ProblemQueue) -> Result<()> {
        self.stats_path = Some(path.into());
        if path.exists() {
            let advice = "Remove the file to count from 0";
            let version = text::read_json::<Json>(path).context(advice)?["version"].take();
            ensure_input!(
                version == VERSION,
                "{} has format version {version}, and this release reads version {VERSION}. Upgrade Temper",
                path.display()
            );
            let stats: SynthStats = text::read_json(path).context(advice)?;
            self.generator.teacher.resume(stats.usage);
            queue.lock().stats = stats;
        }
        Ok(())
    }

    /// Makes problems until the queue has its target.
    pub async fn fill(
        &mut self,
        queue: &ProblemQueue,
        surplus: Surplus,
        mut progress: impl FnMut(usize, &SynthStats),
    ) -> Result<()> {
        let Self { generator, seed, requests, early, misses, stats_path } = self;
        let (mut in_flight, mut failure) = (FuturesUnordered::new(), None);
        loop {
            {
                let state = queue.lock();
                let wanted = generator.concurrency(state.target.saturating_sub(state.ready()));
                if wanted == 0 && surplus == Surplus::Cancelled {
                    break;
                }
                while in_flight.len() < wanted && failure.is_none() {
                    // The count of what is there keeps a later process from asking the same again.
                    let seed =
                        seed.child("rows", state.journal.len() as u64).child("order", *requests);
                    *requests += 1;
                    let (request, reply) = early.pop_front().unzip();
                    let guides = (&state.curriculum, &state.originals);
                    let new =
                        || ProblemRequest::new(&generator.settings, generator.kind, guides, seed);
                    let request = request.map_or_else(new, Ok)?;
                    in_flight.push(make(generator, request, reply, queue));
                }
            }
            // After a failure, what is in flight is still finished.
            let made = tokio::select! {
                made = in_flight.next() => made,
                () = queue.drawn.notified() => continue,
            };
            let Some(made) = made else { break };
            let mut state = queue.lock();
            let counted = count(made, &mut state.stats, misses, generator.settings.max_misses);
            state.stats.usage = generator.teacher.usage();
            let stored = stats_path.as_deref().map_or(Ok(()), |path| store(&state.stats, path));
            failure = failure.or(counted.and(stored).err());
            progress(state.ready(), &state.stats);
            queue.filled.notify_one();
        }
        failure.map_or(Ok(()), Err)
    }

    /// Keeps the queue full until it must stop.
    pub async fn run(mut self, queue: &ProblemQueue) {
        loop {
            if let Err(failure) = self.fill(queue, Surplus::Kept, |_, _| {}).await
                && queue.fail(failure)
            {
                return;
            }
            queue.drawn.notified().await;
        }
    }

    /// Ends the teacher's turn, if it takes turns.
    pub async fn unload_teacher(&self) {
        if let Some(server) =
            self.generator.teacher.server().filter(|_| self.generator.takes_turns())
            && let Err(error) = server.unload().await
        {
            tracing::warn!("{error:#}. Set `tasks.teacher.turns` to false if it need not");
        }
    }
}

async fn make(
    generator: &Generator,
    request: ProblemRequest,
    reply: Option<Result<Reply, Refusal>>,
    queue: &ProblemQueue,
) -> Result<()> {
    let reply = match reply {
        Some(reply) => reply,
        None => generator.ask(&request).await?,
    };
    generator.add(&request, &reply.map_err(Dropped::from)?, queue).await
}

/// An error ends generation.
fn count(
    made: Result<()>,
    stats: &mut SynthStats,
    misses: &mut DropStreak,
    most: u64,
) -> Result<()> {
    let Err(error) = made else {
        *misses = DropStreak::default();
        return Ok(());
    };
    let dropped: Dropped = error.downcast()?;
    let count = stats.dropped.entry(dropped.reason).or_default();
    *count += 1;
    match dropped.reason {
        // The user can cure these, so they should not wait for the summary.
        Reason::Refused | Reason::ContextOverflow | Reason::Truncated | Reason::Fault
            if count.is_power_of_two() =>
        {
            tracing::warn!(
                "a problem was lost as {dropped}, {count} so far. {}",
                dropped.reason.advice()
            );
        }
        _ => tracing::debug!("a problem was dropped as {dropped}"),
    }
    match misses.add(dropped) {
        missed if missed < most => Ok(()),
        missed => {
            Err(anyhow!("none of the teacher's last {missed} problems could be used:{misses}"))
        }
    }
}

fn store(stats: &SynthStats, path: &Path) -> Result<()> {
    let mut json = serde_json::to_value(stats)?;
    json["version"] = VERSION.into();
    rlcore::fs::write_atomic(path, format!("{json:#}\n"))
}

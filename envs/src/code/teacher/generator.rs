//! One problem, from the request to the journal.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use rlcore::{Config, OpenContext, Task};
use temper_model_servers::{Refusal, Reply};

use super::client::{self, Teacher};
use super::dedup::{Candidate, HeldOut};
use super::function::FunctionWriter;
use super::program::ProgramWriter;
use super::queue::ProblemQueue;
use super::request::ProblemRequest;
use super::settings::{Kind, Settings};
use super::stats::Repairs;
use crate::data::spec::{CodeSpec, code};

pub(super) struct Generator {
    pub teacher: Arc<dyn Teacher>,
    pub settings: Settings,
    /// Never `Auto`.
    pub kind: Kind,
    writer: Box<dyn Writer>,
    held_out: HeldOut,
    /// Held from the last search for copies until the problem is in the journal.
    append_lock: tokio::sync::Mutex<()>,
}

/// Has the teacher write one kind of problem, and verifies it by execution.
#[async_trait::async_trait]
pub(super) trait Writer: Send + Sync {
    /// The first reply about a problem.
    async fn begin(&self, request: &ProblemRequest) -> Result<Result<Reply, Refusal>>;

    /// The rest. A problem that does not survive gives a [`Dropped`](super::stats::Dropped) error.
    async fn finish<'a>(
        &'a self,
        request: &ProblemRequest,
        reply: &Reply,
        known: &KnownProblems<'_>,
    ) -> Result<Problem<'a>>;
}

/// What a new problem must not be a copy of.
pub(super) struct KnownProblems<'a> {
    held_out: &'a HeldOut,
    original: Option<&'a Task>,
    queue: &'a ProblemQueue,
}

/// A verified problem.
pub(super) struct Problem<'a> {
    pub statement: String,
    pub spec: CodeSpec,
    /// It has been compared with the known problems.
    pub candidate: Candidate<'a>,
    pub repairs: Repairs,
}

impl Generator {
    /// Checks the toolchain of the solutions. It asks the teacher nothing.
    pub async fn new(
        config: &Config,
        mut settings: Settings,
        cx: &OpenContext<'_>,
    ) -> Result<Self> {
        let executor = cx.toolchains.executor(&settings.language);
        settings.language = executor.context("`tasks.teacher.language`")?.names()[0].into();
        let teacher = client::choose(config, cx).await?;
        let kind = match settings.kind {
            Kind::Auto if teacher.server().is_some() => Kind::Program,
            Kind::Auto => Kind::Function,
            stated => stated,
        };
        let writer: Box<dyn Writer> = if kind == Kind::Function {
            Box::new(FunctionWriter::new(config, &settings, teacher.clone(), cx.toolchains).await?)
        } else {
            Box::new(ProgramWriter::new(config, &settings, teacher.clone(), cx.toolchains).await?)
        };
        let held_out = HeldOut::new(cx.held_out);
        Ok(Self { teacher, settings, kind, writer, held_out, append_lock: Default::default() })
    }

    /// Whether the teacher makes way for the student.
    pub fn takes_turns(&self) -> bool {
        let server = self.teacher.server();
        server.is_some_and(|server| self.settings.turns.unwrap_or(server.is_local_ollama()))
    }

    /// How many problems to have in flight while so many are `missing`.
    pub fn concurrency(&self, missing: usize) -> usize {
        let stated = self.settings.concurrency;
        match self.teacher.server() {
            Some(_) => missing.min(stated.unwrap_or(4)),
            // Most are dropped, and a batch costs little more than one.
            None => missing.saturating_mul(4).min(stated.unwrap_or(48)),
        }
    }

    pub async fn ask(&self, request: &ProblemRequest) -> Result<Result<Reply, Refusal>> {
        self.writer.begin(request).await
    }

    /// Proves the problem that a reply begins and adds it to the queue, or fails with `Dropped`.
    pub async fn add(
        &self,
        request: &ProblemRequest,
        reply: &Reply,
        queue: &ProblemQueue,
    ) -> Result<()> {
        let original = request.original.as_ref();
        let known = KnownProblems { held_out: &self.held_out, original, queue };
        let Problem { statement, mut spec, mut candidate, repairs } =
            self.writer.finish(request, reply, &known).await?;
        let labels = [
            ("topic", request.topic.as_str()),
            ("difficulty", &request.difficulty),
            ("teacher", self.teacher.name()),
        ];
        let labels = labels.into_iter().chain(original.map(|task| ("variation_of", &*task.id)));
        spec.extra = labels.map(|(key, label)| (key.into(), label.into())).collect();
        let task = Task::new(candidate.id(), code::KIND, statement, serde_json::to_value(spec)?);

        let _guard = self.append_lock.lock().await;
        candidate.check_earlier(queue).await?;
        let mut state = queue.lock();
        state.add(task, self.settings.journal_mib)?;
        state.stats.keep(&repairs);
        Ok(())
    }
}

impl KnownProblems<'_> {
    /// Drops a copy of any of them.
    pub async fn check(&self, candidate: &mut Candidate<'_>) -> Result<()> {
        candidate.check_held_out(self.held_out).await?;
        if let Some(original) = self.original {
            candidate.check_original(original).await?;
        }
        candidate.check_earlier(self.queue).await
    }
}

//! One problem, from the request to the journal.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use rlcore::{Config, Json, OpenContext, Task, Tests};
use temper_model_servers::{Question, Refusal, Reply, Teacher};

use super::dedup::{Candidate, HeldOut};
use super::draft::{self, Draft};
use super::prompt::{self, ProblemRequest};
use super::queue::ProblemQueue;
use super::settings::Settings;
use super::stats::{Dropped, Reason};
use super::verify::{DraftRun, Proven, Verifier};
use crate::data::spec::{CodeSpec, code};
use crate::data::text::fences;

/// Requests for a second solution, while no reply holds a program. A draft has been paid for.
const SOLVE_TRIES: usize = 4;

pub(super) struct Generator {
    pub teacher: Arc<Teacher>,
    pub settings: Settings,
    model: String,
    max_tokens: usize,
    schema: Json,
    verifier: Verifier,
    held_out: HeldOut,
    /// Held from the last search for copies until the problem is in the journal.
    append_lock: tokio::sync::Mutex<()>,
}

impl Generator {
    /// Checks the toolchain of the solutions. It sends no request.
    pub async fn new(
        config: &Config,
        mut settings: Settings,
        cx: &OpenContext<'_>,
    ) -> Result<Self> {
        let executor = cx.toolchains.executor(&settings.language);
        settings.language = executor.context("`tasks.teacher.language`")?.names()[0].into();
        let teacher = Arc::new(Teacher::new(&config.oai)?);
        cx.toolchains.check(&settings.language).await?;
        Ok(Self {
            teacher,
            model: config.oai.model.clone(),
            max_tokens: config.oai.max_tokens,
            schema: prompt::schema(settings.cases),
            verifier: Verifier::new(config, &settings, cx.toolchains),
            held_out: HeldOut::new(cx.held_out),
            append_lock: tokio::sync::Mutex::default(),
            settings,
        })
    }

    /// Whether the teacher makes way for the student.
    pub fn takes_turns(&self) -> bool {
        self.settings.turns.unwrap_or_else(|| self.teacher.is_local_ollama())
    }

    pub async fn ask(&self, request: &ProblemRequest) -> Result<Result<Reply, Refusal>> {
        let mut question = Question::new(&request.text);
        question.schema = Some(&self.schema);
        self.teacher.ask(&question).await
    }

    /// Proves the problem in a reply and adds it to the queue, or fails with [`Dropped`].
    pub async fn add(
        &self,
        request: &ProblemRequest,
        reply: &Reply,
        queue: &ProblemQueue,
    ) -> Result<()> {
        let cut = |dropped| if reply.truncated { Reason::Truncated.because("") } else { dropped };
        let draft = Draft::read(&reply.text).map_err(cut)?;
        let mut draft_run = self.verifier.try_reference(&draft).await?;
        let statement = draft.statement(&[]);
        let reference = draft_run.reference.clone();
        let mut candidate = Candidate::new(draft.id(), statement, reference, &self.verifier);
        candidate.check_held_out(&self.held_out).await?;
        candidate.check_earlier(queue).await?;
        let Proven { statement, cases, corrected_cases, dropped_cases } =
            self.solve(&mut draft_run).await?;

        let mut spec = CodeSpec::new(Tests::Stdio(cases));
        spec.solution = Some(fences::fenced(&self.settings.language, &draft_run.reference));
        let labels = [
            ("topic", &request.topic),
            ("difficulty", &request.difficulty),
            ("teacher", &self.model),
        ];
        spec.extra =
            labels.into_iter().map(|(key, label)| (key.into(), label.as_str().into())).collect();
        let task = Task::new(draft.id(), code::KIND, statement, serde_json::to_value(spec)?);

        let _guard = self.append_lock.lock().await;
        candidate.check_earlier(queue).await?;
        let mut state = queue.lock();
        state.add(task, self.settings.journal_mib)?;
        state.stats.kept += 1;
        state.stats.corrected_cases += corrected_cases;
        state.stats.dropped_cases += dropped_cases;
        Ok(())
    }

    /// Has the problem solved from its statement alone, and compares.
    async fn solve(&self, draft_run: &mut DraftRun<'_>) -> Result<Proven> {
        let text =
            prompt::solve(&self.verifier.first_statement(draft_run), &self.settings.language);
        let mut question = Question::new(&text);
        let mut dropped = Reason::NoSecondSolution.because("");
        for _ in 0..SOLVE_TRIES {
            dropped = match self.teacher.ask(&question).await? {
                Ok(reply) if reply.truncated => Reason::Truncated.because("its second solution"),
                Ok(reply) => {
                    if let Some(code) = self.verifier.code(&draft::solution_in(&reply.text))?
                        && let Some(proven) = self.verifier.compare(draft_run, &code).await?
                    {
                        return Ok(proven);
                    }
                    Reason::NoSecondSolution.because(&reply.text)
                }
                Err(refusal) if refusal.overflow => {
                    // vLLM counts the room for the reply too, so less of it may fit.
                    question.max_tokens =
                        Some(question.max_tokens.unwrap_or(self.max_tokens).div_ceil(2));
                    refusal.into()
                }
                Err(refusal) => refusal.into(),
            };
        }
        bail!(dropped)
    }
}

impl From<Refusal> for Dropped {
    fn from(refusal: Refusal) -> Self {
        let reason = if refusal.overflow { Reason::ContextOverflow } else { Reason::Refused };
        reason.because(&refusal.message)
    }
}

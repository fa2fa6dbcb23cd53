//! One problem, from the request to the journal.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use rlcore::{Config, Json, OpenContext, Task, Tests};
use temper_model_servers::{Question, Refusal, Reply, Teacher};

use super::draft::{self, Draft};
use super::novelty::{Candidate, HeldOut};
use super::prompt::{self, Order};
use super::settings::Settings;
use super::stock::Stock;
use super::tally::{Dropped, Reason};
use super::verify::{Proven, Trial, Verifier};
use crate::code::{self, Spec};

/// Requests for a second solution, while no reply holds a program. A draft has been paid for.
const SOLVE_TRIES: usize = 4;

pub(super) struct Author {
    pub teacher: Arc<Teacher>,
    pub settings: Settings,
    model: String,
    max_tokens: usize,
    schema: Json,
    verifier: Verifier,
    held_out: HeldOut,
    /// Held from the last search for copies until the problem is in the journal.
    entering: tokio::sync::Mutex<()>,
}

impl Author {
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
            entering: tokio::sync::Mutex::default(),
            settings,
        })
    }

    /// Whether the teacher makes way for the student.
    pub fn takes_turns(&self) -> bool {
        self.settings.turns.unwrap_or_else(|| self.teacher.is_local_ollama())
    }

    pub async fn ask(&self, order: &Order) -> Result<Result<Reply, Refusal>> {
        let mut question = Question::new(&order.text);
        question.schema = Some(&self.schema);
        self.teacher.ask(&question).await
    }

    /// Proves the problem in a reply and adds it to the stock, or fails with [`Dropped`].
    pub async fn add(&self, order: &Order, reply: &Reply, stock: &Stock) -> Result<()> {
        let cut = |dropped| if reply.truncated { Reason::Truncated.because("") } else { dropped };
        let draft = Draft::read(&reply.text).map_err(cut)?;
        let mut trial = self.verifier.try_reference(&draft).await?;
        let (statement, reference) = (draft.statement(&[]), trial.reference.clone());
        let mut candidate = Candidate::new(draft.id(), statement, reference, &self.verifier);
        candidate.check_held_out(&self.held_out).await?;
        candidate.check_earlier(stock).await?;
        let Proven { statement, cases, corrected_cases, dropped_cases } =
            self.solve(&mut trial).await?;

        let mut spec = Spec::new(Tests::Stdio(cases));
        spec.solution = Some(code::fenced(&self.settings.language, &trial.reference));
        let labels =
            [("topic", &order.topic), ("difficulty", &order.difficulty), ("teacher", &self.model)];
        spec.extra =
            labels.into_iter().map(|(key, label)| (key.into(), label.as_str().into())).collect();
        let task = Task::new(draft.id(), code::KIND, statement, serde_json::to_value(spec)?);

        let _entering = self.entering.lock().await;
        candidate.check_earlier(stock).await?;
        let mut shelf = stock.lock();
        shelf.add(task, self.settings.journal_mib)?;
        shelf.tally.kept += 1;
        shelf.tally.corrected_cases += corrected_cases;
        shelf.tally.dropped_cases += dropped_cases;
        Ok(())
    }

    /// Has the problem solved from its statement alone, and compares.
    async fn solve(&self, trial: &mut Trial<'_>) -> Result<Proven> {
        let text = prompt::solve(&self.verifier.first_statement(trial), &self.settings.language);
        let mut question = Question::new(&text);
        let mut dropped = Reason::NoSecondSolution.because("");
        for _ in 0..SOLVE_TRIES {
            dropped = match self.teacher.ask(&question).await? {
                Ok(reply) if reply.truncated => Reason::Truncated.because("its second solution"),
                Ok(reply) => {
                    if let Some(code) = self.verifier.code(&draft::solution_in(&reply.text))?
                        && let Some(proven) = self.verifier.compare(trial, &code).await?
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

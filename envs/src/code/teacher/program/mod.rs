//! Whole programs on standard input and output. A strong teacher writes such a problem in one reply.

mod draft;
mod lenient_json;
mod prompt;
mod verify;

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::{Config, Json, Seed, Tests, Toolchains};
use temper_model_servers::{Refusal, Reply};

use self::draft::Draft;
pub(super) use self::prompt::DEFAULTS;
use self::verify::{DraftRun, Proven, Verifier};
use super::client::{Question, Teacher};
use super::dedup::Candidate;
use super::generator::{KnownProblems, Problem, Writer};
use super::request::ProblemRequest;
use super::settings::Settings;
use super::stats::{Reason, Repairs};
use crate::data::spec::CodeSpec;
use crate::data::text::fences;

/// Requests for a second solution, while no reply holds a program. A draft has been paid for.
const SOLVE_TRIES: usize = 4;

pub(super) struct ProgramWriter {
    teacher: Arc<dyn Teacher>,
    language: String,
    cases: usize,
    max_tokens: usize,
    schema: Json,
    verifier: Verifier,
}

impl ProgramWriter {
    pub async fn new(
        config: &Config,
        settings: &Settings,
        teacher: Arc<dyn Teacher>,
        toolchains: &Toolchains,
    ) -> Result<Self> {
        toolchains.check(&settings.language).await?;
        Ok(Self {
            teacher,
            language: settings.language.clone(),
            cases: settings.cases,
            max_tokens: config.oai.max_tokens,
            schema: prompt::schema(settings.cases),
            verifier: Verifier::new(config, settings, toolchains),
        })
    }

    /// Has the problem solved from its statement alone, and compares.
    async fn solve(&self, draft_run: &mut DraftRun<'_>, seed: Seed) -> Result<Proven> {
        let text = prompt::solve(&self.verifier.first_statement(draft_run), &self.language);
        let mut question = Question::new(&text, seed);
        let mut dropped = Reason::NoSecondSolution.because("");
        for attempt in 0..SOLVE_TRIES {
            question.seed = seed.child("solution", attempt as u64);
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
                    question.message.max_tokens =
                        Some(question.message.max_tokens.unwrap_or(self.max_tokens).div_ceil(2));
                    refusal.into()
                }
                Err(refusal) => refusal.into(),
            };
        }
        bail!(dropped)
    }
}

#[async_trait]
impl Writer for ProgramWriter {
    async fn begin(&self, request: &ProblemRequest) -> Result<Result<Reply, Refusal>> {
        let text = prompt::problem(&request.instruction, &self.language, self.cases);
        let mut question = Question::new(&text, request.seed);
        question.message.schema = Some(&self.schema);
        self.teacher.ask(&question).await
    }

    async fn finish<'a>(
        &'a self,
        request: &ProblemRequest,
        reply: &Reply,
        known: &KnownProblems<'_>,
    ) -> Result<Problem<'a>> {
        let cut = |dropped| if reply.truncated { Reason::Truncated.because("") } else { dropped };
        let draft = Draft::read(&reply.text).map_err(cut)?;
        let mut draft_run = self.verifier.try_reference(&draft).await?;
        let reference = draft_run.reference.clone();
        let mut candidate =
            Candidate::new(&draft.prose, &draft.statement(&[]), reference, &self.verifier);
        known.check(&mut candidate).await?;
        let Proven { statement, cases, corrected_cases, dropped_cases } =
            self.solve(&mut draft_run, request.seed).await?;
        let mut spec = CodeSpec::new(Tests::Stdio(cases));
        spec.solution = Some(fences::fenced(&self.language, &draft_run.reference));
        let repairs = Repairs { corrected_cases, dropped_cases, repeated_steps: 0 };
        Ok(Problem { statement, spec, candidate, repairs })
    }
}

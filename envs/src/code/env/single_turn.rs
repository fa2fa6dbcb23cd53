//! `env.use = "single_turn"`: one question, one reply, one verdict.

use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::config::Prompt;
use rlcore::{
    Config, Context, Env, Episode, Flaw, Message, Plugin, Purpose, Rollout, Status, Task, Tests,
    Verdict, bad_input,
};
use serde::{Deserialize, Serialize};

use crate::code::extract::completion;
use crate::code::grader::{self, Grader};
use crate::code::prompt;
use crate::code::proof::{self, Prover, statement};
use crate::data::spec::{CodeSpec, Question, limits, question};
use crate::data::text::names;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SingleTurnConfig {
    /// How far a float may be from the expected one, absolutely or relatively. At least 0, and
    /// below 1.
    float_tolerance: f64,
}

pub(crate) struct SingleTurn {
    prompt: Prompt,
    pub prover: Prover,
}

rlcore::register!(dyn Env, "single_turn", SingleTurnConfig);

impl Default for SingleTurnConfig {
    fn default() -> Self {
        Self { float_tolerance: grader::FLOAT_TOLERANCE }
    }
}

impl Plugin<dyn Env> for SingleTurnConfig {
    fn check(&mut self) -> Result<()> {
        limits::check_tolerance(self.float_tolerance)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Env>> {
        Ok(Box::new(SingleTurn::new(cx.config, self.float_tolerance)))
    }
}

#[async_trait]
impl Env for SingleTurn {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        if question::is_question(task) {
            return Question::of(task)?.roll_out(cx, task, &self.prompt).await;
        }
        let spec = CodeSpec::of(task)?;
        let mut chat = cx.chat("solver", None);
        let opening = self.opening(cx, task, &spec)?;
        let reply = match spec.harness.as_ref().map_or("", |harness| &harness.reply_prefix) {
            "" => chat.send(&opening).await?,
            prefix => chat.send_prefilled(&opening, prefix).await?,
        };
        let mut trace = chat.finish();
        let start = Instant::now();
        trace.verdict = Some(self.judge(cx, &spec, &reply.content).await?);
        let mut episode = Episode::new(vec![trace]);
        episode.timings.grade = start.elapsed().as_secs_f64();
        Ok(episode)
    }

    /// Gives the names that the tests call, and asks for a drawn language if the task names none.
    fn prepare(&self, cx: &Rollout<'_>, mut task: Task) -> Result<Task> {
        if question::is_question(&task) {
            return Ok(task);
        }
        let spec = CodeSpec::of(&task)?;
        statement::supply_names(&mut task, &spec);
        if spec.language.is_some() {
            return Ok(task);
        }
        let language = match (&spec.tests, &spec.ask_in) {
            // They are written in one language.
            (Tests::Asserts(_), _) => completion::executors(cx, None)?[0].names()[0],
            (_, Some(language)) => language,
            _ => cx.toolchains().draw(cx.seed())?,
        };
        task.spec["language"] = language.into();
        // Models write Python unless they are told otherwise.
        if language == "python" && cx.executors().all(|(name, _)| name == "python") {
            return Ok(task);
        }
        let request = format!(" Write it in {}.", names::title(language));
        match task.messages.last_mut() {
            Some(last) => last.content += &request,
            None if self.prompt.template.contains("{language}") => {}
            None => task.prompt += &request,
        }
        Ok(task)
    }

    /// Asks in the language of the task's solution.
    fn demonstrate(&self, cx: &Rollout<'_>, mut task: Task) -> Result<(Task, Vec<String>)> {
        if question::is_question(&task) {
            let reply = Question::of(&task)?.reference()?;
            return Ok((task, vec![reply]));
        }
        let spec = CodeSpec::of(&task)?;
        let solution = spec.solution.as_deref();
        let solution = solution.ok_or_else(|| bad_input!("it has no `solution` to learn from"))?;
        let extracted = proof::reference(cx.toolchains(), &spec, solution)?;
        task.spec["ask_in"] = extracted.executor.names()[0].into();
        Ok((self.prepare(cx, task)?, vec![spec.as_completion(&extracted)]))
    }

    fn check(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        if question::is_question(task) {
            return Ok(Question::of(task)?.opening(task, &self.prompt));
        }
        let spec = CodeSpec::of(task)?;
        spec.checker(cx.toolchains())?;
        self.opening(cx, task, &spec)
    }

    async fn prove(&self, cx: &Rollout<'_>, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        if question::is_question(task) {
            return Ok(None);
        }
        self.prover.prove(cx.toolchains(), task, &CodeSpec::of(task)?, purpose).await
    }
}

impl SingleTurn {
    pub(crate) fn new(config: &Config, float_tolerance: f64) -> Self {
        let grader = Grader { limits: config.limits.clone(), float_tolerance };
        Self { prompt: config.prompt.clone(), prover: Prover::new(config, grader) }
    }

    pub(crate) fn opening(
        &self,
        cx: &Rollout<'_>,
        task: &Task,
        spec: &CodeSpec,
    ) -> Result<Vec<Message>> {
        let executors = completion::executors(cx, spec.language.as_deref())?;
        let names = executors.iter().filter_map(|executor| executor.names().first().copied());
        let language = names.collect::<Vec<_>>().join(" or ");
        Ok(prompt::opening(task, &self.prompt.system, &self.prompt.template, &language))
    }

    /// The verdict that is scored. The task may not have been proved, so tests that would give every
    /// completion this verdict are a [`Flaw`].
    pub(crate) async fn judge(
        &self,
        cx: &Rollout<'_>,
        spec: &CodeSpec,
        reply: &str,
    ) -> Result<Verdict> {
        let verdict = self.test(cx, spec, reply).await?;
        if matches!(verdict.status, Status::Ok | Status::CompileError | Status::RuntimeError)
            && spec.benchmark.is_none()
            && let Some(flaw) = self.prover.flaw_in_tests(cx.toolchains(), spec).await?
        {
            return Err(flaw.into());
        }
        Ok(verdict)
    }

    /// Tests `reply` within a limit that suits the reference, which is run only if that matters.
    pub(crate) async fn test(
        &self,
        cx: &Rollout<'_>,
        spec: &CodeSpec,
        reply: &str,
    ) -> Result<Verdict> {
        if let Some(seconds) = self.prover.known_limit(cx.toolchains(), spec).await? {
            return self.test_within(seconds, cx, spec, reply).await;
        }
        let seconds = self.prover.grader.seconds(spec);
        let verdict = self.test_within(seconds, cx, spec, reply).await?;
        // An earlier failure hides a timeout from the status.
        if verdict.status == Status::Timeout || verdict.cpu_seconds >= seconds {
            let scaled = self.prover.limit(cx.toolchains(), spec).await?;
            if scaled > seconds {
                return self.test_within(scaled, cx, spec, reply).await;
            }
        }
        Ok(verdict)
    }

    async fn test_within(
        &self,
        seconds: f64,
        cx: &Rollout<'_>,
        spec: &CodeSpec,
        reply: &str,
    ) -> Result<Verdict> {
        let applied = match &spec.harness {
            Some(harness) => Some(harness.apply(cx, spec, reply).await?),
            None => None,
        };
        let (spec, reply) = applied.as_ref().map_or((spec, reply), |(spec, reply)| (spec, reply));
        let Some(extracted) = spec.extract_code(cx, reply)? else {
            let mut verdict = Verdict::new(Status::NoCode, 0, spec.tests.count());
            verdict.detail = "the reply holds no code in the task's language".into();
            return Ok(verdict);
        };
        self.prover.grader.judge(seconds, cx.toolchains(), spec, &extracted).await
    }
}

//! `env.use = "repair"`: the model sees what its code does on public cases, and tries again.
//! Hidden cases decide the reward.

use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::text::excerpt;
use rlcore::{
    Context, Env, Episode, Flaw, Message, Plugin, Purpose, Rollout, Status, Task, Tests, Timings,
    Verdict, bad_input, ensure_input,
};
use serde::{Deserialize, Serialize};

use super::single_turn::SingleTurn;
use crate::code::grader;
use crate::code::prompt::{self, fill};
use crate::data::spec::{CodeSpec, limits};
use crate::data::text::fences;

/// The key with which a row states how many of its cases are public.
const PUBLIC: &str = "public_cases";

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RepairConfig {
    /// The most completions in an episode.
    turns: usize,
    /// How many of a task's first cases are public. One always stays hidden.
    public_cases: usize,
    /// The message after a failure, in which `{failure}` is filled in.
    feedback: String,
    /// How far a float may be from the expected one, absolutely or relatively. At least 0, and
    /// below 1.
    float_tolerance: f64,
}

struct Repair {
    settings: RepairConfig,
    single_turn: SingleTurn,
}

#[derive(Default)]
struct Reply {
    text: String,
    /// On the hidden tests, once they have been run.
    verdict: Option<Verdict>,
}

rlcore::register!(dyn Env, "repair", RepairConfig);

impl Default for RepairConfig {
    fn default() -> Self {
        Self {
            turns: 3,
            public_cases: 2,
            feedback: "{failure}\nCorrect the code. Reply with only the code.".into(),
            float_tolerance: grader::FLOAT_TOLERANCE,
        }
    }
}

impl Plugin<dyn Env> for RepairConfig {
    fn check(&mut self) -> Result<()> {
        ensure_input!(self.turns > 0, "`turns` is 0, but must be at least 1");
        ensure_input!(
            self.feedback.contains("{failure}"),
            "`feedback` lacks {{failure}}, so the model would not see what went wrong. Add it"
        );
        limits::check_tolerance(self.float_tolerance)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Env>> {
        let single_turn = SingleTurn::new(cx.config, self.float_tolerance);
        Ok(Box::new(Repair { settings: self, single_turn }))
    }
}

#[async_trait]
impl Env for Repair {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let (public, hidden) = self.divide(task)?;
        let mut chat = cx.chat("solver", None);
        let mut timings = Timings::default();
        let mut new = self.single_turn.opening(cx, task, &hidden)?;
        let mut graded = Reply::default();
        for turn in 1..=self.settings.turns {
            let mut reply = Reply { text: chat.send(&new).await?.content, verdict: None };
            let is_last = turn == self.settings.turns || prompt::is_context_full(&chat);
            let start = Instant::now();
            let failure = if is_last {
                None
            } else {
                self.failure(cx, public.as_ref(), &hidden, &mut reply).await?
            };
            timings.tools += start.elapsed().as_secs_f64();
            let start = Instant::now();
            if graded.text.is_empty() || self.is_attempt(cx, &hidden, &mut reply).await? {
                graded = reply;
            }
            timings.grade += start.elapsed().as_secs_f64();
            let Some(failure) = failure else { break };
            new = vec![Message::user(fill(&self.settings.feedback, &[("failure", &failure)]))];
        }
        let mut trace = chat.finish();
        let start = Instant::now();
        trace.verdict = Some(self.grade(cx, &hidden, &mut graded).await?);
        timings.grade += start.elapsed().as_secs_f64();
        let mut episode = Episode::new(vec![trace]);
        episode.timings = timings;
        Ok(episode)
    }

    fn prepare(&self, cx: &Rollout<'_>, task: Task) -> Result<Task> {
        self.single_turn.prepare(cx, task)
    }

    fn demonstrate(&self, cx: &Rollout<'_>, task: Task) -> Result<(Task, Vec<String>)> {
        self.single_turn.demonstrate(cx, task)
    }

    fn check(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        self.divide(task)?;
        self.single_turn.check(cx, task)
    }

    /// Doing nothing may pass the hidden tests and fail only a public one.
    async fn prove(&self, cx: &Rollout<'_>, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        let (_, hidden) = self.divide(task)?;
        self.single_turn.prover.prove(cx.toolchains(), task, &hidden, purpose).await
    }
}

impl Repair {
    /// The task with its public cases, if it has any, and with its hidden tests.
    fn divide(&self, task: &Task) -> Result<(Option<CodeSpec>, CodeSpec)> {
        let mut hidden = CodeSpec::of(task)?;
        let most = hidden.tests.count() - 1;
        let count = match hidden.extra.get(PUBLIC).filter(|stated| !stated.is_null()) {
            None => self.settings.public_cases.min(most),
            Some(stated) => {
                let count = stated.as_f64().filter(|count| count.fract() == 0.0);
                count.filter(|count| (0.0..=most as f64).contains(count)).ok_or_else(|| {
                    bad_input!("`{PUBLIC}` is {stated}, but must be from 0 to {most}, so that a test stays hidden")
                })? as usize
            }
        };
        let mut public = hidden.clone();
        if let Tests::Stdio(cases) | Tests::Calls { cases, .. } = &mut public.tests {
            cases.truncate(count);
        }
        if let Tests::Stdio(cases) | Tests::Calls { cases, .. } = &mut hidden.tests {
            cases.drain(..count);
        }
        Ok(((count > 0).then_some(public), hidden))
    }

    /// The verdict on the hidden tests, which run at most once for a reply.
    async fn grade(
        &self,
        cx: &Rollout<'_>,
        hidden: &CodeSpec,
        reply: &mut Reply,
    ) -> Result<Verdict> {
        if let Some(verdict) = &reply.verdict {
            return Ok(verdict.clone());
        }
        let verdict = self.single_turn.judge(cx, hidden, &reply.text).await?;
        reply.verdict = Some(verdict.clone());
        Ok(verdict)
    }

    /// Whether `reply` replaces an earlier completion. Any bare text may be code, but an apology is
    /// not.
    async fn is_attempt(
        &self,
        cx: &Rollout<'_>,
        hidden: &CodeSpec,
        reply: &mut Reply,
    ) -> Result<bool> {
        if fences::any(&reply.text) {
            return Ok(hidden.extract_code(cx, &reply.text)?.is_some());
        }
        let Verdict { status, compiled, trivial, .. } = self.grade(cx, hidden, reply).await?;
        Ok(status == Status::Ok || compiled && !trivial)
    }

    /// What the model may be told is wrong with `reply`. With no public case, that is only that it
    /// does not compile.
    async fn failure(
        &self,
        cx: &Rollout<'_>,
        public: Option<&CodeSpec>,
        hidden: &CodeSpec,
        reply: &mut Reply,
    ) -> Result<Option<String>> {
        let verdict = match public {
            Some(public) => self.single_turn.test(cx, public, &reply.text).await?,
            None => self.grade(cx, hidden, reply).await?,
        };
        let Verdict { status, detail, diagnostics, .. } = &verdict;
        Ok(match (status, public) {
            (Status::NoCode, _) => Some("Your reply holds no code in the task's language.".into()),
            (Status::CompileError, _) => {
                // A compiler quotes the lines that it refuses, and assertions are compiled too.
                let may_quote = !matches!(hidden.tests, Tests::Asserts(_));
                let shown = if may_quote && !diagnostics.is_empty() { diagnostics } else { detail };
                Some(format!("It does not compile:\n{shown}"))
            }
            (Status::Ok, _) | (_, None) => None,
            (_, Some(public)) => Some(describe(&public.tests, &verdict)),
        })
    }
}

/// A verdict names a call's arguments, but only the number of a program's case.
fn describe(tests: &Tests, verdict: &Verdict) -> String {
    if let (Tests::Stdio(cases), Some(failed)) = (tests, &verdict.failed_case)
        && let Some(case) = cases.get(failed.index)
    {
        return format!(
            "A test failed: on the input `{}`: {}",
            excerpt(&case.input),
            failed.reason
        );
    }
    format!("A test failed: {}", verdict.detail)
}

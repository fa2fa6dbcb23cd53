//! `env.use = "planner"`: the model writes a plan, and is scored by how well a frozen coder does
//! with it.

use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::try_join_all;
use rlcore::{
    Context, Env, Episode, Flaw, Message, Plugin, Purpose, Rollout, Status, Task, Trace, Verdict,
    ensure_input,
};
use serde::{Deserialize, Serialize};

use super::single_turn::SingleTurn;
use crate::code::grader;
use crate::code::prompt::fill;
use crate::data::spec::{CodeSpec, limits};
use crate::data::text::fences;

/// The role of a plan's trace.
const PLANNER: &str = "planner";
/// The key in [`Trace::notes`] of the plan as the coder gets it.
pub(super) const PLAN: &str = "plan";
/// A shorter line of code, such as `else:`, may stand in any plan.
const SHORTEST_LINE: usize = 6;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PlannerConfig {
    /// The coder's completions to each plan.
    programs: usize,
    /// How their pass rates `p` make the plan's score. `softmax` is the sum of `p * softmax(p /
    /// softmax_temperature)`, and `squares` the mean of `p²`.
    aggregate: Aggregate,
    /// The lower it is, the more `softmax` leans to the best program.
    softmax_temperature: f64,
    /// The most tokens in a program; `sampling.max_new_tokens` if unset.
    coder_tokens: Option<usize>,
    /// The planner's message, in which `{prompt}` is filled in.
    template: String,
    /// How far a float may be from the expected one, absolutely or relatively. At least 0, and
    /// below 1.
    float_tolerance: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Aggregate {
    Softmax,
    Mean,
    Harmonic,
    Squares,
}

struct Planner {
    settings: PlannerConfig,
    coder: SingleTurn,
}

rlcore::register!(dyn Env, "planner", PlannerConfig);

impl Default for PlannerConfig {
    fn default() -> Self {
        Self {
            programs: 2,
            aggregate: Aggregate::Softmax,
            softmax_temperature: 0.5,
            coder_tokens: None,
            template:
                "{prompt}\n\nWrite no code. Give a short plan for a programmer: what goes in \
                       and out, the steps, and the pitfalls."
                    .into(),
            float_tolerance: grader::FLOAT_TOLERANCE,
        }
    }
}

impl Plugin<dyn Env> for PlannerConfig {
    fn check(&mut self) -> Result<()> {
        let Self { programs, softmax_temperature: temperature, .. } = *self;
        ensure_input!(
            (1..=256).contains(&programs),
            "`programs` is {programs}, but must be from 1 to 256"
        );
        ensure_input!(
            temperature > 0.0 && temperature.is_finite(),
            "`softmax_temperature` is {temperature}, but must be above 0"
        );
        ensure_input!(self.coder_tokens != Some(0), "`coder_tokens` is 0, but must be at least 1");
        ensure_input!(
            self.template.contains("{prompt}"),
            "`template` lacks {{prompt}}, so the planner would not see its task. Add it"
        );
        limits::check_tolerance(self.float_tolerance)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Env>> {
        let coder = SingleTurn::new(cx.config, self.float_tolerance);
        Ok(Box::new(Planner { settings: self, coder }))
    }
}

#[async_trait]
impl Env for Planner {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let spec = CodeSpec::of(task)?;
        let mut planning = self.settings.plan(cx, task).await?;
        let plan = planning.notes[PLAN].as_str().unwrap_or_default();
        let opening = self.coder.opening(cx, &with_plan(task.clone(), plan), &spec)?;
        // Their seeds come from the order in which they are made.
        let chats = (0..self.settings.programs).map(|_| cx.chat("coder", Some(0)).frozen());
        let (spec, opening) = (&spec, &opening);
        let coders = Vec::from_iter(chats).into_iter().map(|mut chat| async move {
            let tokens = &mut chat.sampling.max_new_tokens;
            *tokens = self.settings.coder_tokens.unwrap_or(*tokens);
            let reply = chat.send(opening).await?;
            let mut trace = chat.finish();
            let start = Instant::now();
            let mut verdict = self.coder.judge(cx, spec, &reply.content).await?;
            if cx.purpose() == Purpose::Training && dictates(plan, &reply.content, &task.prompt) {
                verdict.status = Status::WrongAnswer;
                verdict.passed = 0;
                verdict.score = None;
                verdict.detail = "the plan holds most of this program".into();
            }
            trace.verdict = Some(verdict);
            anyhow::Ok((trace, start.elapsed().as_secs_f64()))
        });
        let (coders, grading): (Vec<_>, Vec<_>) = try_join_all(coders).await?.into_iter().unzip();
        planning.verdict = Some(self.settings.verdict(&coders));
        let mut episode = Episode::new([planning].into_iter().chain(coders).collect());
        episode.timings.grade = grading.iter().sum();
        Ok(episode)
    }

    fn prepare(&self, cx: &Rollout<'_>, task: Task) -> Result<Task> {
        self.coder.prepare(cx, task)
    }

    fn check(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        CodeSpec::of(task)?;
        self.coder.check(cx, task)?;
        Ok(self.settings.opening(task))
    }

    async fn prove(&self, cx: &Rollout<'_>, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        self.coder.prove(cx, task, purpose).await
    }
}

impl PlannerConfig {
    fn opening(&self, task: &Task) -> Vec<Message> {
        vec![Message::user(fill(&self.template, &[("prompt", &task.prompt)]))]
    }

    /// Fenced code is taken out of the plan, or the best plan would be the program itself.
    pub(super) async fn plan(&self, cx: &Rollout<'_>, task: &Task) -> Result<Trace> {
        let mut chat = cx.chat(PLANNER, None);
        let reply = chat.send(&self.opening(task)).await?.content;
        let mut trace = chat.finish();
        trace.well_formed = Some(!fences::any(&reply));
        trace.notes.insert(PLAN.into(), fences::prose(&reply).trim().into());
        Ok(trace)
    }

    /// That of the first program to fail, with a score for them all. It has `compiled` only if none
    /// of them ended in an error.
    fn verdict(&self, coders: &[Trace]) -> Verdict {
        let verdicts = || coders.iter().filter_map(|coder| coder.verdict.as_ref());
        let (passed, total) =
            (verdicts().map(|v| v.passed).sum(), verdicts().map(|v| v.total).sum());
        let failed = verdicts().find(|verdict| verdict.status != Status::Ok);
        let mut all =
            Verdict::new(failed.map_or(Status::Ok, |failed| failed.status), passed, total);
        all.detail = failed.map(|failed| failed.detail.clone()).unwrap_or_default();
        all.language = verdicts().find_map(|verdict| verdict.language.clone());
        all.compiled = verdicts().all(|v| matches!(v.status, Status::Ok | Status::WrongAnswer));
        all.trivial = verdicts().any(|verdict| verdict.trivial);
        let rates = verdicts().map(|verdict| verdict.passed as f64 / verdict.total.max(1) as f64);
        all.score = Some(self.aggregate(&Vec::from_iter(rates)));
        all
    }

    fn aggregate(&self, rates: &[f64]) -> f64 {
        let mean = |of: &dyn Fn(f64) -> f64| {
            rates.iter().map(|rate| of(*rate)).sum::<f64>() / rates.len() as f64
        };
        let best = rates.iter().copied().fold(0.0, f64::max);
        let weight = |rate: f64| ((rate - best) / self.softmax_temperature).exp();
        match self.aggregate {
            Aggregate::Softmax => mean(&|rate| rate * weight(rate)) / mean(&weight),
            Aggregate::Mean => mean(&|rate| rate),
            Aggregate::Harmonic => 1.0 / mean(&|rate| 1.0 / rate),
            Aggregate::Squares => mean(&|rate| rate * rate),
        }
    }
}

/// Whether `plan` spells out two lines or more of the program in `reply`, and most of what it adds to
/// the `prompt`.
fn dictates(plan: &str, reply: &str, prompt: &str) -> bool {
    let squeeze = |text: &str| text.replace(char::is_whitespace, "");
    let (plan, prompt) = (squeeze(plan), squeeze(prompt));
    let code = Vec::from_iter(fences::blocks(reply).iter().map(fences::Block::code)).join("\n");
    let lines = code.lines().map(squeeze);
    let added = lines.filter(|line| line.len() >= SHORTEST_LINE && !prompt.contains(line));
    let (copied, own): (Vec<_>, Vec<_>) = added.partition(|line| plan.contains(line));
    copied.len() >= 2 && copied.concat().len() > own.concat().len()
}

/// `task` as the coder sees it, in training on plans as under a planner.
pub(super) fn with_plan(mut task: Task, plan: &str) -> Task {
    if !plan.is_empty() {
        let tagged = format!("\n\n<High-Level-Strategy>\n{plan}\n</High-Level-Strategy>\n");
        task.prompt += &tagged;
        task.messages.last_mut().into_iter().for_each(|last| last.content += &tagged);
    }
    task
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pass_rates_aggregate_to_their_worked_values() {
        for (aggregate, rates, expected) in [
            (Aggregate::Softmax, [1.0, 0.0], 0.880_797),
            (Aggregate::Softmax, [0.5, 1.0], 0.865_529),
            (Aggregate::Mean, [0.5, 1.0], 0.75),
            (Aggregate::Harmonic, [0.5, 1.0], 0.666_667),
            (Aggregate::Harmonic, [0.0, 1.0], 0.0),
            (Aggregate::Squares, [0.5, 1.0], 0.625),
        ] {
            let found = PlannerConfig { aggregate, ..Default::default() }.aggregate(&rates);
            assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
        }
    }
}

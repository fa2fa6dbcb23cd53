//! Function problems, built in steps so short that a small model can take them: a function, inputs,
//! their outputs by execution, a statement, and solutions from that statement alone.
//!
//! A step that fails is repaired once before the problem is dropped.

mod cases;
mod inputs;
mod prompt;
mod runner;
mod source;
mod types;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use rlcore::{Case, Config, Json, Seed, Tests, Toolchains};
use temper_model_servers::{Refusal, Reply};

use self::cases::Cases;
pub(super) use self::prompt::DEFAULTS;
use self::prompt::Step;
use self::runner::{LANGUAGE, Outcome, Runner};
use self::source::{Function, Input, Signature};
use self::types::{RESULTS, Type};
use super::client::{Question, Teacher};
use super::dedup::Candidate;
use super::generator::{KnownProblems, Problem, Writer};
use super::request::ProblemRequest;
use super::settings::Settings;
use super::stats::{Dropped, Reason, Repairs};
use crate::data::spec::CodeSpec;
use crate::data::text::{fences, pattern};

/// Inputs that are made from the teacher's, for each case that is wanted.
const INPUTS_PER_CASE: usize = 5;
/// The function's name, as its solver sees it.
const UNNAMED: &str = "solve";
/// Scales `oai.temperature` for a step that has one right reply.
const CAREFUL: f64 = 0.25;

pub(super) struct FunctionWriter {
    teacher: Arc<dyn Teacher>,
    runner: Runner,
    cases: usize,
    min_cases: usize,
    agreement: f64,
    has_own_prompt: bool,
}

/// One problem on its way through the steps.
struct Attempt<'a> {
    writer: &'a FunctionWriter,
    function: Function,
    seed: Seed,
    questions: u64,
    repairs: Repairs,
}

/// Programs, and the cases on which they agree.
struct Agreement {
    programs: Vec<String>,
    cases: Cases,
}

impl FunctionWriter {
    pub async fn new(
        config: &Config,
        settings: &Settings,
        teacher: Arc<dyn Teacher>,
        toolchains: &Toolchains,
    ) -> Result<Self> {
        Ok(Self {
            teacher,
            runner: Runner::new(config, toolchains).await?,
            cases: settings.cases,
            min_cases: settings.min_cases.min(settings.cases),
            agreement: settings.agreement,
            has_own_prompt: settings.prompt.is_some(),
        })
    }

    async fn ask(&self, step: &Step, scale: f64, seed: Seed) -> Result<Result<Reply, Refusal>> {
        let mut question = Question::new(&step.text, seed);
        question.form = Some((&step.start, &step.regex));
        question.message.temperature_scale = scale;
        let reply = self.teacher.ask(&question).await?;
        tracing::trace!("the teacher replies {reply:?}");
        Ok(reply)
    }
}

#[async_trait]
impl Writer for FunctionWriter {
    async fn begin(&self, request: &ProblemRequest) -> Result<Result<Reply, Refusal>> {
        self.ask(&prompt::function(request, self.has_own_prompt), 1.0, request.seed).await
    }

    async fn finish<'a>(
        &'a self,
        request: &ProblemRequest,
        reply: &Reply,
        known: &KnownProblems<'_>,
    ) -> Result<Problem<'a>> {
        let unreadable = if reply.truncated { Reason::Unfinished } else { Reason::Unreadable };
        let function = Function::read(&reply.text).filter(|_| !reply.truncated);
        let function = function.ok_or_else(|| unreadable.because(&reply.text))?;
        if let Some(name) = function.unused_parameter() {
            bail!(Reason::Incomplete.because(&format!("it does not use `{name}`")));
        }
        // A copy is not worth the other steps.
        let Function { summary, code, .. } = &function;
        let bare = source::without_docstrings(code);
        known.check(&mut Candidate::new(code, summary, bare, &self.runner)).await?;

        let repairs = Repairs::default();
        let mut attempt =
            Attempt { writer: self, function, seed: request.seed, questions: 0, repairs };
        let cases = attempt.find_cases().await?;
        let sentence = attempt.state().await?;
        let Agreement { mut programs, cases } = attempt.find_agreement(&sentence, cases).await?;

        let Attempt { function: Function { signature, .. }, repairs, .. } = attempt;
        let Cases(mut cases) = cases.varied(self.cases + 1);
        let (input, output) = cases.remove(0);
        let [prose, statement] = prompt::problem(&signature, &sentence, (&input, &output));
        let case = |(input, output): (Input, Json)| {
            Case::new(Json::from(input).to_string(), output.to_string())
        };
        let tests = Tests::Calls {
            entry_point: signature.name.clone(),
            cases: cases.into_iter().map(case).collect(),
        };
        self.runner.confirm(&programs, &tests).await?;
        let reference = programs.swap_remove(0);
        let mut spec = CodeSpec::new(tests);
        spec.entry_point = Some(signature.name);
        spec.solution = Some(fences::fenced(LANGUAGE, &reference));
        let mut candidate = Candidate::new(&prose, &statement, reference, &self.runner);
        known.check(&mut candidate).await?;
        Ok(Problem { statement, spec, candidate, repairs })
    }
}

impl Attempt<'_> {
    /// Twice the cases that are wanted, since some will be lost. A function that fails is rewritten,
    /// and inputs whose outputs are alike are added to.
    async fn find_cases(&mut self) -> Result<Cases> {
        let mut given = self.ask_for_inputs(None).await?;
        let mut cases = match self.run_reference(&given).await? {
            Ok(cases) => cases,
            Err(_) => {
                self.repairs.repeated_steps += 1;
                let reply = self.ask(&prompt::rewrite(&self.function), CAREFUL).await?;
                self.function.code = source::code_in(&reply).unwrap_or_default();
                let rerun = self.run_reference(&given).await?;
                rerun.map_err(|error| Reason::ReferenceFails.because(&error))?
            }
        };
        if self.check(&cases).is_err() {
            self.repairs.repeated_steps += 1;
            let usual = cases.usual_output().map(source::show);
            given.extend(self.ask_for_inputs(usual.as_deref()).await?);
            cases = self.run_reference(&given).await?.unwrap_or(cases);
        }
        self.check(&cases)?;
        Ok(cases)
    }

    async fn ask_for_inputs(&mut self, usual: Option<&str>) -> Result<Vec<Input>> {
        let reply = self.ask(&prompt::inputs(&self.function, usual), 1.0).await?;
        let inputs = self.function.signature.calls_in(&reply);
        ensure!(!inputs.is_empty(), Reason::Incomplete.because("it has no inputs"));
        Ok(inputs)
    }

    /// The function's cases, or its error if it fails on most inputs like the `given`. A result's
    /// annotation gives way to what the function returns.
    async fn run_reference(&mut self, given: &[Input]) -> Result<Result<Cases, String>> {
        let wanted = self.writer.cases;
        let inputs = inputs::extend(&self.function, given, INPUTS_PER_CASE * wanted, self.seed);
        let Function { signature, code, .. } = &mut self.function;
        let outcomes = self.writer.runner.call(code, &signature.name, &inputs).await?;
        // Integers that are too large must not pass for real numbers.
        let has_reals =
            outcomes.iter().any(|one| matches!(one, Outcome::Value(value) if is_real(value)));
        let others = RESULTS
            .into_iter()
            .filter(|kind| has_reals || ![Type::Float, Type::List(&Type::Float)].contains(kind));
        for result in [signature.result].into_iter().chain(others) {
            let cases = Cases::new(&inputs, &outcomes, result);
            if 2 * cases.0.len() > inputs.len() {
                signature.result = result;
                return Ok(Ok(cases.varied(2 * wanted + 1)));
            }
        }
        let error = inputs.iter().zip(&outcomes).find_map(|(input, outcome)| match outcome {
            Outcome::Error(error) => Some(format!("`{}` gives {error}", signature.call(input))),
            Outcome::Value(_) => None,
        });
        Ok(Err(error.unwrap_or_else(|| format!("it does not return {}", signature.result))))
    }

    /// Has the statement solved until three programs agree: with two, a small model's misreadings
    /// coincide too often. If the function is not among them, it was wrong, and a solution replaces it.
    async fn find_agreement(&mut self, sentence: &str, cases: Cases) -> Result<Agreement> {
        let inputs = cases.inputs();
        let function = source::without_docstrings(&self.function.code);
        let mut sides = vec![Agreement { programs: vec![function], cases }];
        let mut dropped = Reason::NoSecondSolution.because("");
        for (index, scale) in [CAREFUL, 1.0, 1.0].into_iter().enumerate() {
            if index == 2 {
                if sides.iter().all(|side| side.programs.len() == 1) {
                    break;
                }
                self.repairs.repeated_steps += 1;
            }
            let (solution, theirs) = self.solve(sentence, &inputs, scale).await?;
            let joined = sides.iter().enumerate().find_map(|(at, side)| {
                let agreed = self.agree(&side.cases, &theirs).map_err(|why| dropped = why);
                Some((at, agreed.ok()?))
            });
            let Some((at, cases)) = joined else {
                sides.push(Agreement { programs: vec![solution], cases: theirs });
                continue;
            };
            sides[at].cases = cases;
            sides[at].programs.push(solution);
            if sides[at].programs.len() == 3 {
                self.repairs.dropped_cases = (inputs.len() - sides[at].cases.0.len()) as u64;
                return Ok(sides.swap_remove(at));
            }
        }
        bail!(dropped)
    }

    async fn state(&mut self) -> Result<String> {
        let reply = self.ask(&prompt::statement(&self.function), CAREFUL).await?;
        let start = prompt::statement_start(&self.function.signature);
        let rest = reply.split_once(&start).and_then(|(_, rest)| rest.lines().next());
        let rest = rest.ok_or_else(|| Reason::Incomplete.because("it has no statement"))?;
        ensure!(rest.len() <= source::MAX_LINE_BYTES, Reason::TooLarge.because("its statement"));
        Ok(format!("{start}{}", rest.trim_end()))
    }

    /// The solver is not told the function's name, which may say more than the statement, or otherwise.
    async fn solve(
        &mut self,
        sentence: &str,
        inputs: &[Input],
        scale: f64,
    ) -> Result<(String, Cases)> {
        let signature = self.function.signature.clone();
        let rename = |text: &str, from: &str, to: &str| {
            let calls = pattern(&format!(r"\b{from}\("));
            calls.replace_all(text, format!("{to}(")).into_owned()
        };
        let unnamed = Signature { name: UNNAMED.into(), ..signature.clone() };
        let step = prompt::solution(&unnamed, &rename(sentence, &signature.name, UNNAMED));
        let code = source::code_in(&self.ask(&step, scale).await?).unwrap_or_default();
        let code = rename(&code, UNNAMED, &signature.name);
        let outcomes = self.writer.runner.call(&code, &signature.name, inputs).await?;
        Ok((code, Cases::new(inputs, &outcomes, signature.result)))
    }

    /// One input with two outputs shows that the statement or a program is wrong. An input on which
    /// the solution fails is only dropped.
    fn agree(&self, ours: &Cases, theirs: &Cases) -> Result<Cases, Dropped> {
        let (cases, differing) = ours.compare(theirs, self.writer.runner.grader.float_tolerance);
        let (agreed, all) = (cases.0.len(), ours.0.len());
        let is_enough = agreed as f64 >= self.writer.agreement * all as f64;
        if !is_enough || differing > 0 || self.check(&cases).is_err() {
            let detail = format!("they agree on {agreed} of {all} inputs");
            return Err(Reason::Disagreement.because(&detail));
        }
        Ok(cases)
    }

    /// Whether the hidden cases that would be chosen of these are enough.
    fn check(&self, cases: &Cases) -> Result<(), Dropped> {
        let Cases(chosen) = cases.varied(self.writer.cases + 1);
        Cases(chosen.into_iter().skip(1).collect()).check(self.writer.min_cases)
    }

    /// The reply's text. One that was cut short is empty.
    async fn ask(&mut self, step: &Step, scale: f64) -> Result<String> {
        self.questions += 1;
        let reply = self.writer.ask(step, scale, self.seed.child("step", self.questions)).await?;
        let Reply { text, truncated, .. } = reply.map_err(Dropped::from)?;
        Ok(if truncated { String::new() } else { text })
    }
}

fn is_real(value: &Json) -> bool {
    value.is_f64() || value.as_array().is_some_and(|items| items.iter().any(is_real))
}
